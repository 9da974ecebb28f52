package runstore

import (
	"context"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Cursor is how far a reader has come through a run's settlements. Its zero value is the start.
type Cursor struct {
	progress Progress
	visited  Coverage // unlike the progress, it outlasts a store that goes back
}

// Since visits the settlements after a cursor, the first stored first, and moves it on. It
// waits for none and writes nothing. When visit returns false, it stops after that record.
func (r *Run) Since(ctx context.Context, c *Cursor, visit func(Settlement) (more bool)) error {
	return r.catchUp(ctx, &c.progress, func(_ *records.Record, settled []Settlement) bool {
		more := true
		for _, s := range settled {
			for _, unseen := range c.visited.Gaps(s.Jobs) {
				c.visited.Add(unseen)
				s.Jobs = unseen
				more = visit(s) && more
			}
		}
		return more
	})
}

// Settled returns up to limit of the settlements so far that are wanted, the first stored first.
func (r *Run) Settled(ctx context.Context, limit int, wanted func(Settlement) bool) (found []Settlement, err error) {
	err = r.Since(ctx, &Cursor{}, func(s Settlement) bool {
		if wanted(s) {
			found = append(found, s)
		}
		return len(found) < limit
	})
	return found, err
}
