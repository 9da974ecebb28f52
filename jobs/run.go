package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
)

// Run is a stored run. It is safe for concurrent use.
type Run struct {
	client  *Client
	stored  *runstore.Run
	yielded atomic.Int64 // batches of outcomes, for Watch
}

// Run returns the run with this id, or ErrNotFound.
func (c *Client) Run(ctx context.Context, id string) (*Run, error) {
	if err := ValidID(id); err != nil {
		return nil, err
	}
	stored, err := c.store.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	return &Run{client: c, stored: stored}, nil
}

// ID is the run's id.
func (r *Run) ID() string { return r.stored.Root.ID }

// Fingerprint tells this run from any other, also from a deleted one that had its id.
func (r *Run) Fingerprint() string { return string(r.stored.Root.Key) }

// Client is the connection that the run was read through.
func (r *Run) Client() *Client { return r.client }

// Created is when the run was stored, by the broker's clock.
func (r *Run) Created() time.Time { return r.stored.Created }

// Plan is the run's graph, checked.
func (r *Run) Plan() *graph.Plan { return r.stored.Plan }

// Options are those that the run was submitted with, and the defaults of the rest.
// They have a Folder only for the user and machine that gave it.
func (r *Run) Options() Options {
	root := &r.stored.Root
	o := Options{
		ID: root.ID, Queue: root.Queue, Priority: Priority(root.Priority), Timeout: root.Timeout,
		Profile: root.Profile, Alone: root.Alone, Meta: root.Meta, Transient: root.Transient, ForFiles: root.ForFiles,
	}
	if tiles := root.Tiles; tiles != nil {
		o.Tile = map[string]int{}
		for nth, dim := range tiles.Dims {
			o.Tile[dim] = tiles.Size[nth]
		}
	}
	if r.InPlace() {
		o.Placement, o.Folder = InPlace, r.stored.Access.Results.Folder
	}
	return o
}

// ReplayOf is the id of the run that this one replays, if any.
func (r *Run) ReplayOf() string { return r.stored.Root.ReplayOf }

// Merged reports whether this replay reruns only what failed, and has the original's other results.
func (r *Run) Merged() bool { return r.stored.Root.Merged }

// TraceID names the run's trace. It is zero where tracing was off.
func (r *Run) TraceID() trace.TraceID { return r.stored.Root.SpanContext().TraceID() }

// Jobs returns how many jobs it was last seen to have, and whether no more can come. For an update, that is the jobs that it runs.
func (r *Run) Jobs() (n int64, sealed bool) { return r.stored.Jobs() }

// Evicted returns the ids of the fetched runs that were deleted to make room for
// this one. Only the Run that Submit, Open or Replay returned knows them.
func (r *Run) Evicted() []string { return r.stored.Evicted() }

// Cancel gives every unfinished job the failure "cancelled", and seals an open
// run. It holds whether or not a worker is up.
func (r *Run) Cancel(ctx context.Context) error {
	err := r.stored.Abort(ctx, &runstore.Fault{Code: string(executor.Cancelled), Message: "the run was cancelled"})
	if errors.Is(err, ErrFull) {
		return fmt.Errorf("%w, to its last byte; `submit delete` needs no room, and stops a run too", ErrFull)
	}
	return err
}

// Fetched says that the caller has all of a complete run's results. The run
// can then be replayed for seven days, or until its room is needed. A transient run is deleted.
func (r *Run) Fetched(ctx context.Context) error {
	if r.stored.Root.Transient {
		return r.Delete(ctx)
	}
	return r.stored.Fetched(ctx)
}

// Delete stops a run and frees its storage. Its id can then be used again.
func (r *Run) Delete(ctx context.Context) error {
	if lease, found := r.client.transients.take(r.stored.Root.Key); found {
		return lease.End(ctx)
	}
	return r.stored.Delete(ctx)
}
