package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// ReplayOptions say how a replay differs from its original.
type ReplayOptions struct {
	ID     string // made up when empty
	Failed bool   // run only the jobs without a result, and keep the results of the rest
	Alone  bool   // give each job launches and arrays of its own
	Queue  string // the original's, when empty
	Folder string // for the large results of a replay of a run in place, as in Options
}

// Replay stores a new run with the same jobs, from the stream alone. The new
// run owns copies of all that it needs, so the original may be deleted.
// Inputs in place stay there: the error is ErrChanged, with the first that has changed.
func (r *Run) Replay(ctx context.Context, opts ReplayOptions) (*Run, error) {
	state, err := r.stored.State(ctx)
	switch {
	case err != nil:
		return nil, err
	case r.stored.Root.Transient:
		return nil, &InvalidError{ErrTransient}
	case !state.Sealed:
		return nil, &InvalidError{fmt.Errorf("run %s is still being added to", r.ID())}
	case opts.Failed && state.Phase != runstore.Complete:
		return nil, &InvalidError{fmt.Errorf("run %s is not complete: wait for it with `submit get`, or cancel it", r.ID())}
	}
	root := r.stored.Root
	root.ID, root.ReplayOf, root.Merged = cmp.Or(opts.ID, NewID()), r.ID(), opts.Failed
	root.Queue, root.Alone = cmp.Or(opts.Queue, root.Queue), root.Alone || opts.Alone
	if err := errors.Join(ValidID(root.ID), ValidQueue(root.Queue)); err != nil {
		return nil, err
	}
	root.Place, root.Fed = runstore.Place{}, false
	root.Hash, err = r.stored.Hash(ctx)
	if errors.Is(err, runstore.ErrUnfed) {
		return nil, &InvalidError{err}
	} else if err != nil {
		return nil, err
	}
	if opts.Folder != "" && r.InPlace() {
		if root.Place.Folder, err = disk.RealPath(opts.Folder); err != nil {
			return nil, &InvalidError{err}
		}
	}
	if err := r.stored.CheckInputs(ctx); err != nil {
		return nil, &InvalidError{err}
	}
	upload, err := r.stored.Copy(ctx, &root, state)
	if err != nil {
		return nil, err
	}
	lease, err := r.client.create(ctx, upload, trace.WithLinks(trace.Link{SpanContext: r.stored.Root.SpanContext()}))
	if errors.Is(err, records.ErrTaken) {
		return nil, fmt.Errorf("run %s: %w", root.ID, ErrConflict)
	}
	if err != nil {
		return nil, err
	}
	if err := r.stored.CopySegments(ctx, lease.Run); err != nil {
		lease.Rollback(ctx)
		return nil, err
	}
	return r.client.launch(ctx, lease)
}
