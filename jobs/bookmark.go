package jobs

import (
	"cmp"
	"context"

	"github.com/clfleet/clfleet/internal/runstore"
)

// A Bookmark is how far OutcomesSince has come through one run. Its zero value is the start.
type Bookmark struct{ stored runstore.Cursor }

// OutcomesSince is OutcomesSoFar for a reader that comes back: it visits the outcomes after a
// bookmark, a batch at a time, and moves the bookmark on. After an error, begin with a new one.
func (r *Run) OutcomesSince(ctx context.Context, b *Bookmark, visit func(batch []*Outcome) (more bool)) error {
	var readErr error
	err := r.stored.Since(ctx, &b.stored, func(s runstore.Settlement) bool {
		batch, err := r.read(ctx, s)
		readErr = cmp.Or(readErr, err)
		return err == nil && visit(batch)
	})
	return cmp.Or(readErr, err)
}
