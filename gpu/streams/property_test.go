package streams

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// machine keeps its own books on a pool under random use.
type machine struct {
	pool    *Pool
	driver  *fakeDriver
	held    []Lease
	stale   []Lease
	waiters []*Waiter
	work    []func(error) // ends the work of each pending queue
}

func drawProperties(t *rapid.T) opencl.QueueProperties {
	return opencl.QueueProperties{
		Profiling: rapid.Bool().Draw(t, "profiling"),
		Priority:  rapid.SampledFrom(priorities[:]).Draw(t, "priority"),
	}
}

// pick removes a random item, or skips the action if there is none.
func pick[T any](t *rapid.T, items *[]T) T {
	if len(*items) == 0 {
		t.Skip()
	}
	i := rapid.IntRange(0, len(*items)-1).Draw(t, "index")
	item := (*items)[i]
	*items = slices.Delete(*items, i, i+1)
	return item
}

func (m *machine) accept(t *rapid.T, l Lease, props opencl.QueueProperties, err error) {
	if errors.Is(err, ErrBusy) || errors.Is(err, ErrTimeout) {
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	if done, err := fake(l).Done(); !done || err != nil || fake(l).props != props {
		t.Fatalf("asked for %+v, got %+v", props, fake(l))
	}
	if slices.ContainsFunc(m.held, func(other Lease) bool { return fake(other) == fake(l) }) {
		t.Fatal("a queue has two holders")
	}
	m.held = append(m.held, l)
}

func (m *machine) Try(t *rapid.T) {
	props := drawProperties(t)
	l, err := m.pool.TryAcquire(props)
	if err == nil && len(m.waiters) > 0 {
		t.Fatal("TryAcquire passed a waiter")
	}
	m.accept(t, l, props, err)
}

func (m *machine) Enqueue(t *rapid.T) {
	props := drawProperties(t)
	if l, w, err := m.pool.AcquireOrEnqueue(props); w != nil {
		m.waiters = append(m.waiters, w)
	} else {
		m.accept(t, l, props, err)
	}
}

func (m *machine) Release(t *rapid.T) {
	busy, broken := rapid.Bool().Draw(t, "busy"), rapid.Bool().Draw(t, "broken")
	l := pick(t, &m.held)
	if busy {
		m.work = append(m.work, fake(l).start())
	} else if broken {
		fake(l).start()(errDriver)
	}
	l.Release()
	m.stale = append(m.stale, l)
}

func (m *machine) EndWork(t *rapid.T) {
	err := rapid.SampledFrom([]error{nil, errDriver}).Draw(t, "error")
	pick(t, &m.work)(err)
}

func (m *machine) ReleaseAgain(t *rapid.T) { pick(t, &m.stale).Release() }

func (m *machine) Cancel(t *rapid.T) { pick(t, &m.waiters).Cancel() }

func (m *machine) Sleep(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{patience / 2, patience, reviewPeriod}).Draw(t, "time"))
}

func (m *machine) Check(t *rapid.T) {
	synctest.Wait()
	m.waiters = slices.DeleteFunc(m.waiters, func(w *Waiter) bool {
		if ready(w) {
			l, err := w.Wait(context.Background())
			m.accept(t, l, w.props, err)
		}
		return ready(w)
	})
	s, cfg := m.pool.Stats(), m.pool.cfg
	switch {
	case s.Leased != len(m.held) || s.Pending != len(m.work) || s.Waiters != len(m.waiters):
		t.Fatalf("want %d leased, %d pending and %d waiters; got %+v", len(m.held), len(m.work), len(m.waiters), s)
	case s.Size < cfg.floor() || s.Size > cfg.MaxQueues:
		t.Fatalf("the size is out of bounds: %+v", s)
	case s.Size != m.driver.queues() || int64(s.Size) != s.Created-s.Destroyed:
		t.Fatalf("the driver has %d queues: %+v", m.driver.queues(), s)
	case s.Waiters > 0 && (s.Idle > 0 || s.Size < cfg.MaxQueues && time.Since(m.waiters[0].since) >= patience):
		t.Fatalf("a waiter could be served: %+v", s)
	}
}

func TestRandomUseKeepsTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := Config{AcquireTimeout: 2 * reviewPeriod, Autoscale: rapid.Bool().Draw(t, "autoscale")}
		cfg.MaxQueues = rapid.IntRange(1, 5).Draw(t, "max")
		cfg.MinQueues = rapid.IntRange(1, cfg.MaxQueues).Draw(t, "min")
		cfg.InitialQueues = rapid.IntRange(cfg.MinQueues, cfg.MaxQueues).Draw(t, "initial")
		cfg.TargetHitRate = rapid.Float64Range(0, 1).Draw(t, "target")
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &machine{driver: &fakeDriver{limit: -1}}
			var err error
			m.pool, err = newPool("fake", cfg, m.driver.open)
			if err != nil {
				t.Fatal(err)
			}
			defer m.pool.Close()
			t.Repeat(rapid.StateMachineActions(m))
		})
	})
}
