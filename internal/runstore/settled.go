package runstore

import (
	"context"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Settled returns the settlements so far that have some of these jobs, the first stored first.
func (r *Run) Settled(ctx context.Context, jobs records.Range) ([]Settlement, error) {
	var found []Settlement
	var visited Coverage // it outlasts a store that goes back
	err := r.catchUp(ctx, &Tally{}, func(_ *records.Record, settled []Settlement) bool {
		for _, s := range settled {
			if s.Jobs.Overlap(jobs).Count() < 1 {
				continue
			}
			for _, unseen := range visited.gaps(s.Jobs) {
				visited.add(unseen)
				s.Jobs = unseen
				found = append(found, s)
			}
		}
		return true
	})
	return found, err
}
