package runstore

import (
	"context"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Strata is the number of equal parts of a run that must each have a job that
// breaks its executor, with no success anywhere, before the rest is given up.
const Strata = 100

func (f *Fault) charged() bool {
	return slices.Contains([]executor.Code{executor.Crashed, executor.Timeout, executor.OutOfBounds, executor.Internal}, executor.Code(f.Code))
}

// crashes follows a run's outcomes for as long as none is a success.
type crashes struct {
	progress Progress
	jobs     []int64
}

// Hopeless reports whether jobs of the run have broken their executors and
// none has succeeded. If those jobs are spread over all of the run, it cancels the rest.
func (r *Run) Hopeless(ctx context.Context) (bool, error) {
	r.mu.Lock()
	c := crashes{r.crashes.progress.clone(), slices.Clone(r.crashes.jobs)}
	r.mu.Unlock()
	if c.progress.Done > 0 {
		return false, nil
	}
	if err := r.catchUp(ctx, &c.progress, func(record *records.Record, settled []Settlement) bool {
		if settled != nil && record.Header.Get(headerCharged) != "" {
			c.jobs = append(c.jobs, settled[0].Jobs.First)
		}
		return c.progress.Done == 0
	}); err != nil {
		return false, err
	}
	r.mu.Lock()
	r.crashes = c
	r.mu.Unlock()
	if c.progress.Done > 0 || len(c.jobs) == 0 {
		return false, nil
	}
	n, sealed := r.Jobs()
	hit := map[int64]bool{}
	for _, job := range c.jobs {
		hit[job*Strata/max(n, 1)] = true
	}
	if !sealed || len(hit) < Strata {
		return true, nil
	}
	reason := fmt.Sprintf("%d jobs spread over the whole run crashed, timed out, wrote out of bounds or met a bug in clfleet, and none succeeded", Strata)
	return true, r.Abort(ctx, &Fault{string(executor.Cancelled), reason})
}
