package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// prepare checks a run's folder, and returns the jobs to store: nil, if an update needs none.
func (w *waiter) prepare(ctx context.Context, plan *graph.Plan, s *sweep.Sweep, f *runFlags) (*sweep.Sweep, error) {
	layout, err := outdir.NewLayout(plan, s.Jobs, s.Swept, s.Spec.Meta)
	if err != nil {
		return nil, err
	}
	w.target = outdir.Target{Dir: f.dir(f.ID), Overwrite: f.overwrite, Inputs: s.Files, Update: f.update}
	existed, err := checkTarget(ctx, w.client, f.ID, layout, &w.target)
	if err != nil {
		return nil, err
	}
	w.fresh = !existed
	if plan.Reductions() != nil {
		if f.update {
			w.note("the job file has a reduction, so every job runs")
		}
		return s, nil
	}
	w.target.Sweep, _ = s.Record() // without one, a later update runs every job
	if !f.update {
		return s, nil
	}
	return w.planUpdate(s, layout)
}

// checkTarget refuses a folder before the run is stored. It reports whether a
// run of this id exists, whose files the target may then replace.
func checkTarget(ctx context.Context, client *jobs.Client, id string, layout *outdir.Layout, target *outdir.Target) (existed bool, err error) {
	if run, err := client.Run(ctx, id); err == nil {
		existed, target.Owners = true, []string{run.Fingerprint()}
	} else if !errors.Is(err, jobs.ErrNotFound) {
		return false, err
	}
	err = target.Check(layout)
	if refused, ok := errors.AsType[*outdir.RefusedError](err); ok && refused.Exists {
		return false, fmt.Errorf("%w; add --overwrite to replace them, or choose another --out", err)
	} else if ok {
		return false, fmt.Errorf("%w; choose another --out", err)
	}
	return existed, err
}

// planUpdate returns the sweep of the jobs that the folder lacks, which is nil if it lacks none.
func (w *waiter) planUpdate(s *sweep.Sweep, layout *outdir.Layout) (*sweep.Sweep, error) {
	update, err := outdir.PlanUpdate(w.target.Dir, s, layout)
	if err != nil {
		return nil, err
	}
	missing := int64(len(update.Missing))
	w.note(fmt.Sprintf("%s has the results of %s of %s", w.target.Dir, humanize.Comma(s.Jobs-missing), tell.Count(s.Jobs, "job")))
	if missing == s.Jobs {
		return s, nil
	}
	w.update = update
	if missing == 0 {
		return nil, nil
	}
	some, err := s.Only(update.Missing)
	if err != nil {
		return nil, err
	}
	options := s.Spec.Options
	options.Meta = some.Spec.Meta
	some.Spec.Options = options
	return some, nil
}

// rewrite ends an update that needs no run. Jobs may have gone, or changed their order.
func (w *waiter) rewrite(ctx context.Context, asJSON bool) error {
	report, err := w.update.Fetch(ctx, nil, w.target, nil)
	if err != nil {
		return err
	}
	return w.report(ctx, &result{Report: report, dir: w.target.Dir, took: time.Since(w.began)}, asJSON)
}
