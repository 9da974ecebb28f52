package runstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// This file reads the fed runs of format 3, which nothing writes any more. Such a run began
// while its submitter still stored inputs. Its root promises them, and its hash came after the
// last. Until then it is only an upload: nobody else starts it, and it is removed if its submitter dies.

// ErrUnfed means that a fed run lacks inputs.
var ErrUnfed = errors.New("an earlier release began it, and has not stored all of its inputs; delete it, and submit it again")

// Hash returns the hash of the run's content, or ErrUnfed.
func (r *Run) Hash(ctx context.Context) (string, error) {
	if !r.Root.Fed {
		return r.Root.Hash, nil
	}
	hash, _, err := records.Read[string](ctx, r.store.Records, r.Root.Key.Fed())
	if errors.Is(err, records.ErrMissing) {
		return "", fmt.Errorf("run %s: %w", r.Root.ID, ErrUnfed)
	}
	return hash, err
}

// byFeeder reports whether a record is the split that a fed run's submitter stored, before any worker came.
func (r *Root) byFeeder(record *records.Record) bool {
	return r.Fed && record.Subject == r.Key.Outcome(r.all())
}
