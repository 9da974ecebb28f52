package runstore

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// ErrReducedTwice means that a run's reductions have some jobs twice.
var ErrReducedTwice = errors.New("the store was restored from a copy while the run went on, so two batches have reduced some of the same jobs; replay it")

// PartialBytes estimates one job's share of a run's stored reductions. A device merges those of
// its batches as they pile up, so there is room for a few of them, however many batches there are.
func (r *Root) PartialBytes(plan *graph.Plan, g *table.Group) float64 {
	const copies, openJobs = 4, 256
	if g.ReducedBytes == 0 {
		return 0
	}
	jobs := r.Jobs
	if r.Open() {
		jobs = openJobs
	}
	return float64(min(copies, jobs)) * float64(reduce.StoredBytes(plan, r.Axes(), &g.Group, jobs)) / float64(jobs)
}

// replacedPartials returns the names of the reductions that later outcomes have taken in.
func (r *Run) replacedPartials(ctx context.Context) (map[string]bool, error) {
	replaced, named := map[string]bool{}, map[string]bool{}
	if r.Plan.Reductions() == nil {
		return replaced, nil
	}
	for record, err := range r.store.Records.Scan(ctx, records.Query{Filter: r.Root.Key.Outcomes()}) {
		if err != nil {
			return nil, err
		}
		if record.Header.Get(headerCounts) == "" {
			continue
		}
		o, _, err := records.Decode[Outcome](ctx, record)
		if err != nil {
			return nil, err
		}
		named[o.Partial] = true
		for _, name := range o.Replaces {
			if replaced[name] = true; !named[name] {
				return nil, ErrReducedTwice
			}
		}
	}
	return replaced, nil
}
