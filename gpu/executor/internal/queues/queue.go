package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// ErrFault means that a command failed on the device, whose context is then unusable.
var ErrFault = errors.New("a kernel faulted on the device")

// A Queue runs commands in order, whatever the properties of its lease.
type Queue struct {
	// Unordered lets the next commands overtake each other, where the lease allows that.
	Unordered bool

	set    *Set
	lease  streams.Lease
	queue  *opencl.Queue
	number int // in the set
	track  int // in the request's spans

	busy     bool // it has commands that may not be done
	unfenced bool // it is out of order, and the next command could overtake the last
	event    *opencl.Event
	then     []func()
}

// Number is the queue's place in its set.
func (q *Queue) Number() int { return q.number }

// Busy reports whether the queue has had commands since it was last finished.
func (q *Queue) Busy() bool { return q.busy }

// Do enqueues one command.
func (q *Queue) Do(what Command, enqueue func(*opencl.Queue, opencl.Sync) error) error {
	if q.unfenced && !q.Unordered {
		if err := q.queue.Barrier(opencl.Sync{}); err != nil {
			return err
		}
	}
	properties := q.set.config.Properties
	var sync opencl.Sync
	var now time.Time
	if properties.Profiling {
		sync.Event = &q.event
		now = time.Now()
	}
	if err := enqueue(q.queue, sync); err != nil {
		return err
	}
	q.busy = true
	q.unfenced = properties.OutOfOrder
	q.set.enqueued++
	if properties.Profiling {
		q.set.timed = append(q.set.timed, Timed{what, q.track, q.event, now})
	}
	return nil
}

// DoOnHost has the host do the work of a command. The queue must not be Busy.
func (q *Queue) DoOnHost(what Command, work func()) {
	if !q.set.config.Properties.Profiling {
		work()
		return
	}
	start := time.Now()
	work()
	q.set.config.Observer.Done(what, start)
}

// Then has f called by the next Finish, once the commands so far are done.
func (q *Queue) Then(f func()) { q.then = append(q.then, f) }

// await holds later commands back until an event is complete.
func (q *Queue) await(event *opencl.Event) error {
	q.busy = true
	// On PoCL a command follows only the last barrier before it, which may be one that waits for less.
	q.unfenced = q.set.config.Properties.OutOfOrder
	return q.queue.Barrier(opencl.Sync{After: []*opencl.Event{event}})
}

// mark returns an event for all that the queue has been given.
func (q *Queue) mark() (*opencl.Event, error) {
	q.busy = true
	if err := q.queue.Marker(opencl.Sync{Event: &q.event}); err != nil {
		return nil, err
	}
	return q.event, nil
}

// before makes others wait for what q has been given so far.
func (q *Queue) before(others ...*Queue) error {
	if !q.busy || len(others) == 1 && others[0] == q {
		return nil
	}
	event, err := q.mark()
	if err != nil {
		return err
	}
	defer event.Release()
	for _, other := range others {
		if other == q {
			continue
		}
		if err := other.await(event); err != nil {
			return err
		}
	}
	return nil
}

// Finish waits for the queue's commands. It cannot be abandoned: until it ends,
// the device may still use their memory.
func (q *Queue) Finish() error {
	then := q.then
	q.then = nil
	if q.busy {
		q.busy, q.unfenced = false, false
		if err := q.queue.Finish(context.Background()); err != nil {
			return fmt.Errorf("%w: %w", ErrFault, err)
		}
	}
	for _, f := range then {
		f()
	}
	return nil
}

// FinishAfter is Finish for commands whose enqueuing has given err, which may be nil.
// It returns that, unless the device has faulted.
func (q *Queue) FinishAfter(err error) error { return cmp.Or(q.Finish(), err) }

// Write copies data to a buffer.
func (q *Queue) Write(what Command, to *opencl.Buffer, at int64, data []byte) error {
	what.Direction, what.Bytes = opencl.ToDevice, int64(len(data))
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error { return q.Write(to, at, data, s) })
}

// Read fills data from a buffer.
func (q *Queue) Read(from *opencl.Buffer, at int64, data []byte) error {
	what := Command{Direction: opencl.FromDevice, Bytes: int64(len(data))}
	return q.Do(what, func(q *opencl.Queue, s opencl.Sync) error { return q.Read(from, at, data, s) })
}
