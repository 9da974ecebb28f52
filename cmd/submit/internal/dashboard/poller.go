package dashboard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
)

const (
	// listedRuns bounds the unfinished runs on the page, and the newest ones.
	listedRuns = 50
	// relistAfter covers a store that changed and kept its size.
	relistAfter = time.Minute
	readTimeout = 30 * time.Second
)

// rest is how long an answer is kept. It grows with the time that the answer
// took, so that reading a large store takes about a fifth of the time at most.
func rest(took time.Duration) time.Duration { return max(time.Second, 4*took) }

// fleet is what the page shows until a run is opened. Its slices are never
// changed, only replaced.
type fleet struct {
	Version string    `json:"version"`
	Now     time.Time `json:"now"`
	// Problem says why the rest is out of date.
	Problem    string        `json:"problem,omitempty"`
	Runs       []jobs.Status `json:"runs"` // null until they have been read
	Unfinished int           `json:"unfinished"`
	Backlog    int64         `json:"backlog"`
	StoreUsed  int64         `json:"store_used"`
	StoreLimit int64         `json:"store_limit,omitempty"`
	Throughput []sample      `json:"throughput"`
	Devices    []device      `json:"devices"` // null until they have been read
}

// device is the part of a worker's report that the page shows.
type device struct {
	Worker      string         `json:"worker"`
	Queues      []string       `json:"queues"`
	Draining    bool           `json:"draining"`
	Name        string         `json:"name"`
	Available   bool           `json:"available"`
	Error       string         `json:"error"`
	Restarts    int64          `json:"restarts"`
	Batches     int            `json:"batches"`
	Pool        streams.Stats  `json:"pool"`
	Memory      int64          `json:"memory"` // of the jobs in flight
	MemoryLimit int64          `json:"memory_limit"`
	Sensors     opencl.Sensors `json:"sensors"`
}

type poller struct {
	client *jobs.Client

	// These belong to the loop that reads runs.
	meter  meter
	listed time.Time

	mu                  sync.Mutex
	fleet               fleet
	runsErr, devicesErr error
}

func newPoller(client *jobs.Client) *poller {
	return &poller{client: client, fleet: fleet{Version: version.String()}}
}

// run polls until ctx ends. Runs and workers have a loop each, as a slow worker
// must not hold up progress bars.
func (p *poller) run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { p.repeat(ctx, p.readRuns, &p.runsErr) })
	loops.Go(func() { p.repeat(ctx, p.readDevices, &p.devicesErr) })
	loops.Wait()
}

func (p *poller) repeat(ctx context.Context, read func(context.Context) error, last *error) {
	var before time.Duration
	for ctx.Err() == nil {
		start := time.Now()
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		err := read(reading)
		cancel()
		p.mu.Lock()
		*last = err
		p.mu.Unlock()

		// One slow answer, as during an election, says nothing of the store's size.
		took := time.Since(start)
		select {
		case <-ctx.Done():
		case <-time.After(rest(min(took, before))):
		}
		before = took
	}
}

func (p *poller) health() error {
	if !p.client.Conn().NATS.IsConnected() {
		return errors.New("the broker is not connected")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.runsErr, p.devicesErr)
}

func (p *poller) snapshot() fleet {
	p.mu.Lock()
	f := p.fleet
	p.mu.Unlock()
	f.Now = time.Now()
	if err := p.health(); err != nil {
		f.Problem = err.Error()
	}
	return f
}

func (p *poller) readRuns(ctx context.Context) error {
	used, limit, err := p.client.Conn().Capacity(ctx)
	if err != nil {
		return err
	}
	f := p.snapshot()
	// A run cannot begin or go without changing the store's size, so an idle fleet costs one request.
	if used != f.StoreUsed || f.Unfinished > 0 || time.Since(p.listed) > relistAfter {
		unfinished, err := p.client.Unfinished(ctx)
		if err != nil {
			return err
		}
		newest, err := p.client.Runs(ctx, jobs.RunFilter{Limit: listedRuns})
		if err != nil {
			return err
		}
		f.list(unfinished, newest)
		p.listed = time.Now()
	}
	throughput := p.meter.record(time.Now(), f.Runs)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.fleet.Runs, p.fleet.Unfinished, p.fleet.Backlog, p.fleet.Throughput = f.Runs, f.Unfinished, f.Backlog, throughput
	p.fleet.StoreUsed, p.fleet.StoreLimit = used, limit
	if limit == broker.Unbounded {
		p.fleet.StoreLimit = 0
	}
	return nil
}

// list puts running runs first, then queued ones, then the newest that have ended.
func (f *fleet) list(unfinished, newest []jobs.Status) {
	ended := slices.DeleteFunc(newest, func(s jobs.Status) bool { return !s.State.Final() })
	// A run may have ended between the two readings.
	unfinished = slices.DeleteFunc(unfinished, func(s jobs.Status) bool {
		return slices.ContainsFunc(ended, func(e jobs.Status) bool { return e.Run == s.Run })
	})
	f.Unfinished, f.Backlog = len(unfinished), 0
	for _, s := range unfinished {
		f.Backlog += s.Jobs - s.Done - s.Failed - s.Cancelled
	}
	slices.SortFunc(unfinished, func(a, b jobs.Status) int {
		switch a.State {
		case b.State:
			return b.Created.Compare(a.Created)
		case jobs.Running:
			return -1
		}
		return 1
	})
	f.Runs = append(append([]jobs.Status{}, unfinished[:min(len(unfinished), listedRuns)]...), ended...)
}

func (p *poller) readDevices(ctx context.Context) error {
	workers, err := p.client.Workers(ctx)
	if err != nil {
		return err
	}
	devices := []device{}
	for _, w := range workers {
		for _, d := range w.Devices {
			devices = append(devices, device{
				Worker: w.ID, Queues: w.Queues, Draining: w.Draining, Name: d.Info.Name, Available: d.Health.Available, Error: d.Error,
				Restarts: d.Restarts, Batches: d.Batches, Pool: d.Pool, Sensors: d.Sensors,
				Memory: d.Statistics.Memory, MemoryLimit: d.Statistics.MemoryLimit,
			})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fleet.Devices = devices
	return nil
}
