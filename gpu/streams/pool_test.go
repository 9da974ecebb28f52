package streams

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// bubble runs test on a fake clock, with a fake driver.
func bubble(t *testing.T, cfg Config, test func(*testing.T, *Pool, *fakeDriver)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p, d := fakePool(t, cfg)
		test(t, p, d)
	})
}

func TestSecondReleaseSparesTheNextHolder(t *testing.T) {
	p, _ := fakePool(t, fixed(1))
	first := take(t, p)
	first.Release()
	first.Release()
	wantStates(t, p, 1, 0, 0)

	take(t, p)
	first.Release()
	Lease{}.Release()
	wantStates(t, p, 0, 1, 0)
	wantErr(t, first.Synchronize(t.Context()), ErrReleased)
}

func TestBrokenQueueIsReplaced(t *testing.T) {
	for name, breakIt := range map[string]func(Lease){
		"failed on lease": func(l Lease) { fake(l).start()(errDriver); l.Release() },
		"failed pending":  func(l Lease) { end := fake(l).start(); l.Release(); end(errDriver) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, fixed(1), func(t *testing.T, p *Pool, d *fakeDriver) {
				old := take(t, p)
				w := join(t, p, opencl.PriorityNormal)
				breakIt(old)
				l, err := w.Wait(t.Context())
				wantErr(t, err, nil)
				synctest.Wait()
				if s := p.Stats(); fake(l) == fake(old) || d.queues() != 1 || s.Broken != 1 || s.Created != 2 {
					t.Errorf("the queue was not replaced: %+v", s)
				}
			})
		})
	}
}

func TestDriverRefusesQueues(t *testing.T) {
	if _, err := newPool("fake", fixed(2), (&fakeDriver{limit: 1}).open); err == nil {
		t.Error("a pool started with too few queues")
	}
	bubble(t, Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 4, Autoscale: true}, func(t *testing.T, p *Pool, d *fakeDriver) {
		d.setLimit(0)
		l := take(t, p)
		w := join(t, p, opencl.PriorityNormal)
		time.Sleep(time.Second)
		l.Release()
		l, err := w.Wait(t.Context())
		wantErr(t, err, nil)

		// With no queue left to wait for, the waiter gets the driver's error.
		w = join(t, p, opencl.PriorityNormal)
		fake(l).start()(errDriver)
		l.Release()
		_, err = w.Wait(t.Context())
		wantErr(t, err, errDriver)

		d.setLimit(-1)
		take(t, p)
	})
}

func TestKindsOfQueueShareAPool(t *testing.T) {
	for _, tc := range []struct {
		cfg     Config
		created int64
	}{
		{fixed(1), 20},
		{Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 2, Autoscale: true}, 2},
	} {
		p, _ := fakePool(t, tc.cfg)
		for i := range 20 {
			props := opencl.QueueProperties{Profiling: i%2 == 1}
			l, err := p.Acquire(t.Context(), props)
			if err != nil || fake(l).props != props {
				t.Fatalf("asked for %+v: %v", props, err)
			}
			l.Release()
		}
		if s := p.Stats(); s.Created != tc.created || s.Size != tc.cfg.MaxQueues {
			t.Errorf("want %d queues created, got %+v", tc.created, s)
		}
	}
}

func TestUnknownPriorityIsRefused(t *testing.T) {
	p, _ := fakePool(t, fixed(1))
	if _, err := p.Acquire(t.Context(), opencl.QueueProperties{Priority: badPriority}); err == nil {
		t.Error("got a lease")
	}
	cfg := Default()
	cfg.Priority = badPriority
	if cfg.Validate() == nil {
		t.Error("the configuration is valid")
	}
}

func TestSynchronizeWaitsForLeasedAndPendingQueues(t *testing.T) {
	bubble(t, fixed(3), func(t *testing.T, p *Pool, _ *fakeDriver) {
		held, released := take(t, p), take(t, p)
		endHeld, endReleased := fake(held).start(), fake(released).start()
		released.Release()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, p.Synchronize(ctx), context.DeadlineExceeded)
		wantErr(t, held.Synchronize(ctx), context.DeadlineExceeded)

		done := background(func() error { return p.Synchronize(t.Context()) })
		endReleased(nil)
		synctest.Wait()
		if len(done) > 0 {
			t.Fatal("Synchronize returned while a leased queue had work")
		}
		endHeld(errDriver)
		wantErr(t, <-done, errDriver)
		wantStates(t, p, 2, 1, 0)
		if s := p.Stats(); s.Broken != 0 {
			t.Errorf("a cancelled wait broke a queue: %+v", s)
		}
	})
}

func TestRecreate(t *testing.T) {
	bubble(t, fixed(2), func(t *testing.T, p *Pool, d *fakeDriver) {
		old := take(t, p)
		end := fake(old).start()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, p.Recreate(ctx, nil), context.DeadlineExceeded)
		take(t, p).Release()

		live := -1
		done := background(func() error {
			return p.Recreate(t.Context(), func() error { live = d.queues(); return errDriver })
		})
		synctest.Wait()
		w := join(t, p, opencl.PriorityNormal)
		old.Release()
		synctest.Wait()
		if len(done) > 0 || ready(w) {
			t.Fatal("Recreate did not wait for pending work, or did not hold new leases")
		}
		end(nil)
		wantErr(t, <-done, errDriver)
		_, err := w.Wait(t.Context())
		wantErr(t, err, nil)
		wantStates(t, p, 1, 1, 0)
		if s := p.Stats(); live != 0 || s.Created != 4 {
			t.Errorf("%d queues were live during the reset; %+v", live, s)
		}
	})
}

func TestCloseWakesEverybody(t *testing.T) {
	bubble(t, fixed(2), func(t *testing.T, p *Pool, d *fakeDriver) {
		held, released := take(t, p), take(t, p)
		fake(held).start()
		fake(released).start()
		released.Release()
		blocked := []<-chan error{
			background(func() error { _, err := p.Acquire(t.Context(), p.Properties()); return err }),
			background(func() error { return held.Synchronize(t.Context()) }),
			background(func() error { return p.Synchronize(t.Context()) }),
			background(func() error { return p.Recreate(t.Context(), nil) }),
		}
		synctest.Wait()

		wantErr(t, p.Close(), nil)
		if d.queues() != 0 {
			t.Errorf("%d queues are left", d.queues())
		}
		for _, done := range blocked {
			wantErr(t, <-done, ErrClosed)
		}
		held.Release()
		wantStates(t, p, 0, 0, 0)
		_, err := p.TryAcquire(p.Properties())
		wantErr(t, err, ErrClosed)
	})
}

func TestTimeoutAndStats(t *testing.T) {
	cfg := fixed(1)
	cfg.AcquireTimeout = 3 * time.Second
	bubble(t, cfg, func(t *testing.T, p *Pool, _ *fakeDriver) {
		l := take(t, p)
		_, err := p.TryAcquire(p.Properties())
		wantErr(t, err, ErrBusy)
		_, err = p.Acquire(t.Context(), p.Properties())
		wantErr(t, err, ErrTimeout)
		time.AfterFunc(time.Second, l.Release)
		_, err = p.Acquire(t.Context(), p.Properties())
		wantErr(t, err, nil)
		join(t, p, opencl.PriorityLow)

		want := Stats{
			Device: "fake", Size: 1, Leased: 1, Waiters: 1, Hits: 1, Misses: 4, HitRate: 0.2,
			Waits: 2, TotalWait: 4 * time.Second, MeanWait: 2 * time.Second, MaxWait: 3 * time.Second,
			Timeouts: 1, Created: 1,
		}
		if got := p.Stats(); got != want {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}
