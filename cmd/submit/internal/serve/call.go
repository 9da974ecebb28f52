package serve

import (
	"errors"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// call runs jobs and sends their results: one job, a "map", or several "calls" that came together.
// Python parts those after any InvalidError, as when one has a bad value or each needs a run of its own.
func (r *request) call() (reply, error) {
	p, own, err := r.jobs()
	if err != nil {
		return reply{}, err
	}
	defer r.showProgress(own.Jobs)()
	to, wait := &sender{request: r}, r.wait()
	if r.order.Taken { // the caller may change its values then
		wait.Stored = func(*jobs.Run) { r.send(reply{Op: "taken"}) }
	}
	if r.order.Op != "calls" {
		return r.summarize(results.Call(r.ctx, p, own.Spec, to, wait))
	}
	call, err := p.Call(own.Spec)
	if err != nil {
		return reply{}, err
	}
	if call.NeedsRun() {
		return reply{}, invalid(errors.New("each of these calls needs a run of its own"))
	}
	return r.summarize(results.CollectCall(r.ctx, call, to, wait))
}
