package opencl

import (
	"context"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Priority is a hint to drivers that have cl_khr_priority_hints.
type Priority int8

// The priorities.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

func (p Priority) String() string {
	switch {
	case p < PriorityNormal:
		return "low"
	case p > PriorityNormal:
		return "high"
	}
	return "normal"
}

// QueueProperties are fixed when a queue is made.
type QueueProperties struct {
	// OutOfOrder allows commands to run in any order that their events permit.
	// A device without such queues runs them in order, which is one of those.
	OutOfOrder bool
	// Profiling makes Event.Times work.
	Profiling bool
	Priority  Priority
}

// Sync ties a command to others. With the zero value the command follows the
// queue's order alone, and enqueuing it allocates nothing.
type Sync struct {
	// After lists events that must complete first. Nil entries are skipped.
	After []*Event
	// Event, if not nil, receives the command's event, which the caller releases.
	Event **Event
}

// Queue is a command queue. Its commands return once they are enqueued; wait
// with Finish or an event. The queue keeps the host memory of a transfer alive,
// and the caller leaves it alone until the transfer is complete. A fill or copy of
// over 1 GiB reaches the driver in parts, and still has one event.
type Queue struct {
	acc        *Accelerator
	object     object
	properties QueueProperties

	// Commands are numbered from 1. All up to finished are known to be complete.
	enqueued, finished, flushed atomic.Uint64
	broken                      atomic.Pointer[error]

	// The rest is guarded by object.mu. The driver reads and writes these
	// fields, which as parts of a Queue are on the heap and cannot move.
	waits   []uintptr
	sizes   [3][3]uintptr
	pattern [maxPattern]byte
	event   uintptr
	tail    uintptr // a marker, numbered tailAt, that shows progress; or 0
	tailAt  uint64
	held    []heldMemory
}

// heldMemory is host memory that a command may still use.
type heldMemory struct {
	command uint64
	data    *byte
}

// NewQueue makes a command queue.
func (a *Accelerator) NewQueue(p QueueProperties) (*Queue, error) {
	handle, err := a.createQueue(p)
	if err != nil {
		return nil, err
	}
	q := &Queue{acc: a, properties: p}
	a.adopt(&q.object, kindQueue, handle, q)
	return q, nil
}

// createQueue keeps to the call of OpenCL 1.2 unless there is a priority to give.
func (a *Accelerator) createQueue(p QueueProperties) (uintptr, error) {
	list := p.list(&a.device.Info)
	if hasPriority := list[2] != 0; hasPriority {
		return a.create(cl.CreateCommandQueueWithProperties, a.device.id, uintptr(unsafe.Pointer(&list)))
	}
	return a.create(cl.CreateCommandQueue, a.device.id, list[1])
}

// list returns the zero-terminated cl_queue_properties that the device can honour.
func (p QueueProperties) list(device *Info) [5]uintptr {
	list := [5]uintptr{cl.QueueProperties}
	if p.OutOfOrder && device.OutOfOrder {
		list[1] |= cl.QueueOutOfOrder
	}
	if p.Profiling {
		list[1] |= cl.QueueProfiling
	}
	if p.Priority != PriorityNormal && device.Has("cl_khr_priority_hints") {
		list[2], list[3] = cl.QueuePriority, cl.QueuePriorityLow
		if p.Priority > PriorityNormal {
			list[3] = cl.QueuePriorityHigh
		}
	}
	return list
}

// Properties returns what the queue was made with.
func (q *Queue) Properties() QueueProperties { return q.properties }

// Marker enqueues a command that completes after s.After or, if that is empty,
// after everything before it.
func (q *Queue) Marker(s Sync) error {
	c := q.begin(s)
	c.call(cl.EnqueueMarkerWithWaitList)
	return c.end()
}

// Barrier is a Marker that also holds back every later command.
func (q *Queue) Barrier(s Sync) error {
	c := q.begin(s)
	c.call(cl.EnqueueBarrierWithWaitList)
	return c.end()
}

// Flush sends the enqueued commands to the device. Waiting does so too.
func (q *Queue) Flush() error { return q.object.with(q.flush) }

func (q *Queue) flush(handle uintptr) error {
	q.flushed.Store(q.enqueued.Load())
	return q.acc.commandFailed(cl.Flush.CallWithHeap(handle))
}

// Done reports, without waiting, whether all work enqueued so far is complete.
// On an idle queue it makes no driver call. An error means that the queue is
// broken or released, and stays.
func (q *Queue) Done() (bool, error) { return q.reached(q.enqueued.Load()) }

// Finish waits for all work enqueued so far. When ctx ends it returns the
// cause, and the work goes on.
func (q *Queue) Finish(ctx context.Context) error {
	last := q.enqueued.Load()
	return q.acc.wait(ctx, func() (bool, error) { return q.reached(last) }, func() uintptr {
		q.object.mu.Lock()
		defer q.object.mu.Unlock()
		if q.finished.Load() >= last {
			return 0 // the tail may be another waiter's, behind later work
		}
		return retainEvent(q.tail)
	})
}

// reached reports whether all commands up to a number are complete.
func (q *Queue) reached(number uint64) (bool, error) {
	if err := q.broken.Load(); err != nil {
		return false, *err
	}
	if q.finished.Load() >= number {
		return true, nil
	}
	q.object.mu.Lock()
	defer q.object.mu.Unlock()
	for q.finished.Load() < number {
		done, err := q.pollTail()
		if err != nil {
			q.breakWith(err)
			return false, err
		}
		if !done {
			return false, nil
		}
	}
	return true, nil
}

func (q *Queue) breakWith(err error) { q.broken.CompareAndSwap(nil, &err) }

func (q *Queue) pollTail() (bool, error) {
	if q.object.handle == 0 {
		return false, kindQueue.released()
	}
	if q.tail == 0 {
		if err := cl.EnqueueMarkerWithWaitList.CallWithHeap(q.object.handle, 0, 0, cl.Addr(&q.event)); err != nil {
			return false, q.acc.commandFailed(err)
		}
		q.tail, q.tailAt = q.event, q.enqueued.Load()
		if err := q.flush(q.object.handle); err != nil {
			return false, err
		}
	}
	done, err := q.acc.eventDone(q.tail)
	if done {
		q.dropTail()
		q.completed(0, q.tailAt)
	}
	return done, err
}

func (q *Queue) dropTail() {
	releaseEvent(q.tail)
	q.tail = 0
}

// holdUntil keeps host memory alive until a command is complete.
func (q *Queue) holdUntil(command uint64, host []byte) {
	q.object.mu.Lock()
	defer q.object.mu.Unlock()
	if q.finished.Load() < command {
		q.held = append(q.held, heldMemory{command: q.enqueued.Load(), data: &host[0]})
	}
}

// completed notes that the commands numbered first to last are complete.
func (q *Queue) completed(first, last uint64) {
	if finished := q.finished.Load(); first <= finished+1 && last > finished {
		q.finished.Store(last)
	}
	q.held = slices.DeleteFunc(q.held, func(h heldMemory) bool { return first <= h.command && h.command <= last })
}

// Release frees the queue. Its work runs on, and Release does not wait for it:
// the accelerator keeps the queue, and the host memory in use, until it is done.
func (q *Queue) Release() {
	if done, err := q.Done(); done || err != nil {
		q.destroy()
		return
	}
	q.acc.background.Go(func() {
		_ = q.Finish(context.Background()) // nobody is left to tell; Health counts it
		q.destroy()
	})
}

func (q *Queue) destroy() {
	q.breakWith(kindQueue.released())
	q.object.free()
	q.object.mu.Lock()
	defer q.object.mu.Unlock()
	q.dropTail()
}
