package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// The ways a request for a lease fails, besides its context and the driver.
var (
	ErrBusy    = errors.New("no command queue is free")
	ErrTimeout = errors.New("timed out waiting for a command queue")
	ErrClosed  = errors.New("the queue pool is closed")
)

// commandQueue is what the pool needs of an *opencl.Queue. Tests substitute one
// that they can make fail, and that runs on a simulated clock.
type commandQueue interface {
	Done() (bool, error)
	Finish(context.Context) error
	Release()
}

type state uint8

const (
	idle state = iota
	leased
	pending
	destroyed
)

// A slot is one queue and what the pool knows of it.
type slot struct {
	pool  *Pool
	queue commandQueue
	props opencl.QueueProperties

	// The pool's mu guards the rest.
	state  state
	lease  uint64 // the number of its latest lease, which tells a stale Lease from the current one
	used   bool   // leased since the last review of the pool's size
	broken bool
}

// Pool leases command queues. Create one with New.
type Pool struct {
	cfg  Config
	open func(opencl.QueueProperties) (commandQueue, error)

	life context.Context // ends at Close
	end  context.CancelFunc

	// mu guards the rest. It is never held while waiting for the device.
	mu        sync.Mutex
	slots     []*slot
	idle      []*slot   // the most recently used is last, so that spare queues go unused
	waiters   []*Waiter // the oldest first
	overtakes int       // waiters in a row that have passed the oldest
	counts    Stats
	hitRate   float64       // of recent requests
	patience  *time.Timer   // set while a waiter may yet be given a new queue
	review    *time.Timer   // set while the pool is larger than its minimum
	tasks     int           // goroutines that watch or free a queue
	changed   chan struct{} // closed when a queue or a task ends its work; nil while nobody awaits that
	held      bool          // by Recreate: no lease is granted
	closed    bool
}

// New creates a pool and its first queues. The zero Config means Default.
func New(acc *opencl.Accelerator, cfg Config) (*Pool, error) {
	return newPool(acc.Name(), cfg, func(props opencl.QueueProperties) (commandQueue, error) {
		return acc.NewQueue(props)
	})
}

func newPool(device string, cfg Config, open func(opencl.QueueProperties) (commandQueue, error)) (*Pool, error) {
	if cfg == (Config{}) {
		cfg = Default()
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	p := &Pool{cfg: cfg, open: open, counts: Stats{Device: device}, hitRate: 1}
	p.life, p.end = context.WithCancel(context.Background())
	p.mu.Lock()
	err := p.fill(cfg.InitialQueues)
	p.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Config returns the pool's configuration.
func (p *Pool) Config() Config { return p.cfg }

// Properties returns the configured properties, to ask for as they are or changed.
func (p *Pool) Properties() opencl.QueueProperties { return p.cfg.Properties() }

// Synchronize waits for all work enqueued so far, on leased and pending queues.
// It returns the errors of that work.
func (p *Pool) Synchronize(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, s := range slices.Clone(p.slots) {
		if s.state != leased && s.state != pending {
			continue
		}
		lease, released := s.lease, s.state == pending
		err := p.finish(ctx, s)
		if released {
			err = cmp.Or(err, p.await(ctx, func() bool { return s.state != pending || s.lease != lease }))
		}
		if err != nil && ctx.Err() != nil {
			return err
		}
		errs = append(errs, err)
	}
	if p.closed {
		return ErrClosed
	}
	return errors.Join(errs...)
}

// Recreate replaces every queue, for a reset of the accelerator. It holds back
// new leases, waits until all queues are idle, frees them, calls between unless
// it is nil, and creates as many again. Waiters keep their places.
//
// The holder of a lease must not call Recreate, nor wait for a second lease
// meanwhile: each would wait for the other.
func (p *Pool) Recreate(ctx context.Context, between func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.await(ctx, func() bool { return !p.held }); err != nil {
		return err
	}
	p.held = true
	defer func() {
		p.held = false
		p.dispatch()
	}()

	if err := p.await(ctx, func() bool { return len(p.idle) == len(p.slots) }); err != nil {
		return err
	}
	size := max(len(p.slots), p.cfg.floor())
	p.trim(0)
	err := p.await(ctx, func() bool { return p.tasks == 0 })
	if err == nil && !p.closed && between != nil {
		p.unlocked(func() { err = between() })
	}
	if p.closed {
		return errors.Join(err, ErrClosed)
	}
	return errors.Join(err, p.fill(size))
}

// Close wakes every waiter with ErrClosed and frees all queues, leased ones too.
// It does not wait for their work: call Synchronize first for that.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.end()
	for _, timer := range []*time.Timer{p.patience, p.review} {
		if timer != nil {
			timer.Stop()
		}
	}
	for len(p.waiters) > 0 {
		p.resolve(p.waiters[0], Lease{}, ErrClosed)
	}
	p.trim(0)
	for len(p.slots) > 0 {
		p.destroy(p.slots[0])
	}
	p.counts.Pending = 0
	return p.await(context.Background(), func() bool { return p.tasks == 0 })
}

// The methods below are called with mu held.

// create adds a queue, which the caller must lease or put among the idle ones.
func (p *Pool) create(props opencl.QueueProperties) (*slot, error) {
	queue, err := p.open(props)
	if err != nil {
		return nil, fmt.Errorf("queue pool: create a command queue on %s: %w", p.counts.Device, err)
	}
	s := &slot{pool: p, queue: queue, props: props}
	p.slots = append(p.slots, s)
	p.counts.Created++
	p.scheduleReview()
	return s, nil
}

// fill creates idle queues until the pool has size of them in all.
func (p *Pool) fill(size int) error {
	for len(p.slots) < size {
		s, err := p.create(p.Properties())
		if err != nil {
			return err
		}
		p.idle = append(p.idle, s)
	}
	return nil
}

// trim destroys idle queues, the least recently used first, down to size in all.
func (p *Pool) trim(size int) {
	for len(p.slots) > size && len(p.idle) > 0 {
		p.destroy(p.idle[0])
		p.idle = slices.Delete(p.idle, 0, 1)
	}
}

// destroy frees a queue in the background, because a driver may make that call
// wait for the kernels on other queues.
func (p *Pool) destroy(s *slot) {
	s.state = destroyed
	p.slots = slices.DeleteFunc(p.slots, func(other *slot) bool { return other == s })
	p.counts.Destroyed++
	p.spawn(func() { p.unlocked(s.queue.Release) })
}

// finish waits for the work on s, and marks s broken if that work failed.
func (p *Pool) finish(ctx context.Context, s *slot) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(ErrClosed) })()

	var err error
	p.unlocked(func() { err = s.queue.Finish(ctx) })
	switch {
	case err == nil:
		return nil
	case p.closed:
		return ErrClosed
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case s.state == destroyed && errors.Is(err, opencl.ErrReleased):
		return nil // it ended its work and was dropped meanwhile
	}
	s.broken = true
	return err
}

// spawn runs task, with mu held, in a goroutine that Close waits for.
func (p *Pool) spawn(task func()) {
	p.tasks++
	go func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		task()
		p.tasks--
		p.notify()
	}()
}

func (p *Pool) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

// await gives up mu until done reports true, like a sync.Cond with a context.
func (p *Pool) await(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return nil
}

func (p *Pool) notify() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}
