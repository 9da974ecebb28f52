package jobs

import (
	"context"
	"fmt"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Failures returns up to limit of the outcomes that are failures or
// cancellations, the first stored first. It does not wait for a run that is
// still going, and passes over batches without a failure by their headers.
func (r *Run) Failures(ctx context.Context, limit int) ([]*Outcome, error) {
	var failures []*Outcome
	var t tally
	for header, err := range r.client.store.Scan(ctx, store.Query{Filter: r.root.Key.Outcomes(), HeadersOnly: true}) {
		if err != nil {
			return nil, err
		}
		before := t.Failed + t.Cancelled
		jobs, _ := r.countOutcome(&t, header)
		if t.Failed+t.Cancelled == before {
			continue
		}
		record, err := r.client.store.Await(ctx, header.Subject)
		if err != nil {
			return nil, fmt.Errorf("reading the outcome of jobs %d to %d: %w", jobs.First, jobs.Last, err)
		}
		outcomes, err := r.decodeOutcome(ctx, record, jobs)
		if err != nil {
			return nil, err
		}
		for _, o := range outcomes {
			if o.Failure != nil {
				failures = append(failures, o)
			}
		}
		if len(failures) >= limit {
			return failures[:limit], nil
		}
	}
	return failures, nil
}
