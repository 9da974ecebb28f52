package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/jobs"
)

// listed is how many errors or differences the JSON holds.
const listed = 100

// summary is what --json prints for a run.
type summary struct {
	Run       string     `json:"run"`
	Jobs      int64      `json:"jobs"`
	Done      int64      `json:"done"`
	Failed    int64      `json:"failed"`
	Cancelled int64      `json:"cancelled"`
	Errors    []jobError `json:"errors"`
	Out       string     `json:"out,omitempty"`
	*comparison
}

type jobError struct {
	Job     int64  `json:"job"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

// comparison is how a replay differs from its original.
type comparison struct {
	Different   int64             `json:"different"` // jobs
	Differences []jobs.Difference `json:"differences"`
}

func newSummary(run string, r outdir.Report) summary {
	return summary{Run: run, Jobs: r.Jobs, Done: r.Done, Failed: r.Failed, Cancelled: r.Cancelled, Errors: firstErrors(r.Failures)}
}

func firstErrors(failures []outdir.Failure) []jobError {
	errs := []jobError{}
	for _, f := range failures {
		for job := f.Job; job <= f.Last && len(errs) < listed; job++ {
			errs = append(errs, jobError{job, f.Code, f.Message})
		}
	}
	return errs
}

// report prints how a run ended. It returns errReported unless all went well.
func (a *app) report(r *result, asJSON bool) error {
	if r.profile != nil && asJSON {
		a.say("%s", r.profile.Text())
	} else if r.profile != nil {
		if err := a.print("%s", r.profile.Text()); err != nil {
			return err
		}
	}
	if len(r.Failures) > 0 {
		a.say("%s", describeFailures(r.Failures))
	}
	if r.NoIndex {
		a.note(fmt.Sprintf("the jobs' params are not written, since more than %s jobs were cancelled", humanize.Comma(outdir.MaxUnrun)))
	}
	var err error
	if asJSON {
		s := newSummary(r.run, r.Report)
		s.Out, s.comparison = r.dir, r.comparison
		err = a.printJSON(s)
	} else {
		paths := make([]string, len(r.Files))
		for i, name := range r.Files {
			paths[i] = filepath.Join(r.dir, name)
		}
		err = a.print("%s in %s: %s", tally(r.Jobs, r.Done, r.Failed, r.Cancelled), rounded(r.took), strings.Join(paths, ", "))
	}
	if err == nil && (r.Done < r.Jobs || r.comparison != nil && r.comparison.Different > 0) {
		return errReported
	}
	return err
}

// tally writes "8 jobs done", or "5 of 8 jobs done, 3 failed".
func tally(total, done, failed, cancelled int64) string {
	text := count(total, "job") + " done"
	if done < total {
		text = humanize.Comma(done) + " of " + text
	}
	if failed > 0 {
		text += ", " + humanize.Comma(failed) + " failed"
	}
	if cancelled > 0 {
		text += ", " + humanize.Comma(cancelled) + " cancelled"
	}
	return text
}

// describeFailures gives each of the first few messages once, with its jobs.
func describeFailures(failures []outdir.Failure) string {
	type kind struct {
		outdir.Failure
		more int64
	}
	const most = 10
	var kinds []kind
	var unlisted int64
	for _, f := range failures {
		switch i := slices.IndexFunc(kinds, func(k kind) bool { return k.Code == f.Code && k.Message == f.Message }); {
		case i >= 0:
			kinds[i].more += f.Last - f.Job + 1
		case len(kinds) < most:
			kinds = append(kinds, kind{Failure: f})
		default:
			unlisted += f.Last - f.Job + 1
		}
	}
	var text strings.Builder
	for _, k := range kinds {
		which := jobRange(k.Job, k.Last)
		if k.more > 0 {
			which += " and " + humanize.Comma(k.more) + " more"
		}
		text.WriteString(line("%s: %s: %s", which, k.Code, k.Message))
	}
	if unlisted > 0 {
		text.WriteString(line("and %s with other messages", count(unlisted, "job")))
	}
	return text.String()
}
