package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// Waiter is a place in the wait queue.
type Waiter struct {
	pool  *Pool
	props opencl.QueueProperties
	since time.Time
	ready chan struct{}

	// The pool's mu guards the rest.
	over    bool
	timeout *time.Timer
	lease   Lease
	err     error
	taken   bool // Wait has returned the lease, so it is no longer Cancel's to release
}

// Ready is closed when Wait will not block.
func (w *Waiter) Ready() <-chan struct{} { return w.ready }

// Wait returns the lease, ErrTimeout, ErrClosed or the driver's error. When ctx
// ends first, it cancels the waiter.
func (w *Waiter) Wait(ctx context.Context) (Lease, error) {
	select {
	case <-w.ready:
	case <-ctx.Done():
	}
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.fail(context.Cause(ctx))
	w.taken = true
	return w.lease, w.err
}

// Cancel gives up the place, or the lease that came to it, and makes Wait return
// context.Canceled. After Wait has returned it does nothing, so it can be deferred.
func (w *Waiter) Cancel() {
	var unwanted Lease
	w.pool.mu.Lock()
	w.fail(context.Canceled)
	if w.err == nil && !w.taken {
		unwanted = w.lease
		w.lease, w.err = Lease{}, context.Canceled
	}
	w.pool.mu.Unlock()
	unwanted.Release()
}

// The pool's mu is held in all that follows.

// fail ends the wait with err, unless it is over.
func (w *Waiter) fail(err error) {
	if !w.over {
		w.pool.resolve(w, Lease{}, err)
		w.pool.dispatch() // the next one may want a kind of queue that is idle
	}
}

func (p *Pool) enqueue(props opencl.QueueProperties) *Waiter {
	w := &Waiter{pool: p, props: props, since: time.Now(), ready: make(chan struct{})}
	if len(p.waiters) == 0 {
		p.overtakes = 0
	}
	p.waiters = append(p.waiters, w)
	if limit := p.cfg.AcquireTimeout; limit > 0 {
		w.timeout = p.after(limit, func() {
			if !w.over {
				p.counts.Timeouts++
				w.fail(fmt.Errorf("%w after %v: %s has %d queues and none is free", ErrTimeout, limit, p.counts.Device, len(p.slots)))
			}
		})
	}
	p.dispatch()
	return w
}

// dispatch serves waiters for as long as there are queues for them. It follows
// every change that may have made one available.
func (p *Pool) dispatch() {
	p.notify()
	for !p.held && len(p.waiters) > 0 {
		w := p.nextWaiter()
		patienceLeft := patience - time.Since(p.waiters[0].since)
		var err error
		s := p.takeIdle(w.props)
		if s == nil {
			s, err = p.takeNew(w.props, patienceLeft <= 0)
		}
		switch {
		case err == nil:
			p.overtakes++
			if w == p.waiters[0] {
				p.overtakes = 0
			}
			p.resolve(w, s.grant(), nil)
		case errors.Is(err, ErrBusy):
			p.schedulePatience(patienceLeft)
			return
		default:
			p.resolve(w, Lease{}, err)
		}
	}
}

// resolve takes w out of the wait queue and wakes it.
func (p *Pool) resolve(w *Waiter, lease Lease, err error) {
	p.waiters = slices.DeleteFunc(p.waiters, func(other *Waiter) bool { return other == w })
	w.over = true
	if w.timeout != nil {
		w.timeout.Stop()
	}
	waited := time.Since(w.since)
	p.counts.Waits++
	p.counts.TotalWait += waited
	p.counts.MaxWait = max(p.counts.MaxWait, waited)
	w.lease, w.err = lease, err
	close(w.ready)
}

// maxOvertakes is how many waiters in a row may pass the oldest one. So the nth
// oldest waiter is served within n*(maxOvertakes+1) leases, whoever arrives later.
const maxOvertakes = 7

var priorities = [...]opencl.Priority{opencl.PriorityHigh, opencl.PriorityNormal, opencl.PriorityLow}

// rank is 0 for the highest priority, and -1 for an unknown one.
func rank(priority opencl.Priority) int { return slices.Index(priorities[:], priority) }

// nextWaiter goes by priority and then arrival, with a turn for the oldest now and then.
func (p *Pool) nextWaiter() *Waiter {
	if p.overtakes >= maxOvertakes {
		return p.waiters[0]
	}
	return slices.MaxFunc(p.waiters, func(a, b *Waiter) int { return cmp.Compare(a.props.Priority, b.props.Priority) })
}
