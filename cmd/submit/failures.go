package main

import (
	"context"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/jobs"
)

type jobError struct {
	Job     int64          `json:"job"`
	Code    string         `json:"code"`
	Message string         `json:"message"`
	Worker  string         `json:"worker,omitempty"`
	Device  string         `json:"device,omitempty"`
	Values  jobinfo.Values `json:"values,omitempty"`
}

// firstErrors lists the first jobs that have no result.
func firstErrors(ctx context.Context, run *jobs.Run, failures []outdir.Failure) ([]jobError, error) {
	errs := []jobError{}
	given := jobinfo.NewReader(run).Of
	for _, f := range failures {
		for ; f.Job <= f.Last && len(errs) < listed; f.Job++ {
			if err := f.Name(ctx, given); err != nil {
				return nil, err
			}
			errs = append(errs, jobError{f.Job, f.Code, f.Message, f.Worker, f.Device, f.Values})
		}
	}
	return errs, nil
}

// describeFailures gives each of the first few messages once, with its jobs.
func describeFailures(ctx context.Context, run *jobs.Run, failures []outdir.Failure) (string, error) {
	type kind struct {
		first outdir.Failure
		more  int64
	}
	const most = 10
	var kinds []kind
	var unlisted int64
	for _, f := range failures {
		switch i := slices.IndexFunc(kinds, func(k kind) bool { return k.first.Code == f.Code && k.first.Message == f.Message }); {
		case i >= 0:
			kinds[i].more += f.Last - f.Job + 1
		case len(kinds) < most:
			kinds = append(kinds, kind{first: f})
		default:
			unlisted += f.Last - f.Job + 1
		}
	}
	var text strings.Builder
	given := jobinfo.NewReader(run).Of
	for _, k := range kinds {
		f := k.first
		if err := f.Name(ctx, given); err != nil {
			return "", err
		}
		which := jobRange(f.Job, f.Last)
		if k.more > 0 {
			which += " and " + humanize.Comma(k.more) + " more"
		}
		text.WriteString(line("%s: %s: %s", which, f.Code, f.Message))
		text.WriteString(circumstances(f))
	}
	if unlisted > 0 {
		text.WriteString(line("and %s with other messages", count(unlisted, "job")))
	}
	return text.String(), nil
}

// circumstances is a line on what a failure's first job had and where it ran, if there is anything to say.
func circumstances(f outdir.Failure) string {
	var facts []string
	if len(f.Values) > 0 {
		facts = append(facts, "has "+f.Values.String())
	}
	if f.Worker != "" && f.Device != "" {
		facts = append(facts, "was on "+f.Device+" of the worker "+f.Worker)
	}
	if facts == nil {
		return ""
	}
	return line("  job %d %s", f.Job, strings.Join(facts, ", and "))
}
