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

// A storedPartial is the end of a body, and those that it has taken in.
type storedPartial struct {
	body     records.Body
	size     int64
	replaced []*storedPartial
}

// removeDeadPartials deletes what dead workers have left of a complete run's reductions: chunks that no outcome came to name, and what they
// had taken in but not yet deleted. That can only be what a last outcome replaces, since a device deletes it before it stores the next.
func (r *Run) removeDeadPartials(ctx context.Context) error {
	if r.Plan.Reductions() == nil || r.Root.Transient {
		return nil
	}
	orphans, err := r.store.Records.BlobsApart(ctx, r.Root.Key)
	if err != nil {
		return err
	}
	last, err := r.lastPartials(ctx, len(orphans) > 0)
	if last == nil {
		return err
	}
	for _, p := range last {
		orphans.Spare(p.body)
		for _, old := range p.replaced {
			err = errors.Join(err, old.body.DiscardTail(ctx, old.size))
		}
	}
	return errors.Join(err, r.store.Records.PurgeBlobs(ctx, r.Root.Key, orphans))
}

// lastPartials returns a complete run's reductions that lie apart and have not been
// replaced, by name. Unless they are needed, it returns nil if none has replaced another.
func (r *Run) lastPartials(ctx context.Context, needed bool) (map[string]*storedPartial, error) {
	if err := r.catchUp(ctx, &Progress{}, func(record *records.Record, _ []Settlement) bool {
		needed = needed || record.Header.Get(headerFreed) != ""
		return !needed
	}); err != nil || !needed {
		return nil, err
	}
	var progress Progress
	last := map[string]*storedPartial{}
	for record, err := range r.store.Records.Scan(ctx, records.Query{Filter: r.Root.Key.Outcomes()}) {
		if err != nil {
			return nil, err
		}
		if _, err := r.countRecord(ctx, &progress, record); err != nil {
			return nil, err
		}
		if err := r.notePartial(ctx, record, last); err != nil {
			return nil, err
		}
	}
	if !r.covers(&progress) { // a replica that lags must not make a result pass for an orphan
		return nil, nil
	}
	return last, nil
}

func (r *Run) notePartial(ctx context.Context, outcome *records.Record, last map[string]*storedPartial) error {
	if outcome.Header.Get(headerCounts) == "" {
		return nil
	}
	o, body, err := records.Decode[Outcome](ctx, outcome)
	if err != nil || o.Partial == "" {
		return err
	}
	own := &storedPartial{body: body.Through(r.Access), size: o.Reduced}
	for _, name := range o.Replaces {
		if old := last[name]; old != nil {
			old.replaced, own.replaced = nil, append(own.replaced, old)
			delete(last, name)
		}
	}
	last[o.Partial] = own
	return nil
}
