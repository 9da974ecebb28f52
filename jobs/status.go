package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// State sums up a run in a word.
type State string

// The states of a run. The last three are final.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether every job has its outcome.
func (s State) Final() bool { return s != Queued && s != Running }

// Status is how far a run has come.
type Status struct {
	Run       string    `json:"run"`
	Name      string    `json:"name"`
	Queue     string    `json:"queue"`
	Priority  Priority  `json:"priority"`
	ReplayOf  string    `json:"replay_of,omitempty"`
	State     State     `json:"state"`
	Open      bool      `json:"open,omitempty"` // more jobs may come
	Jobs      int64     `json:"jobs"`
	Done      int64     `json:"done"`
	Failed    int64     `json:"failed"`
	Cancelled int64     `json:"cancelled"`
	Created   time.Time `json:"created"`
	Updated   time.Time `json:"updated"`
	// Rate is the jobs settled a second since the run began, and Left the time that the rest will take at it.
	Rate    float64       `json:"rate,omitempty"`
	Left    time.Duration `json:"left_ns,omitempty"`
	Waiting string        `json:"waiting,omitempty"` // why the run is not moving
	Reason  string        `json:"reason,omitempty"`  // why it was stopped early
}

// Status counts the run's outcomes without reading their results.
func (r *Run) Status(ctx context.Context) (Status, error) {
	t, complete, err := r.tally(ctx)
	if err != nil {
		return Status{}, err
	}
	n, sealed := r.Jobs()
	s := Status{
		Run: r.root.ID, Name: r.root.Graph.Name, Queue: r.root.Queue, Priority: r.root.Priority, ReplayOf: r.root.ReplayOf,
		State: stateOf(&t, complete), Open: !sealed, Jobs: max(n, t.covered()), Done: t.Done, Failed: t.Failed, Cancelled: t.Cancelled,
		Created: r.created, Updated: r.created,
	}
	if t.Updated.After(r.created) {
		s.Updated = t.Updated
	}
	if took := t.Updated.Sub(t.Started).Seconds(); took > 0 && t.covered() > 0 {
		s.Rate = float64(t.covered()) / took
		s.Left = time.Duration(min(float64(s.Jobs-t.covered())/s.Rate, 1e9) * float64(time.Second))
	}
	if s.State == Succeeded {
		return s, nil
	}
	halt, err := r.halted(ctx)
	if err != nil {
		return Status{}, err
	}
	if halt != nil && halt.Code == string(executor.Cancelled) {
		s.Reason = halt.Message
	}
	if t.covered() < s.Jobs {
		s.Waiting, err = r.waiting(ctx)
	}
	return s, err
}

func stateOf(t *tally, complete bool) State {
	switch {
	case !complete && t.Started.IsZero():
		return Queued
	case !complete:
		return Running
	case t.Cancelled > 0:
		return Cancelled
	case t.Failed > 0:
		return Failed
	}
	return Succeeded
}

// waiting says what holds up a run, if anything does.
func (r *Run) waiting(ctx context.Context) (string, error) {
	const full = "the store is full: `submit delete` frees a run's storage"
	lane := r.root.lane()
	answer, assisted := r.client.ask(ctx, lane)
	lane.Key = store.Any
	served := assisted
	if !assisted {
		answer, served = r.client.ask(ctx, lane)
	}
	if answer == answerFull {
		return full, nil
	}
	if !served {
		return fmt.Sprintf("no worker serves the queue %q", r.root.Queue), nil
	}
	for _, p := range priorities[:slices.Index(priorities, r.root.Priority)] {
		lane.Priority = string(p)
		if load, _ := r.client.store.Load(ctx, lane); !assisted && load.Held+load.Queued > 0 {
			return fmt.Sprintf("runs of priority %s come first", p), nil
		}
	}
	return "", ctx.Err()
}

// ask returns the answer of a worker that serves a lane, if there is one.
func (c *Client) ask(ctx context.Context, lane store.Lane) (answer string, served bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	m, err := c.conn.NATS.RequestWithContext(ctx, lane.Served(), nil)
	if err != nil {
		// A worker that is slow to answer is still connected.
		return "", !errors.Is(err, nats.ErrNoResponders)
	}
	return string(m.Data), true
}

// Served reports whether a worker serves the run's queue.
func (r *Run) Served(ctx context.Context) bool {
	_, served := r.client.ask(ctx, store.Lane{Queue: r.root.Queue, Key: store.Any})
	return served
}

// RunFilter chooses among the stored runs. Its zero value chooses all.
type RunFilter struct {
	Limit int
	Since time.Time
}

// Runs returns the status of stored runs, newest first.
func (c *Client) Runs(ctx context.Context, filter RunFilter) ([]Status, error) {
	newest, err := c.store.Get(ctx, store.Roots)
	if errors.Is(err, store.ErrMissing) {
		return []Status{}, nil
	}
	if err != nil {
		return nil, err
	}
	// A stream is read forwards, so look at a tail that grows until it has enough runs.
	limit := newest.Seq
	if filter.Limit > 0 {
		limit = min(limit, uint64(filter.Limit))
	}
	for tail := 16 * limit; ; tail *= 8 {
		var ids []string
		for record, err := range c.store.Scan(ctx, store.Query{Filter: store.Roots, After: newest.Seq - min(tail, newest.Seq), HeadersOnly: true}) {
			if err != nil {
				return nil, err
			}
			if !record.Time.Before(filter.Since) {
				ids = append(ids, store.ParseRoot(record.Subject))
			}
		}
		if slices.Reverse(ids); uint64(len(ids)) >= limit || tail >= newest.Seq {
			return c.statuses(ctx, ids[:min(limit, uint64(len(ids)))])
		}
	}
}

// Unfinished returns the status of the runs that still have jobs to run, or may get some.
func (c *Client) Unfinished(ctx context.Context) ([]Status, error) {
	holds, err := c.sweep(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, h := range holds {
		ids = append(ids, h.ID)
	}
	slices.Sort(ids)
	all, err := c.statuses(ctx, slices.Compact(ids))
	return slices.DeleteFunc(all, func(s Status) bool { return s.State.Final() }), err
}

// statuses leaves out the runs that are gone, or that this release cannot read.
func (c *Client) statuses(ctx context.Context, ids []string) ([]Status, error) {
	ids = slices.DeleteFunc(ids, func(id string) bool { return ValidID(id) != nil })
	all := make([]Status, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelWrites)
	for i, id := range ids {
		g.Go(func() error {
			r, err := c.Run(ctx, id)
			if err == nil {
				all[i], err = r.Status(ctx)
			}
			if errors.Is(err, ErrNotFound) || errors.Is(err, ErrDeleted) || Unreadable(err) {
				return nil
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(s Status) bool { return s.Run == "" }), nil
}
