package jobs

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Run is a stored run. It is safe for concurrent use.
type Run struct {
	client   *Client
	root     root
	created  time.Time
	plan     *graph.Plan
	body     store.Body
	table    table
	segments *lru.Cache[int64, *segment] // by first job

	mu      sync.Mutex
	jobs    int64
	sealed  bool
	latest  tally
	watch   watch
	crashes crashes
}

// Run returns the run with this id, or ErrNotFound.
func (c *Client) Run(ctx context.Context, id string) (*Run, error) {
	if err := ValidID(id); err != nil {
		return nil, err
	}
	record, err := c.store.Get(ctx, store.Root(id))
	if errors.Is(err, store.ErrMissing) {
		return nil, fmt.Errorf("run %s: %w", id, ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	r, err := c.decodeRun(ctx, record)
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", id, err)
	}
	_, _, err = r.count(ctx)
	return r, err
}

func (c *Client) decodeRun(ctx context.Context, record *store.Record) (r *Run, err error) {
	r = &Run{client: c, created: record.Time}
	if r.root, r.body, err = store.Decode[root](ctx, record); err != nil {
		return nil, err
	}
	if r.root.Graph == nil || r.root.Jobs < 0 || r.root.Jobs > MaxJobs || !store.ValidToken(string(r.root.Key)) ||
		r.Options().check() != nil || store.Root(r.root.ID) != record.Subject {
		return nil, fmt.Errorf("%w: its root is not valid", store.ErrMalformed)
	}
	if r.plan, err = c.plans.Compile(r.root.Graph); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrMalformed, err)
	}
	if r.table, err = newTable(r.root.Columns, r.body, r.body.Size(), 0); err != nil {
		return nil, err
	}
	r.jobs, r.sealed = r.root.Jobs, r.root.Jobs > 0
	r.segments, err = lru.New[int64, *segment](2)
	return r, err
}

// runOf returns the run with this id if it still has this key, else ErrDeleted.
func (c *Client) runOf(ctx context.Context, id string, key store.Key) (*Run, error) {
	r, err := c.Run(ctx, id)
	if errors.Is(err, ErrNotFound) || err == nil && r.root.Key != key {
		return nil, ErrDeleted
	}
	return r, err
}

// ID is the run's id.
func (r *Run) ID() string { return r.root.ID }

// Fingerprint tells this run from any other, also from a deleted one that had its id.
func (r *Run) Fingerprint() string { return string(r.root.Key) }

// Client is the connection that the run was read through.
func (r *Run) Client() *Client { return r.client }

// Created is when the run was stored, by the broker's clock.
func (r *Run) Created() time.Time { return r.created }

// Plan is the run's graph, checked.
func (r *Run) Plan() *graph.Plan { return r.plan }

// Options are those that the run was submitted with, and the defaults of the rest.
func (r *Run) Options() Options {
	return Options{
		ID: r.root.ID, Queue: r.root.Queue, Priority: r.root.Priority, Timeout: r.root.Timeout,
		Profile: r.root.Profile, Alone: r.root.Alone, Meta: r.root.Meta,
	}
}

// ReplayOf is the id of the run that this one replays, if any.
func (r *Run) ReplayOf() string { return r.root.ReplayOf }

// Merged reports whether this replay reruns only what failed, and has the original's other results.
func (r *Run) Merged() bool { return r.root.Merged }

// Jobs returns the number of jobs last seen, and whether no more can come.
func (r *Run) Jobs() (n int64, sealed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.jobs, r.sealed
}

func (r *Run) grow(jobs int64, sealed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs, r.sealed = max(r.jobs, jobs), r.sealed || sealed
}

// count is Jobs, after asking the broker.
func (r *Run) count(ctx context.Context) (n int64, sealed bool, err error) {
	if n, sealed = r.Jobs(); sealed {
		return n, true, nil
	}
	record, err := r.client.store.Get(ctx, r.root.lane().Adds())
	if errors.Is(err, store.ErrMissing) {
		return n, false, nil
	}
	if err != nil {
		return 0, false, err
	}
	t, err := store.ParseTicket(record)
	r.grow(t.Last+1, err == nil && t.Count() == 0)
	n, sealed = r.Jobs()
	return n, sealed, nil
}

// seal ends an open run at its last stored job.
func (r *Run) seal(ctx context.Context) error {
	for n, sealed := r.Jobs(); !sealed; {
		err := store.Create(ctx, r.client.store, store.Draft[ticket]{Subject: r.root.lane().Add(n), Header: jobsHeader(0), Head: ticket{Run: r.root.ID}})
		if errors.Is(err, store.ErrTaken) {
			n, sealed, err = r.count(ctx)
		} else if sealed = err == nil; sealed {
			r.grow(n, true)
		}
		if err != nil {
			return err
		}
	}
	if r.root.Jobs > 0 {
		return nil
	}
	n, _ := r.Jobs()
	return store.Ensure(ctx, r.client.store, store.Draft[int64]{Subject: r.root.Key.Sealed(), Header: jobsHeader(n), Head: n})
}

func jobsHeader(n int64) nats.Header {
	return nats.Header{store.HeaderJobs: {strconv.FormatInt(n, 10)}}
}
