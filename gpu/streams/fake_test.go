package streams

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

var errDriver = errors.New("driver error")

const badPriority opencl.Priority = 99

// fakeDriver makes queues whose work ends, or fails, when the test says so.
// device_test.go runs the pool on a real device.
type fakeDriver struct {
	mu    sync.Mutex
	live  int
	limit int // negative: none
}

type fakeQueue struct {
	driver *fakeDriver
	props  opencl.QueueProperties

	// The driver's mu guards the rest.
	running  chan struct{}
	err      error
	released bool
}

func (d *fakeDriver) open(props opencl.QueueProperties) (commandQueue, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limit >= 0 && d.live >= d.limit {
		return nil, errDriver
	}
	d.live++
	return &fakeQueue{driver: d, props: props}, nil
}

func (d *fakeDriver) setLimit(limit int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limit = limit
}

func (d *fakeDriver) queues() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.live
}

// start puts work on q, and returns the function that ends it.
func (q *fakeQueue) start() (end func(error)) {
	q.driver.mu.Lock()
	defer q.driver.mu.Unlock()
	q.running = make(chan struct{})
	return func(err error) {
		q.driver.mu.Lock()
		defer q.driver.mu.Unlock()
		close(q.running)
		q.running, q.err = nil, err
	}
}

func (q *fakeQueue) state() (running <-chan struct{}, err error) {
	q.driver.mu.Lock()
	defer q.driver.mu.Unlock()
	if q.released {
		return nil, opencl.ErrReleased
	}
	return q.running, q.err
}

func (q *fakeQueue) Done() (bool, error) {
	running, err := q.state()
	return running == nil && err == nil, err
}

func (q *fakeQueue) Finish(ctx context.Context) error {
	if running, _ := q.state(); running != nil {
		select {
		case <-running:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	_, err := q.state()
	return err
}

func (q *fakeQueue) Release() {
	q.driver.mu.Lock()
	defer q.driver.mu.Unlock()
	q.released = true
	q.driver.live--
}

func fake(l Lease) *fakeQueue { return l.slot.queue.(*fakeQueue) }

// fakePool returns a pool that must leave no queue behind when the test ends.
func fakePool(t *testing.T, cfg Config) (*Pool, *fakeDriver) {
	t.Helper()
	d := &fakeDriver{limit: -1}
	p, err := newPool("fake", cfg, d.open)
	must.Succeed(t, err)
	t.Cleanup(func() {
		err := p.Close()
		if s := p.Stats(); err != nil || d.queues() != 0 || s.Created != s.Destroyed {
			t.Errorf("after Close: %v, %d live queues, %+v", err, d.queues(), s)
		}
	})
	return p, d
}

func fixed(size int) Config { return Config{InitialQueues: size, MinQueues: size, MaxQueues: size} }

func take(t *testing.T, p *Pool) Lease {
	t.Helper()
	l, err := p.TryAcquire(p.Properties())
	must.Succeed(t, err)
	return l
}

func join(t *testing.T, p *Pool, priority opencl.Priority) *Waiter {
	t.Helper()
	_, w, err := p.AcquireOrEnqueue(opencl.QueueProperties{Priority: priority})
	if w == nil {
		t.Fatalf("got no waiter, and the error %v", err)
	}
	return w
}

func ready(w *Waiter) bool {
	select {
	case <-w.Ready():
		return true
	default:
		return false
	}
}

func wantStates(t *testing.T, p *Pool, idle, leased, pending int) {
	t.Helper()
	if s := p.Stats(); s.Idle != idle || s.Leased != leased || s.Pending != pending {
		t.Fatalf("want %d idle, %d leased and %d pending; got %+v", idle, leased, pending, s)
	}
}

func wantErr(tb testing.TB, got, want error) {
	tb.Helper()
	if !errors.Is(got, want) {
		tb.Fatalf("got the error %v, want %v", got, want)
	}
}

// background runs f in a goroutine and delivers its result.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
