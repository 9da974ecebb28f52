package serve

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// errApart answers calls that came together and cannot be run so. Python then parts them, as it does to find a bad value.
var errApart = errors.New("each of these calls needs a run of its own")

// call runs jobs and sends their results: one job, several "calls" that came together, or a "map".
func (r *request) call() (reply, error) {
	var s *sweep.Sweep
	var run *jobs.Run
	stopProgress := func() {}
	defer func() { stopProgress() }()
	err := r.inFolder(func() (err error) {
		s, err = r.sweep()
		if err != nil {
			return err
		}
		stopProgress = r.showProgress(s.Jobs)
		switch {
		case r.streams(s):
		case r.order.Op == "calls":
			err = invalid(errApart)
		default:
			run, err = r.store(s)
		}
		return err
	})
	if err != nil {
		return reply{}, err
	}
	if run == nil {
		done, err := r.stream(s)
		if !errors.Is(err, errStartAgain) {
			return done, err
		}
		run, err = r.store(s)
		if err != nil {
			return reply{}, err
		}
	}
	r.taken()
	done, err := r.follow(run, true)
	if r.server.abandoned() {
		return done, err
	}
	return done, errors.Join(err, discard(r.ctx, run.Delete))
}

// discard ends a run, also for a request that has been stopped.
func discard(ctx context.Context, end func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := panics.Catch(func() error { return end(ctx) }); !errors.Is(err, jobs.ErrDeleted) {
		return err
	}
	return nil
}

// streams reports whether a call's jobs can be added to an open run.
func (r *request) streams(s *sweep.Sweep) bool {
	o, plan := r.order.Options, r.program.plan
	whole := plan.Reductions() != nil || plan.Tables() != nil || o.ID != "" || o.Profile || o.Sanitize || o.Out != nil
	longRange := s.Jobs > threshold.StreamedRangeJobs && slices.ContainsFunc(r.order.Values, func(v value) bool { return v.Text != nil })
	return !whole && !longRange && s.Batches()
}

// store makes a run of a sweep.
func (r *request) store(s *sweep.Sweep) (*jobs.Run, error) {
	run, err := r.server.client.Submit(r.ctx, s.Spec)
	if err != nil {
		return nil, err
	}
	for _, note := range tell.Stored(run, s.Spec.Placement) {
		r.say(tell.Note(note))
	}
	return run, nil
}
