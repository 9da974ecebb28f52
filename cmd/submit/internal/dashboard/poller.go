package dashboard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
)

const (
	// relistAfter covers a store that changed and kept its size.
	relistAfter = time.Minute
	// staleAfter is how long a reading may take before the page says so. One that waits for a frozen worker takes less.
	staleAfter = 6 * time.Second
	// maxLately bounds the runs that stay near the top of the list after their end.
	maxLately = 10
)

// overview is what the page shows of the fleet, but for its runs.
type overview struct {
	Version string    `json:"version"`
	Now     time.Time `json:"now"`
	// Problem says why the rest is as it was at Read.
	Problem    string    `json:"problem,omitempty"`
	Read       time.Time `json:"read"`
	Unfinished int       `json:"unfinished"`
	Backlog    int64     `json:"backlog"`
	StoreUsed  int64     `json:"store_used"`
	StoreLimit int64     `json:"store_limit,omitempty"`
	Throughput []sample  `json:"throughput"`
	Devices    []device  `json:"devices"` // null until they have been read
}

// store is what the poller has read of the store. Its slices are never changed, only replaced.
type store struct {
	used, limit int64
	listed      time.Time // when the runs were last read
	unfinished  []jobs.Status
	lately      []jobs.Status // ended while the poller watched, the last first
}

// A loop is how one of the poller's readings is going.
type loop struct {
	began time.Time // zero between readings
	read  time.Time // when one last worked
	err   error
}

type poller struct {
	client *jobs.Client
	meter  meter

	mu                     sync.Mutex // guards the rest
	store                  store
	devices                []device
	storeLoop, devicesLoop loop
}

func newPoller(client *jobs.Client) *poller {
	start := loop{read: time.Now()}
	return &poller{client: client, storeLoop: start, devicesLoop: start}
}

// run polls until ctx ends. Runs and workers have a loop each, as a slow worker must not hold up progress bars.
func (p *poller) run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { p.meter.run(ctx, p.client.Conn().NATS) })
	loops.Go(func() {
		p.try(ctx, p.readDevices, &p.devicesLoop)
		for broker.Sleep(ctx, rest(0)) == nil { // its time is spent waiting, not reading
			p.try(ctx, p.readDevices, &p.devicesLoop)
		}
	})
	var before time.Duration
	for ctx.Err() == nil {
		took := p.try(ctx, p.readStore, &p.storeLoop)
		// One slow answer, as during an election, says nothing of the store's size.
		_ = broker.Sleep(ctx, rest(min(before, took))) // the loop ends with ctx
		before = took
	}
	loops.Wait()
}

// try makes one reading, and returns how long it took.
func (p *poller) try(ctx context.Context, read func(context.Context) error, l *loop) time.Duration {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, errSilent)
	defer cancel()
	start := time.Now()
	p.mu.Lock()
	l.began = start
	p.mu.Unlock()

	err := read(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.began, l.err = time.Time{}, err
	if errors.Is(err, context.DeadlineExceeded) {
		l.err = errSilent
	}
	if err == nil {
		l.read = time.Now()
	}
	return time.Since(start)
}

func (l loop) problem() error {
	if !l.began.IsZero() && time.Since(l.began) > staleAfter {
		return errSilent
	}
	return l.err
}

func (p *poller) health() error {
	if !p.client.Conn().NATS.IsConnected() {
		return errors.New("the broker is not connected")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.storeLoop.problem(); err != nil {
		return err
	}
	return p.devicesLoop.problem()
}

func (p *poller) lastStore() store {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.store
}

// listed stays the same for as long as no run can have changed.
func (p *poller) listed() time.Time { return p.lastStore().listed }

func (p *poller) overview() overview {
	problem := p.health()
	p.mu.Lock()
	defer p.mu.Unlock()
	o := overview{
		Version: version.String(), Now: time.Now(), Read: slices.MinFunc([]time.Time{p.storeLoop.read, p.devicesLoop.read}, time.Time.Compare),
		Unfinished: len(p.store.unfinished), StoreUsed: p.store.used, Devices: p.devices,
	}
	if p.store.limit != broker.Unbounded {
		o.StoreLimit = p.store.limit
	}
	for _, s := range p.store.unfinished {
		o.Backlog += s.Jobs - s.Done - s.Failed - s.Cancelled
	}
	o.Throughput = p.meter.until(o.Now)
	if problem != nil {
		o.Problem, o.Throughput = problem.Error(), p.meter.until(o.Read)
	}
	return o
}

func (p *poller) readStore(ctx context.Context) (err error) {
	before := p.lastStore()
	now := before
	now.used, now.limit, err = p.client.Conn().Capacity(ctx)
	if err != nil {
		return err
	}
	// A run cannot begin or go without changing the store's size, so an idle fleet costs one request.
	if now.used != before.used || len(before.unfinished) > 0 || time.Since(before.listed) > relistAfter {
		now.unfinished, err = p.client.Unfinished(ctx)
		if err != nil {
			return err
		}
		now.lately, err = p.ended(ctx, without(slices.Concat(before.unfinished, before.lately), now.unfinished))
		if err != nil {
			return err
		}
		now.listed = time.Now()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.store = now
	return nil
}

// ended reads the first of some runs again, and returns those that are still stored and ended lately.
func (p *poller) ended(ctx context.Context, runs []jobs.Status) (ended []jobs.Status, err error) {
	for _, s := range runs[:min(len(runs), maxLately)] {
		run, err := p.client.Run(ctx, s.Run)
		if err == nil {
			s, err = run.Status(ctx)
		}
		if runstore.Gone(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if s.State.Final() && time.Since(s.Updated) < history {
			ended = append(ended, s)
		}
	}
	return ended, nil
}

// without returns the runs whose ids none of the others has.
func without(runs, others []jobs.Status) []jobs.Status {
	ids := map[string]bool{}
	for _, s := range others {
		ids[s.Run] = true
	}
	return slices.DeleteFunc(slices.Clone(runs), func(s jobs.Status) bool { return ids[s.Run] })
}
