package streams

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/clfleet/clfleet/gpu/opencl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// devicePool returns a pool on a real device, which must keep no queue after Close.
func devicePool(tb testing.TB, cfg Config) (*Pool, *opencl.Accelerator) {
	tb.Helper()
	acc, err := opencl.OpenBest(opencl.Options{})
	wantErr(tb, err, nil)
	p, err := New(acc, cfg)
	wantErr(tb, err, nil)
	tb.Cleanup(func() {
		wantErr(tb, p.Synchronize(context.Background()), nil)
		wantErr(tb, p.Close(), nil)
		if left := acc.Handles().Queues; left != 0 {
			tb.Errorf("%d queues are left", left)
		}
		wantErr(tb, acc.Close(), nil)
	})
	return p, acc
}

// roundTrip sends a byte through the device on a leased queue.
func roundTrip(ctx context.Context, acc *opencl.Accelerator, l Lease, value byte) error {
	got := make([]byte, 64)
	buffer, err := acc.NewBuffer(int64(len(got)), opencl.MemOptions{})
	if err != nil {
		return err
	}
	defer buffer.Release()
	q := l.Queue()
	err = errors.Join(
		q.Fill(buffer, []byte{value}, 0, buffer.Size(), opencl.Sync{}),
		q.Barrier(opencl.Sync{}),
		q.Read(buffer, 0, got, opencl.Sync{}),
		l.Synchronize(ctx),
	)
	if err == nil && bytes.Count(got, []byte{value}) != len(got) {
		return errors.New("read back the wrong bytes")
	}
	return err
}

func TestQueueIsPendingUntilItsWorkIsDone(t *testing.T) {
	p, acc := devicePool(t, fixed(1))
	gate, err := acc.NewUserEvent()
	wantErr(t, err, nil)
	defer gate.Release()

	l := take(t, p)
	wantErr(t, l.Queue().Barrier(opencl.Sync{After: []*opencl.Event{gate.Event}}), nil)
	l.Release()
	wantStates(t, p, 0, 0, 1)
	w := join(t, p, opencl.PriorityNormal)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantErr(t, p.Synchronize(ctx), context.DeadlineExceeded)
	if ready(w) {
		t.Fatal("a queue with work on it was leased")
	}

	wantErr(t, gate.Complete(), nil)
	next, err := w.Wait(t.Context())
	wantErr(t, err, nil)
	if done, err := next.Queue().Done(); !done || next.Queue() != l.Queue() {
		t.Errorf("want the same queue, finished; got done = %v, %v", done, err)
	}
}

func TestLeaseHasThePropertiesAskedFor(t *testing.T) {
	p, _ := devicePool(t, fixed(2))
	for _, props := range []opencl.QueueProperties{{}, {Profiling: true}, {OutOfOrder: true}, {Profiling: true, Priority: opencl.PriorityHigh}, {}} {
		l, err := p.Acquire(t.Context(), props)
		wantErr(t, err, nil)
		var event *opencl.Event
		wantErr(t, l.Queue().Marker(opencl.Sync{Event: &event}), nil)
		wantErr(t, l.Synchronize(t.Context()), nil)
		if _, err := event.Times(); (err == nil) != props.Profiling || l.Queue().Properties() != props {
			t.Errorf("asked for %+v, got %+v; asking for times gave %v", props, l.Queue().Properties(), err)
		}
		event.Release()
		l.Release()
	}
}

func TestPoolOutlivesAHardReset(t *testing.T) {
	p, acc := devicePool(t, Config{})
	reset := func() error {
		_, err := acc.Reset(t.Context(), opencl.ResetHard)
		return err
	}
	use := func(broken int64) {
		t.Helper()
		l := take(t, p)
		defer l.Release()
		wantErr(t, roundTrip(t.Context(), acc, l, 7), nil)
		if s := p.Stats(); s.Broken != broken || s.Device != acc.Name() {
			t.Errorf("want %d broken queues, got %+v", broken, s)
		}
	}
	wantErr(t, p.Recreate(t.Context(), reset), nil)
	use(0)
	wantErr(t, reset(), nil) // behind the pool's back
	use(1)
}

func TestStress(t *testing.T) {
	cfg := Default()
	cfg.MaxQueues, cfg.AcquireTimeout = 6, 0
	p, acc := devicePool(t, cfg)
	var holders sync.Map
	use := func(random *rand.Rand) error {
		props := opencl.QueueProperties{OutOfOrder: random.IntN(8) == 0, Priority: priorities[random.IntN(3)]}
		ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{50 * time.Microsecond, time.Hour}[random.IntN(2)])
		defer cancel()
		l, err := p.Acquire(ctx, props)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		defer l.Release()
		_, shared := holders.LoadOrStore(l.Queue(), true)
		defer holders.Delete(l.Queue())
		if done, err := l.Queue().Done(); shared || !done {
			return errors.Join(errors.New("leased a queue that is in use"), err)
		}
		// The marker leaves the queue pending now and then.
		return errors.Join(roundTrip(t.Context(), acc, l, byte(random.Uint32())), l.Queue().Marker(opencl.Sync{}))
	}

	var wg sync.WaitGroup
	for client := range uint64(16) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(2, client))
			for range 200 {
				var err error
				switch random.IntN(100) {
				case 0:
					err = p.Recreate(t.Context(), nil)
				case 1, 2:
					err = p.Synchronize(t.Context())
				default:
					err = use(random)
				}
				if s := p.Stats(); err != nil || s.Size > cfg.MaxQueues {
					t.Errorf("%v; %+v", err, s)
					return
				}
			}
		})
	}
	wg.Wait()
	wantErr(t, p.Synchronize(t.Context()), nil)
	if s := p.Stats(); s.Idle != s.Size || s.Waiters != 0 {
		t.Errorf("a queue or a waiter was lost: %+v", s)
	}
}

func BenchmarkLease(b *testing.B) {
	p, _ := devicePool(b, Default())
	ctx, props := b.Context(), p.Properties()
	b.ReportAllocs()
	for b.Loop() {
		l, err := p.Acquire(ctx, props)
		if err != nil {
			b.Fatal(err)
		}
		l.Release()
	}
}

func BenchmarkStats(b *testing.B) {
	p, _ := devicePool(b, Default())
	b.ReportAllocs()
	for b.Loop() {
		p.Stats()
	}
}
