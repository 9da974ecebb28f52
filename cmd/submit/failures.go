package main

import (
	"context"
	"math"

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

// storedFailures returns the failures so far, in job order.
func storedFailures(ctx context.Context, run *jobs.Run, s jobs.Status) ([]outdir.Failure, error) {
	if s.Failed+s.Cancelled == 0 {
		return nil, nil
	}
	outcomes, err := run.Failures(ctx, math.MaxInt)
	var r outdir.Report
	for _, o := range outcomes {
		r.Add(o)
	}
	r.Merge()
	return r.Failures, err
}
