package opencl

import (
	"errors"
	"iter"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// command is what one method of a Queue enqueues, from Queue.begin to command.end.
// It holds the queue's lock, and remembers its first error, so that its arguments
// can be gathered without checks in between.
//
// The driver gets a large transfer in parts, each of which waits for the one
// before. So the last one's event stands for all, in an out-of-order queue too.
type command struct {
	queue  *Queue
	number uint64
	sync   Sync
	host   *byte
	err    error

	inParts bool
	calls   int // that the driver has accepted
	// The events of the latest call and, if there were several, of the first; or 0.
	firstEvent, lastEvent uintptr
}

func (q *Queue) begin(s Sync) command {
	var err error
	// An event may only be waited for once its own queue is flushed. This comes
	// before the lock, so that no goroutine ever holds two queues.
	for _, e := range s.After {
		if e != nil && e.queue != q {
			err = errors.Join(err, e.flush())
		}
	}
	q.object.mu.Lock()
	c := command{queue: q, number: q.enqueued.Load() + 1, sync: s, err: err}
	if q.object.handle == 0 {
		c.fail(kindQueue.released())
	}
	q.waits = q.waits[:0]
	for _, e := range s.After {
		if e != nil {
			handle, err := e.object.get()
			c.fail(err)
			q.waits = append(q.waits, handle)
		}
	}
	return c
}

func (c *command) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// hold returns the address of host memory and keeps it alive for the command.
func (c *command) hold(data []byte) uintptr {
	c.host = unsafe.SliceData(data)
	return cl.Addr(c.host)
}

// triple returns the address of a size_t[3], using scratch slot i.
func (c *command) triple(i int, v [3]int) uintptr {
	c.queue.sizes[i] = [3]uintptr{uintptr(v[0]), uintptr(v[1]), uintptr(v[2])}
	return cl.Addr(&c.queue.sizes[i])
}

// parts cuts count items, which lie stride bytes apart, into parts that span at most
// partSize, or have one item. It yields each part's start and length until the command fails.
func (c *command) parts(count, stride int64) iter.Seq2[int64, int64] {
	return func(yield func(start, length int64) bool) {
		most := max(c.queue.acc.partSize/max(stride, 1), 1)
		c.inParts = c.inParts || count > most
		for start := int64(0); start < count && c.err == nil; start += most {
			if !yield(start, min(most, count-start)) {
				return
			}
		}
	}
}

// call calls f with the queue, args, the wait list and the event, unless the command has failed.
func (c *command) call(f *cl.Func, args ...uintptr) {
	if c.err == nil {
		var all [16]uintptr
		c.called(f.CallWithHeap(c.arguments(all[:0], args)...))
	}
}

func (c *command) needsEvent() bool { return c.sync.Event != nil || c.inParts }

func (c *command) arguments(all, args []uintptr) []uintptr {
	var waits, event uintptr
	if len(c.queue.waits) > 0 {
		waits = cl.Addr(&c.queue.waits[0])
	}
	if c.needsEvent() {
		event = cl.Addr(&c.queue.event)
	}
	all = append(all, c.queue.object.handle)
	all = append(all, args...)
	return append(all, uintptr(len(c.queue.waits)), waits, event)
}

// called takes note of the driver's answer to a call.
func (c *command) called(err error) {
	if err != nil {
		c.err = c.queue.acc.failed(err)
		return
	}
	c.calls++
	if !c.needsEvent() {
		return
	}
	if c.firstEvent == 0 {
		c.firstEvent = c.lastEvent
	} else {
		releaseEvent(c.lastEvent)
	}
	c.lastEvent = c.queue.event
	c.queue.waits = append(c.queue.waits[:0], c.lastEvent)
}

// end gives the caller the command's event, and unlocks the queue. OpenCL refuses
// a transfer or a launch of nothing, so a command that made no call becomes a marker.
func (c *command) end() error {
	defer c.queue.object.mu.Unlock()
	if c.calls == 0 {
		c.call(cl.EnqueueMarkerWithWaitList)
	}
	// The parts before one that failed still run.
	if c.calls > 0 {
		c.queue.enqueued.Store(c.number)
		if c.host != nil {
			c.queue.held = append(c.queue.held, heldMemory{command: c.number, data: c.host})
		}
	}
	if c.err != nil || c.sync.Event == nil {
		releaseEvent(c.firstEvent)
		releaseEvent(c.lastEvent)
		return c.err
	}
	e := &Event{acc: c.queue.acc, queue: c.queue, command: c.number, firstPart: c.firstEvent}
	c.queue.acc.adopt(&e.object, kindEvent, c.lastEvent, e)
	*c.sync.Event = e
	return nil
}
