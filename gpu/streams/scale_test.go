package streams

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

func TestGrows(t *testing.T) {
	manual := Default()
	manual.Autoscale = false
	for _, tc := range []struct {
		name         string
		cfg          Config
		size         int
		hitRate      float64
		urgent, want bool
	}{
		{"on target", Default(), 4, 0.8, false, false},
		{"below target", Default(), 4, 0.79, false, true},
		{"urgent", Default(), 4, 1, true, true},
		{"below the minimum", Default(), 1, 1, false, true},
		{"at the maximum", Default(), 16, 0, true, false},
		{"no autoscaling", manual, 4, 1, false, true},
		{"no autoscaling, at the maximum", manual, 16, 0, true, false},
	} {
		if got := grows(tc.cfg, tc.size, tc.hitRate, tc.urgent); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}

func TestKeeps(t *testing.T) {
	for _, tc := range []struct{ size, used, want int }{{16, 16, 16}, {16, 13, 16}, {16, 8, 10}, {16, 2, 3}, {16, 0, 2}, {1, 0, 1}} {
		if got := keeps(Default(), tc.size, tc.used); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}

// load has clients lease for about hold, then pause about as long, until d has passed.
func load(t *testing.T, p *Pool, clients int, hold, d time.Duration) (hitRate float64, after Stats) {
	t.Helper()
	before, end := p.Stats(), time.Now().Add(d)
	var wg sync.WaitGroup
	for client := range clients {
		random := rand.New(rand.NewPCG(1, uint64(client)))
		pause := func() { time.Sleep(time.Duration(random.Int64N(int64(2 * hold)))) }
		wg.Go(func() {
			for pause(); time.Now().Before(end); pause() {
				l, err := p.Acquire(t.Context(), p.Properties())
				if err != nil {
					t.Error(err)
					return
				}
				pause()
				l.Release()
			}
		})
	}
	wg.Wait()
	after = p.Stats()
	hits, misses := after.Hits-before.Hits, after.Misses-before.Misses
	return float64(hits) / float64(hits+misses), after
}

func TestPoolFollowsARisingAndFallingLoad(t *testing.T) {
	const hold = 20 * time.Millisecond
	bubble(t, Default(), func(t *testing.T, p *Pool, _ *fakeDriver) {
		for _, phase := range []struct{ clients, least, most int }{{3, 3, 4}, {8, 6, 8}, {20, 12, 16}, {6, 5, 8}, {1, 2, 2}} {
			_, settled := load(t, p, phase.clients, hold, 3*reviewPeriod)
			hitRate, held := load(t, p, phase.clients, hold, 6*reviewPeriod)
			t.Logf("%d clients: %d queues, hit rate %.2f", phase.clients, held.Size, hitRate)
			if held.Size < phase.least || held.Size > phase.most || hitRate < p.cfg.TargetHitRate {
				t.Errorf("%d clients: want %d to %d queues and the target hit rate", phase.clients, phase.least, phase.most)
			}
			if held.Destroyed != settled.Destroyed {
				t.Errorf("%d clients: the pool flapped: %+v, then %+v", phase.clients, settled, held)
			}
		}
	})
}

func TestHigherTargetBuysMoreQueues(t *testing.T) {
	var sizes []int
	for _, target := range []float64{0.3, 0.95} {
		cfg := Default()
		cfg.TargetHitRate = target
		bubble(t, cfg, func(t *testing.T, p *Pool, _ *fakeDriver) {
			hitRate, s := load(t, p, 16, patience/20, 200*time.Millisecond)
			sizes = append(sizes, s.Size)
			if hitRate < target {
				t.Errorf("the hit rate is %.2f, for a target of %v", hitRate, target)
			}
		})
	}
	if sizes[0] >= sizes[1] {
		t.Errorf("got the sizes %v", sizes)
	}
}

func TestNobodyWaitsLongWhileThereIsRoom(t *testing.T) {
	cfg := Default()
	cfg.TargetHitRate = 0
	bubble(t, cfg, func(t *testing.T, p *Pool, _ *fakeDriver) {
		for range cfg.MaxQueues {
			_, err := p.Acquire(t.Context(), p.Properties())
			wantErr(t, err, nil)
		}
		if s := p.Stats(); s.MaxWait != patience {
			t.Errorf("got %+v", s)
		}
		_, err := join(t, p, opencl.PriorityHigh).Wait(t.Context())
		wantErr(t, err, ErrTimeout)
	})
}

func TestIdlePoolShrinksAndThenSleeps(t *testing.T) {
	bubble(t, Default(), func(t *testing.T, p *Pool, d *fakeDriver) {
		var leases []Lease
		for range p.cfg.MaxQueues {
			leases = append(leases, take(t, p))
		}
		time.Sleep(3 * reviewPeriod)
		wantStates(t, p, 0, p.cfg.MaxQueues, 0)
		for _, l := range leases {
			l.Release()
		}
		time.Sleep(2 * reviewPeriod)
		synctest.Wait()
		wantStates(t, p, p.cfg.MinQueues, 0, 0)
		if d.queues() != p.cfg.MinQueues || p.review != nil || p.patience != nil || p.tasks != 0 {
			t.Errorf("%d live queues, the timers %v and %v, %d tasks", d.queues(), p.review, p.patience, p.tasks)
		}
	})
}

func TestPoolWithoutAutoscalingGrowsOnDemandAndStays(t *testing.T) {
	cfg, err := Preset("low-latency")
	wantErr(t, err, nil)
	bubble(t, cfg, func(t *testing.T, p *Pool, _ *fakeDriver) {
		if _, s := load(t, p, 2, 20*time.Millisecond, time.Second); s.Size != 2 {
			t.Errorf("two clients gave %+v", s)
		}
		if _, s := load(t, p, 8, 20*time.Millisecond, time.Second); s.Size <= 2 || s.Waits != 0 {
			t.Errorf("eight clients gave %+v", s)
		}
		load(t, p, 30, 20*time.Millisecond, time.Second)
		time.Sleep(3 * reviewPeriod)
		if s := p.Stats(); s.Created != 8 || s.Size != 8 {
			t.Errorf("got %+v", s)
		}
	})
}
