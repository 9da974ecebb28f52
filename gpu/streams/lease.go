package streams

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// ErrReleased reports the use of a lease that has ended.
var ErrReleased = errors.New("the lease has been released")

// Lease is the sole use of one queue, until Release. It is a small value: all
// its copies are the same lease, and the zero Lease is one that has ended.
type Lease struct {
	slot   *slot
	number uint64
}

// Acquire leases a queue with the given properties. If none is free it waits, at
// the priority in props, until ctx ends or the acquire timeout passes.
func (p *Pool) Acquire(ctx context.Context, props opencl.QueueProperties) (Lease, error) {
	if ctx.Err() != nil {
		return Lease{}, context.Cause(ctx)
	}
	lease, waiter, err := p.AcquireOrEnqueue(props)
	if waiter != nil {
		return waiter.Wait(ctx)
	}
	return lease, err
}

// TryAcquire leases a queue without waiting, or fails with ErrBusy. Because it
// cannot wait, it grows the pool whatever the hit rate.
func (p *Pool) TryAcquire(props opencl.QueueProperties) (Lease, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.request(props, true)
}

// AcquireOrEnqueue returns a lease if a queue is free, and otherwise a place in
// the wait queue. The caller must Wait on the Waiter or Cancel it.
func (p *Pool) AcquireOrEnqueue(props opencl.QueueProperties) (Lease, *Waiter, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	lease, err := p.request(props, false)
	if errors.Is(err, ErrBusy) {
		return Lease{}, p.enqueue(props), nil
	}
	return lease, nil, err
}

// Queue returns the leased queue, which must not be used after Release.
func (l Lease) Queue() *opencl.Queue {
	if l.slot == nil {
		return nil
	}
	return l.slot.queue.(*opencl.Queue)
}

// Synchronize waits for the work on this queue. If the work failed, the queue is
// replaced at Release.
func (l Lease) Synchronize(ctx context.Context) error {
	if !l.lock() {
		return ErrReleased
	}
	defer l.slot.pool.mu.Unlock()
	return l.slot.pool.finish(ctx, l.slot)
}

// Release gives the queue back without waiting for its work. Releasing again
// does nothing, even when the queue has a new holder.
func (l Lease) Release() {
	if !l.lock() {
		return
	}
	s, p := l.slot, l.slot.pool
	defer p.mu.Unlock()
	s.state = pending
	p.counts.Pending++
	var done bool
	p.unlocked(func() { done, _ = s.queue.Done() }) // finish will see an error again
	if done {
		p.put(s)
	} else if !p.closed {
		p.spawn(func() {
			_ = p.finish(context.Background(), s) // a failure marks s broken
			p.put(s)
		})
	}
}

// lock takes the pool's lock if l has not ended.
func (l Lease) lock() bool {
	s := l.slot
	if s == nil {
		return false
	}
	s.pool.mu.Lock()
	if s.state == leased && s.lease == l.number {
		return true
	}
	s.pool.mu.Unlock()
	return false
}

// The methods below are called with mu held.

// request serves a new request at once, or fails with ErrBusy.
func (p *Pool) request(props opencl.QueueProperties, urgent bool) (Lease, error) {
	if p.closed {
		return Lease{}, ErrClosed
	}
	if rank(props.Priority) < 0 {
		return Lease{}, fmt.Errorf("queue pool: priority %d is not high, normal or low", props.Priority)
	}
	if p.held || len(p.waiters) > 0 {
		p.record(false)
		return Lease{}, ErrBusy
	}
	s := p.takeIdle(props)
	p.record(s != nil)
	if s != nil {
		return s.grant(), nil
	}
	s, err := p.takeNew(props, urgent)
	if err != nil {
		return Lease{}, err
	}
	return s.grant(), nil
}

func (p *Pool) takeIdle(props opencl.QueueProperties) *slot {
	for i, s := range slices.Backward(p.idle) {
		if s.props != props {
			continue
		}
		p.idle = slices.Delete(p.idle, i, i+1)
		// Even an idle queue breaks, at a reset of the accelerator. Asking costs no driver call.
		if done, _ := s.queue.Done(); done {
			return s
		}
		p.replace(s)
		return p.takeIdle(props)
	}
	return nil
}

// takeNew creates a queue where the pool may grow, or in place of an idle one
// that has other properties.
func (p *Pool) takeNew(props opencl.QueueProperties, urgent bool) (*slot, error) {
	size := len(p.slots)
	// Growing beside a queue of another kind spares the two kinds from evicting
	// each other at every request.
	grow := grows(p.cfg, size, p.hitRate, urgent || len(p.idle) > 0)
	if !grow && len(p.idle) == 0 {
		return nil, ErrBusy
	}
	s, err := p.create(props)
	if err != nil {
		// A driver that is out of queues leaves the ones in use to wait for.
		if slices.ContainsFunc(p.slots, func(s *slot) bool { return s.props == props }) {
			return nil, fmt.Errorf("%w: %w", ErrBusy, err)
		}
		return nil, err
	}
	if !grow {
		p.trim(size)
	}
	return s, nil
}

func (s *slot) grant() Lease {
	s.state, s.used = leased, true
	s.lease++
	return Lease{slot: s, number: s.lease}
}

// put takes back a pending queue whose work has ended.
func (p *Pool) put(s *slot) {
	if p.closed {
		return
	}
	p.counts.Pending--
	if s.broken {
		p.replace(s)
	} else {
		s.state = idle
		p.idle = append(p.idle, s)
	}
	p.dispatch()
}

func (p *Pool) replace(s *slot) {
	p.counts.Broken++
	p.destroy(s)
	// If the driver refuses, the next request tries again and gets the error.
	_ = p.fill(len(p.slots) + 1)
}
