package executor

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// executeWatched runs one job, and fails it if Oclgrind has reported anything meanwhile.
func (r *chunkRunner) executeWatched(job sizeGroup) error {
	reports := r.run.executor.reports
	if err := reports.Begin(r.run.ctx, ""); err != nil {
		return err
	}
	_, err := r.enqueue(job)
	err = r.queues.FinishAfter(err)
	report := strings.TrimSpace(reports.End().String())
	if err != nil {
		return err
	}
	if report != "" {
		r.failed = []failedJobs{{jobRange: job.jobRanges[0], failure: reportedFailure(report)}}
	}
	return r.check()
}

var (
	reportAddress = regexp.MustCompile(`at (\w+) memory address 0x([0-9a-f]+)`)
	reportPlace   = regexp.MustCompile(`At line (\d+) \(column (\d+)\) of (.*):`)
	reportItem    = regexp.MustCompile(`Global(\(\d+,\d+,\d+\))`)
)

// reportedFailure retells Oclgrind's first report. The report's own quotes of the
// source are of other lines, as it counts those without #line.
func reportedFailure(reports string) *Failure {
	report, _, _ := strings.Cut(reports, "\n\n") // the lines within one are indented
	what, _, _ := strings.Cut(report, "\n")
	what = reportAddress.ReplaceAllStringFunc(what, func(text string) string {
		match := reportAddress.FindStringSubmatch(text)
		address, _ := strconv.ParseUint(match[2], 16, 64)
		// The top 16 bits number the array.
		return fmt.Sprintf("at byte %d of a %s array", int64(address<<16)>>16, match[1])
	})
	message := "Oclgrind: " + what
	items := reportItem.FindAllStringSubmatch(report, 2)
	for i, place := range reportPlace.FindAllStringSubmatch(report, 2) {
		at := fmt.Sprintf("%s:%s:%s", place[3], place[1], place[2])
		if i == 0 {
			message = at + ": " + message
		} else {
			message += ", and at " + at
		}
		if i < len(items) {
			message += ", in work-item " + items[i][1]
		}
	}
	if strings.HasPrefix(what, "Invalid read") || strings.HasPrefix(what, "Invalid write") {
		return &Failure{Code: OutOfBounds, Message: message}
	}
	return &Failure{Code: Invalid, Message: message}
}
