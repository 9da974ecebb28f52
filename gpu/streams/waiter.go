package streams

import (
	"container/list"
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
	arrival uint64
	place   *list.Element // nil once the wait is over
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
	if w.place != nil {
		w.pool.resolve(w, Lease{}, err)
		w.pool.dispatch() // the next one may want a kind of queue that is idle
	}
}

func (p *Pool) enqueue(props opencl.QueueProperties) *Waiter {
	w := &Waiter{pool: p, props: props, since: time.Now(), ready: make(chan struct{})}
	p.waiters.push(w)
	if limit := p.cfg.AcquireTimeout; limit > 0 {
		w.timeout = p.after(limit, func() {
			if w.place != nil {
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
	for !p.held && p.waiters.len() > 0 {
		w := p.waiters.next()
		patienceLeft := patience - time.Since(p.waiters.oldest().since)
		var err error
		s := p.takeIdle(w.props)
		if s == nil {
			s, err = p.takeNew(w.props, patienceLeft <= 0)
		}
		switch {
		case err == nil:
			p.waiters.serve(w)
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
	p.waiters.remove(w)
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

// waitQueue orders waiters by priority and then arrival, with a turn for the
// oldest now and then.
type waitQueue struct {
	byRank    [len(priorities)]list.List
	size      int
	arrivals  uint64
	overtakes int
}

func (q *waitQueue) len() int { return q.size }

func (q *waitQueue) push(w *Waiter) {
	if q.size == 0 {
		q.overtakes = 0
	}
	q.size++
	q.arrivals++
	w.arrival = q.arrivals
	w.place = q.byRank[rank(w.props.Priority)].PushBack(w)
}

func (q *waitQueue) remove(w *Waiter) {
	q.size--
	q.byRank[rank(w.props.Priority)].Remove(w.place)
	w.place = nil
}

// next returns the waiter whose turn it is, or nil.
func (q *waitQueue) next() *Waiter {
	if q.overtakes >= maxOvertakes {
		return q.oldest()
	}
	for i := range q.byRank {
		if first := q.byRank[i].Front(); first != nil {
			return first.Value.(*Waiter)
		}
	}
	return nil
}

// serve notes that w, which is still queued, has had its turn.
func (q *waitQueue) serve(w *Waiter) {
	q.overtakes++
	if w == q.oldest() {
		q.overtakes = 0
	}
}

func (q *waitQueue) oldest() *Waiter {
	var oldest *Waiter
	for i := range q.byRank {
		first := q.byRank[i].Front()
		if first == nil {
			continue
		}
		if w := first.Value.(*Waiter); oldest == nil || w.arrival < oldest.arrival {
			oldest = w
		}
	}
	return oldest
}
