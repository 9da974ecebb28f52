package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

const shownDifferences = 10

// comparison is how a replay differs from its original.
type comparison struct {
	Different   int64             `json:"different"` // jobs
	Differences []jobs.Difference `json:"differences"`
}

// compare finds where two runs differ, and may print the first few differences.
func (a *app) compare(ctx context.Context, original, replay *jobs.Run, show bool) (*comparison, error) {
	c := &comparison{Differences: []jobs.Difference{}}
	next := int64(0) // a job may differ in several outputs
	for d, err := range jobs.Compare(ctx, original, replay) {
		if err == nil && show && len(c.Differences) < shownDifferences {
			err = a.print("%s", describeDifference(d))
		}
		if err != nil {
			return nil, err
		}
		if len(c.Differences) < listedInJSON {
			c.Differences = append(c.Differences, d)
		}
		if end := max(d.Job, d.Last) + 1; end > next {
			c.Different += end - max(d.Job, next)
			next = end
		}
	}
	n, _ := replay.Jobs()
	if show && len(c.Differences) > shownDifferences {
		a.note(fmt.Sprintf("only the first %d differences are shown; --json has %d", shownDifferences, listedInJSON))
	}
	if c.Different == 0 {
		a.say("every job matches run %s, bit for bit", original.ID())
	} else {
		a.say("run %s differs in %s of %s", original.ID(), humanize.Comma(c.Different), results.Count(n, "job"))
	}
	return c, nil
}

func describeDifference(d jobs.Difference) string {
	parts := []string{tell.JobRange(d.Job, d.Last), d.Output}
	if d.Elements > 0 {
		parts = append(parts, fmt.Sprintf("differs in %s, by up to %.3g (relative %.3g)", results.Count(d.Elements, "element"), d.MaxAbs, d.MaxRel))
	}
	parts = slices.DeleteFunc(append(parts, d.Detail), func(part string) bool { return part == "" })
	return fmt.Sprintf("%s; first on %s, now on %s", strings.Join(parts, ": "), cmp.Or(d.Devices[0], "no device"), cmp.Or(d.Devices[1], "no device"))
}
