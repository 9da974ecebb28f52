// Package queues gives one goroutine a set of leased command queues that run
// their commands in order, and keeps it from running far ahead of the device.
package queues

import (
	"cmp"
	"context"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The host waits for the device after a window of commands, so that a long loop
// takes constant memory and can be cancelled. The window adapts to last about
// windowTime, beside which the wait costs little.
const (
	// MaxWindow is the most commands that a queue has outstanding.
	MaxWindow  = 1024
	windowTime = 20 * time.Millisecond
)

// A Command says what a command is for, to a profile.
type Command struct {
	Node      *graph.Node      // nil for the executor's own
	Direction opencl.Direction // empty for a kernel
	Bytes     int64
	Jobs      int
}

// Timed is a finished command of a profiling queue.
type Timed struct {
	Command  Command
	Track    int
	Event    *opencl.Event
	Enqueued time.Time
}

// An Observer keeps the account of a request's commands.
type Observer interface {
	// TakeTrack numbers a queue until ReturnTrack.
	TakeTrack() int
	ReturnTrack(track int)
	// Harvest takes over the events of finished commands.
	Harvest([]Timed)
	// Done tells of a command that the host did itself, from start until now.
	Done(what Command, start time.Time)
	// Compiling stops the request's clock until the function that it returns is called.
	Compiling() (ended func())
}

// Config is what the sets of one request have in common.
type Config struct {
	Pool       *streams.Pool
	Properties opencl.QueueProperties
	Observer   Observer
}

// A Set is the queues of one goroutine.
type Set struct {
	ctx     context.Context
	config  Config
	all     []*Queue
	signals []signal // by task
	timed   []Timed

	window, enqueued int
	windowStart      time.Time
}

// A signal is the end of a task that other queues wait for.
type signal struct {
	event *opencl.Event
	queue *Queue
}

// New starts a set with one queue. It stops pacing and compiling when ctx ends.
func New(ctx context.Context, config Config, first streams.Lease) *Set {
	s := &Set{ctx: ctx, config: config, window: threshold.FirstWaitCommands, windowStart: time.Now()}
	s.add(first)
	return s
}

func (s *Set) add(lease streams.Lease) {
	q := &Queue{set: s, lease: lease, queue: lease.Queue(), number: len(s.all), track: s.config.Observer.TakeTrack()}
	s.all = append(s.all, q)
}

// Context ends when the set's work is no longer wanted.
func (s *Set) Context() context.Context { return s.ctx }

// Len counts the queues.
func (s *Set) Len() int { return len(s.all) }

// Main returns the queue that the set always has.
func (s *Set) Main() *Queue { return s.all[0] }

// At folds any number onto the queues that could be had.
func (s *Set) At(number int) *Queue { return s.all[number%len(s.all)] }

// Grow takes free queues until there are want, for a schedule of so many tasks.
func (s *Set) Grow(want, tasks int) {
	for len(s.all) < want {
		lease, err := s.config.Pool.TryAcquire(s.config.Properties)
		if err != nil {
			break
		}
		s.add(lease)
	}
	if len(s.all) > 1 {
		s.signals = make([]signal, tasks)
	}
}

// Shrink gives back all queues but the main one. They must be finished.
func (s *Set) Shrink() { s.keep(1) }

// Close gives back all queues.
func (s *Set) Close() { s.keep(0) }

func (s *Set) keep(count int) {
	for _, sig := range s.signals {
		sig.event.Release()
	}
	for _, q := range s.all[count:] {
		q.lease.Release()
		s.config.Observer.ReturnTrack(q.track)
	}
	s.all = s.all[:count]
	s.signals = nil
}

// Fork makes every queue wait for what q has been given so far.
func (s *Set) Fork(q *Queue) error { return q.before(s.all...) }

// Join makes q wait for what every queue has been given so far.
func (s *Set) Join(q *Queue) error {
	for _, other := range s.all {
		if err := other.before(q); err != nil {
			return err
		}
	}
	return nil
}

// Signal marks the end of a task on q.
func (s *Set) Signal(q *Queue, task int) (err error) {
	if s.signals == nil {
		return nil
	}
	sig := &s.signals[task]
	sig.event.Release()
	sig.queue = q
	sig.event, err = q.mark()
	return err
}

// Wait makes q wait for the ends of tasks.
func (s *Set) Wait(q *Queue, tasks []int) error {
	if s.signals == nil {
		return nil
	}
	for _, task := range tasks {
		sig := s.signals[task]
		if sig.queue == q || sig.event == nil {
			continue
		}
		if err := q.await(sig.event); err != nil {
			return err
		}
	}
	return nil
}

// Pace is called between commands. It waits when a window is full, and fails once the context has ended.
func (s *Set) Pace() error {
	if s.enqueued >= s.window*len(s.all) {
		start := s.windowStart
		if err := s.Finish(); err != nil {
			return err
		}
		if took := time.Since(start); took < windowTime {
			s.window = min(s.window*4, MaxWindow)
		} else if took > 4*windowTime {
			s.window = max(s.window/4, 2)
		}
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return nil
}

// Finish waits until the device has done all that it was given.
func (s *Set) Finish() (err error) {
	for _, q := range s.all {
		if q.busy && len(s.all) > 1 {
			_, _ = q.queue.Done() // sets the work going; Finish gets any error again
		}
	}
	for _, q := range s.all {
		err = cmp.Or(err, q.Finish()) // one fault is every queue's
	}
	if len(s.timed) > 0 {
		s.config.Observer.Harvest(s.timed)
		s.timed = s.timed[:0]
	}
	s.enqueued = 0
	s.windowStart = time.Now()
	return err
}

// FinishAfter is [Queue.FinishAfter] for all queues.
func (s *Set) FinishAfter(err error) error { return cmp.Or(s.Finish(), err) }

// Compile calls build with the request's clock stopped, once the device has done
// what that clock is to count.
func (s *Set) Compile(build func() error) error {
	if err := s.Finish(); err != nil {
		return err
	}
	defer s.config.Observer.Compiling()()
	return build()
}
