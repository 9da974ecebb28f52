package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/sweep"
)

// planUpdate returns the sweep of the jobs that a folder lacks, which is nil if it lacks none.
func (a *app) planUpdate(s *sweep.Sweep, layout *outdir.Layout, dir string) (*outdir.Update, *sweep.Sweep, error) {
	update, err := outdir.PlanUpdate(dir, s, layout)
	if err != nil {
		return nil, nil, err
	}
	missing := int64(len(update.Missing))
	a.note(fmt.Sprintf("%s has the results of %s of %s", dir, humanize.Comma(s.Jobs-missing), count(s.Jobs, "job")))
	switch missing {
	case s.Jobs:
		return nil, s, nil
	case 0:
		return update, nil, nil
	}
	some, err := s.Only(update.Missing)
	if err != nil {
		return nil, nil, err
	}
	options := s.Spec.Options
	options.Meta = some.Spec.Meta
	some.Spec.Options = options
	return update, some, nil
}

// rewrite ends an update that needs no run. Jobs may have gone, or changed their order.
func (a *app) rewrite(ctx context.Context, update *outdir.Update, target outdir.Target, began time.Time, asJSON bool) error {
	report, err := update.Fetch(ctx, nil, target, nil)
	if err != nil {
		return err
	}
	return a.report(ctx, &result{Report: report, dir: target.Dir, took: time.Since(began)}, asJSON)
}
