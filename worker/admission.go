package worker

import (
	"context"
	"sync"
)

// admission decides which batches a device takes on, and which of those run together.
//
// A batch gets a slot when it is taken, and the device takes no more while the
// slots' shares fill it: that is its backpressure. A slot then starts, beside
// others or alone. One that waits to be alone goes before any that come later.
type admission struct {
	mu      sync.Mutex // guards the rest, and the slots' fields
	slots   map[*slot]bool
	changed chan struct{} // closed and replaced at every change
}

type slot struct {
	admission *admission
	share     float64
	running   bool
	alone     bool // it runs alone, or waits to
}

func newAdmission() *admission {
	return &admission{slots: map[*slot]bool{}, changed: make(chan struct{})}
}

func (a *admission) change(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
	close(a.changed)
	a.changed = make(chan struct{})
}

// await calls try, with the lock held, after every change until it returns true.
func (a *admission) await(ctx context.Context, try func() bool) error {
	for ctx.Err() == nil {
		a.mu.Lock()
		done, changed := try(), a.changed
		a.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// awaitRoom returns when the slots take up less than the whole device.
func (a *admission) awaitRoom(ctx context.Context) error {
	return a.await(ctx, func() bool {
		var taken float64
		for s := range a.slots {
			taken += s.share
		}
		return taken < 0.999
	})
}

func (a *admission) enter(share float64) *slot {
	s := &slot{admission: a, share: share}
	a.change(func() { a.slots[s] = true })
	return s
}

// enterIfIdle is enter for a batch that must not go before any other.
func (a *admission) enterIfIdle(share float64) (s *slot, idle bool) {
	s = &slot{admission: a, share: share}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.slots) > 0 {
		return nil, false
	}
	a.slots[s] = true
	return s, true
}

// fill gives the slot the whole device.
func (s *slot) fill() { s.admission.change(func() { s.share = 1 }) }

// start waits until the slot may run. To run alone also fills the device.
func (s *slot) start(ctx context.Context, alone bool) error {
	s.admission.change(func() { s.running, s.alone = false, alone })
	if alone {
		s.fill()
	}
	err := s.admission.await(ctx, func() bool {
		for other := range s.admission.slots {
			if other != s && (alone && other.running || !alone && other.alone) {
				return false
			}
		}
		s.running = true
		return true
	})
	if err != nil {
		s.stop()
	}
	return err
}

func (s *slot) stop() { s.admission.change(func() { s.running, s.alone = false, false }) }

// leave may be called twice.
func (s *slot) leave() { s.admission.change(func() { delete(s.admission.slots, s) }) }
