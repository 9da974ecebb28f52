package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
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

// Status counts the run's outcomes without reading their results. It writes nothing.
func (r *Run) Status(ctx context.Context) (Status, error) {
	state, err := r.stored.State(ctx)
	if err != nil {
		return Status{}, err
	}
	root, t := &r.stored.Root, &state.Tally
	s := Status{
		Run: root.ID, Name: root.Graph.Name, Queue: root.Queue, Priority: Priority(root.Priority), ReplayOf: root.ReplayOf,
		State: stateOf(state), Open: !state.Sealed, Jobs: state.Jobs, Done: t.Done, Failed: t.Failed, Cancelled: t.Cancelled,
		Created: r.Created(), Updated: r.Created(),
	}
	if t.Updated.After(s.Created) {
		s.Updated = t.Updated
	}
	s.Rate, s.Left = t.Pace(s.Jobs)
	if s.State != Succeeded && state.Halt != nil && state.Halt.Code == string(executor.Cancelled) {
		s.Reason = state.Halt.Message
	}
	if t.Settled() < s.Jobs {
		s.Waiting = r.waiting(ctx)
	}
	return s, ctx.Err()
}

func stateOf(s runstore.State) State {
	switch {
	case s.Phase != runstore.Complete && s.Tally.Started.IsZero():
		return Queued
	case s.Phase != runstore.Complete:
		return Running
	case s.Tally.Cancelled > 0:
		return Cancelled
	case s.Tally.Failed > 0:
		return Failed
	}
	return Succeeded
}

// waiting says what holds up a run, if anything does.
func (r *Run) waiting(ctx context.Context) string {
	lane := r.stored.Root.Lane()
	own := r.stored.Ask(ctx, lane)
	lane.Key = lane.Key.Any()
	service := own
	if !own.Served {
		service = r.stored.Ask(ctx, lane)
	}
	switch excuse := cmp.Or(own.Excuse, service.Excuse); {
	case service.Full:
		return "the store is full: `submit delete` frees a run's storage"
	case own.Served:
		return ""
	case !service.Served && cmp.Or(own.File, service.File) != "":
		return "it " + runstore.AnswerFile + cmp.Or(own.File, service.File) + "; start a worker with --share, or `submit get` where the file is"
	case !service.Served && excuse != "":
		return fmt.Sprintf("no worker of the queue %q can take its jobs: %s", lane.Queue, excuse)
	case !service.Served:
		return fmt.Sprintf("no worker serves the queue %q", lane.Queue)
	}
	for _, higher := range runstore.Priorities[:slices.Index(runstore.Priorities, lane.Priority)] {
		lane.Priority = higher
		if load, _ := r.client.store.Records.Load(ctx, lane); load.Held+load.Queued > 0 {
			return fmt.Sprintf("runs of priority %s come first", higher)
		}
	}
	return ""
}

// Served reports whether a worker of the run's queue would take its jobs now.
// One that is draining, frozen or unwell, or has had to pass them on, would not.
func (r *Run) Served(ctx context.Context) bool {
	return r.stored.Ask(ctx, records.Lane{Queue: r.stored.Root.Queue, Key: records.Any}).Served
}

// RunFilter chooses among the stored runs. Its zero value chooses all.
type RunFilter struct {
	Limit int
	Since time.Time
}

// Runs returns the status of stored runs, newest first.
func (c *Client) Runs(ctx context.Context, filter RunFilter) ([]Status, error) {
	ids, err := c.store.Newest(ctx, filter.Limit, filter.Since)
	if err != nil {
		return nil, err
	}
	return c.statuses(ctx, ids)
}

// Unfinished returns the status of the runs that still have jobs to run, or may get some.
func (c *Client) Unfinished(ctx context.Context) ([]Status, error) {
	ids, err := c.store.Held(ctx)
	if err != nil {
		return nil, err
	}
	all, err := c.statuses(ctx, ids)
	return slices.DeleteFunc(all, func(s Status) bool { return s.State.Final() }), err
}

// statuses leaves out the runs that are gone, or that this release cannot read.
func (c *Client) statuses(ctx context.Context, ids []string) ([]Status, error) {
	all := make([]Status, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for i, id := range ids {
		g.Go(func() error {
			r, err := c.Run(ctx, id)
			if err == nil {
				all[i], err = r.Status(ctx)
			}
			if runstore.Gone(err) {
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
