package results

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/jobs"
)

// Call runs the Set, Each and Grid of a spec with a program, gives the outcomes to a sink, and leaves no run behind.
// The jobs join an open run where they can. Wait.Stored then hears of no run, once their values have been read.
func Call(ctx context.Context, p *jobs.Program, own jobs.Spec, to Sink, wait Wait) (Report, error) {
	call, err := p.Call(own)
	if err == nil {
		call.Exclusive = own.Each != nil
		var r Report
		if r, err = CollectCall(ctx, call, to, wait); !errors.Is(err, jobs.ErrNeedsRun) {
			return r, err
		}
	}
	if !errors.Is(err, jobs.ErrNeedsRun) {
		return Report{}, err
	}
	run, err := p.Submit(ctx, own)
	if err != nil {
		return Report{}, err
	}
	wait.Announce(run, p.Options().Placement)
	tell(wait.Stored, run)
	wait.fresh = true
	r, err := Collect(ctx, run, to, wait)
	if errors.Is(context.Cause(ctx), jobs.ErrDetached) {
		return r, err
	}
	if err == nil {
		err = r.nameFailures(ctx)
	}
	ending, cancel := runstore.Detach(ctx)
	defer cancel()
	if deleteErr := run.Delete(ending); !errors.Is(deleteErr, jobs.ErrDeleted) {
		err = errors.Join(err, deleteErr)
	}
	return r, err
}

// CollectCall is Collect for a call that joins an open run.
func CollectCall(ctx context.Context, call *jobs.Call, to Sink, wait Wait) (Report, error) {
	call.Taken = func() { tell(wait.Stored, nil) }
	return wait.fill(ctx, to, call.Space, func(visit func(*jobs.Outcome) error) error { return call.Run(ctx, visit) })
}
