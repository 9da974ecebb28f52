package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// State sums up a run in a word.
type State string

// The states of a run. The last three are final.
const (
	Queued    State = "queued" // no worker has begun it
	Running   State = "running"
	Waiting   State = "waiting" // it has begun, and is held up
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether every job has its outcome.
func (s State) Final() bool { return s == Succeeded || s == Failed || s == Cancelled }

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
	// Rate is the jobs that ran in a second: lately, or from first to last once the run has ended.
	// Left is the time that the rest will take at it. Both are 0 while the run does not move.
	Rate    float64       `json:"rate,omitempty"`
	Left    time.Duration `json:"left_ns,omitempty"`
	Waiting string        `json:"waiting,omitempty"` // why the run is not moving
	Reason  string        `json:"reason,omitempty"`  // why it was stopped early
	// Slurm says what has been asked of Slurm for the run's queue, and what went wrong with that.
	Slurm string `json:"slurm,omitempty"`
}

// Status counts the run's outcomes without reading their results. It writes nothing.
func (r *Run) Status(ctx context.Context) (Status, error) {
	state, err := r.stored.State(ctx)
	if err != nil {
		return Status{}, err
	}
	return r.status(ctx, state, r.client.newSurvey(ctx))
}

func (r *Run) status(ctx context.Context, state runstore.State, fleet *survey) (Status, error) {
	root, t := &r.stored.Root, &state.Progress
	s := Status{
		Run: root.ID, Name: root.Graph.Name, Queue: root.Queue, Priority: Priority(root.Priority), ReplayOf: root.ReplayOf,
		Open: !state.Sealed, Jobs: state.Jobs, Done: t.Done, Failed: t.Failed, Cancelled: t.Cancelled,
		Created: r.Created(), Updated: r.Created(),
	}
	if t.Updated.After(s.Created) {
		s.Updated = t.Updated
	}
	begun, err := r.stored.Begun(ctx, state)
	if err != nil {
		return Status{}, err
	}
	if t.Settled() < s.Jobs {
		s.Waiting, s.Slurm = r.waiting(ctx, fleet), fleet.askSlurm(ctx, r.client, root.Queue)
	}
	if s.Waiting != "" && s.Slurm != "" {
		s.Waiting += "; " + s.Slurm
	}
	s.State = stateOf(state, begun, s.Waiting != "")
	cancelled := state.Abort != nil && state.Abort.Code == string(executor.Cancelled)
	if cancelled && s.State != Succeeded {
		s.Reason = state.Abort.Message
	}
	switch {
	case state.Abort != nil && !cancelled: // its jobs failed without running
	case s.State.Final():
		s.Rate = t.MeanRate()
	case s.State == Running:
		now, err := fleet.now()
		if err != nil {
			return Status{}, err
		}
		s.Rate, s.Left = t.RecentRate(s.Jobs, now)
	}
	return s, ctx.Err()
}

func stateOf(s runstore.State, begun, heldUp bool) State {
	switch complete := s.Phase == runstore.Complete; {
	case complete && s.Progress.Cancelled > 0:
		return Cancelled
	case complete && s.Progress.Failed > 0:
		return Failed
	case complete:
		return Succeeded
	case !begun:
		return Queued
	case heldUp:
		return Waiting
	}
	return Running
}

// A survey is what the statuses of one list learn once for all.
type survey struct {
	now func() (time.Time, error) // by the broker's clock

	mu     sync.Mutex
	silent map[string]runstore.Service // by queue; to find it so takes a second
	slurm  map[string]string           // by queue
}

func (c *Client) newSurvey(ctx context.Context) *survey {
	now := sync.OnceValues(func() (time.Time, error) { return c.store.Records.Now(ctx) })
	return &survey{now: now, slurm: map[string]string{}, silent: map[string]runstore.Service{}}
}

func (s *survey) askSlurm(ctx context.Context, c *Client, queue string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, asked := s.slurm[queue]; !asked {
		s.slurm[queue] = c.askSlurm(ctx, queue)
	}
	return s.slurm[queue]
}

// ask asks the devices of a queue's lane about a run.
func (s *survey) ask(ctx context.Context, r *runstore.Run, lane records.Lane) runstore.Service {
	s.mu.Lock()
	service := s.silent[lane.Queue]
	s.mu.Unlock()
	if service.Silent {
		return service
	}
	service = r.Ask(ctx, lane)
	if service.Silent {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.silent[lane.Queue] = service
	}
	return service
}

// waiting says what holds up a run, if anything does.
func (r *Run) waiting(ctx context.Context, fleet *survey) string {
	lane := r.stored.Root.Lane()
	own := r.stored.Ask(ctx, lane)
	lane.Key = lane.Key.Any()
	service := own
	if !own.Served {
		service = fleet.ask(ctx, r.stored, lane)
	}
	switch excuse := cmp.Or(own.Excuse, service.Excuse); {
	case service.Full:
		return "the store is full: `submit delete` frees a run's storage"
	case own.Served:
		return ""
	case !service.Served && cmp.Or(own.File, service.File) != "":
		file, cure := cmp.Or(own.File, service.File), "start a worker with --share"
		if strings.Contains(file, syscall.EACCES.Error()) { // a chmod of the file counts as a change
			cure = "let the workers' user read it and enter its folders, as with `chmod g+rX`, and submit a new run"
		}
		return "it " + runstore.AnswerFile + file + "; " + cure + ", or `submit get` where the file is. If it has changed or gone, cancel the run"
	case !service.Served && excuse != "":
		return fmt.Sprintf("no worker of the queue %q can take its jobs: %s", lane.Queue, excuse)
	case !service.Served:
		return fmt.Sprintf("no worker serves the queue %q", lane.Queue)
	}
	return r.client.overtaken(ctx, lane)
}

// overtaken names a higher priority that has the queue's workers to itself, if one has.
func (c *Client) overtaken(ctx context.Context, lane records.Lane) string {
	for _, priority := range runstore.Priorities[:slices.Index(runstore.Priorities, lane.Priority)] {
		higher := lane
		higher.Priority = priority
		if load, _ := c.store.Records.Load(ctx, higher); load.Held+load.Queued == 0 {
			continue
		}
		if load, _ := c.store.Records.Load(ctx, lane); load.Held == 0 {
			return fmt.Sprintf("runs of priority %s come first", priority)
		}
	}
	return ""
}

// Served reports whether a worker of the run's queue would take its jobs now, or Slurm is asked
// for one. A worker that is draining, frozen or unwell, or has had to pass them on, would not.
func (r *Run) Served(ctx context.Context) bool {
	queue := r.stored.Root.Queue
	return r.stored.Ask(ctx, records.Lane{Queue: queue, Key: records.Any}).Served || r.client.askSlurm(ctx, queue) != ""
}
