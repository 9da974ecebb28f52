package streams

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// handOver releases the pool's only lease, and returns the next one and who got it.
func handOver(t *testing.T, l Lease, waiters []*Waiter) (Lease, int) {
	t.Helper()
	l.Release()
	i := slices.IndexFunc(waiters, func(w *Waiter) bool { return w != nil && ready(w) })
	l, err := waiters[i].Wait(t.Context())
	wantErr(t, err, nil)
	waiters[i] = nil
	return l, i
}

func TestWaitersGoByPriorityThenArrival(t *testing.T) {
	p, _ := fakePool(t, fixed(1))
	l := take(t, p)
	var waiters []*Waiter
	for range 2 {
		for _, priority := range slices.Backward(priorities[:]) {
			waiters = append(waiters, join(t, p, priority))
		}
	}
	order := make([]int, len(waiters))
	for i := range order {
		l, order[i] = handOver(t, l, waiters)
	}
	if want := []int{2, 5, 1, 4, 0, 3}; !slices.Equal(order, want) {
		t.Errorf("served %v, want %v", order, want)
	}
}

func TestNobodyStarves(t *testing.T) {
	p, _ := fakePool(t, fixed(1))
	l := take(t, p)
	waiters := []*Waiter{join(t, p, opencl.PriorityLow), join(t, p, opencl.PriorityNormal), join(t, p, opencl.PriorityLow)}
	var turns []int
	for turn := 1; turn <= 30; turn++ {
		waiters = append(waiters, join(t, p, opencl.PriorityHigh))
		var served int
		l, served = handOver(t, l, waiters)
		if served < 3 {
			turns = append(turns, turn)
		}
	}
	if want := []int{8, 16, 24}; !slices.Equal(turns, want) {
		t.Errorf("the lower priorities had the turns %v, want %v", turns, want)
	}
}

func TestCancelLosesNoQueue(t *testing.T) {
	bubble(t, fixed(1), func(t *testing.T, p *Pool, _ *fakeDriver) {
		l := take(t, p)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := p.Acquire(ctx, p.Properties())
		wantErr(t, err, context.DeadlineExceeded)

		early, late, last := join(t, p, opencl.PriorityNormal), join(t, p, opencl.PriorityNormal), join(t, p, opencl.PriorityNormal)
		early.Cancel()
		l.Release()
		late.Cancel() // it had been given the lease
		for _, w := range []*Waiter{early, late} {
			_, err = w.Wait(t.Context())
			wantErr(t, err, context.Canceled)
		}

		l, err = last.Wait(t.Context())
		wantErr(t, err, nil)
		last.Cancel()
		wantStates(t, p, 0, 1, 0)

		l.Release()
		_, err = p.Acquire(ctx, p.Properties())
		wantErr(t, err, context.DeadlineExceeded)
		wantStates(t, p, 1, 0, 0)
	})
}
