package results

import (
	"context"

	"github.com/clfleet/clfleet/jobs"
)

// Call runs the Set, Each and Grid of a spec with a program, gives the outcomes to a sink, and leaves no run behind.
// It is the program's Attend, and not the Wait, that looks after the runs. Wait.Stored hears of none, once the values have been taken.
func Call(ctx context.Context, p *jobs.Program, own jobs.Spec, to Sink, wait Wait) (Report, error) {
	call, err := p.Call(own)
	if err != nil {
		return Report{}, err
	}
	call.Exclusive, wait.profiled = own.Each != nil, p.Options().Profile
	return CollectCall(ctx, call, to, wait)
}

// CollectCall is Collect for a call.
func CollectCall(ctx context.Context, call *jobs.Call, to Sink, wait Wait) (Report, error) {
	if wait.Stored != nil {
		call.Taken = func() { wait.Stored(nil) }
	}
	return wait.fill(ctx, to, call.Space, func(visit func(*jobs.Outcome) error) error { return call.Run(ctx, visit) })
}
