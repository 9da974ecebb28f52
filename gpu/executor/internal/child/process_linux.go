package child

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	// grace is how long a cancelled request has to stop before its process is killed.
	grace     = time.Second
	keptPlans = 64
	// The rest between two starts grows by a step each time, and they come to some ten seconds.
	maxStarts, restartStep = 20, 50 * time.Millisecond
)

// A Process is a child with a device open. Its methods are safe for concurrent use.
type Process[C, R, S any] struct {
	Info opencl.Info
	// Grace is how long a cancelled request has to stop before the child is killed.
	Grace time.Duration

	child   *peer[C, R, S]
	sending sync.Mutex // keeps plans and segments ahead of the calls that need them
	plans   *simplelru.LRU[string, struct{}]
}

// Discover lists the devices that selectors pick, by asking a short-lived child.
func Discover[C, R, S any](ctx context.Context, confine Confinement, selectors []string) ([]opencl.Info, error) {
	child, devices, err := begin[C, R, S](ctx, confine, call[C]{Op: opDiscover, Selectors: selectors})
	if err != nil {
		return nil, err
	}
	child.close()
	return devices, nil
}

// Start opens the best device that selectors pick, in a new child.
func Start[C, R, S any](ctx context.Context, confine Confinement, selectors []string, cfg C) (*Process[C, R, S], error) {
	child, devices, err := begin[C, R, S](ctx, confine, call[C]{Op: opOpen, Selectors: selectors, Config: &cfg})
	if err != nil {
		return nil, err
	}
	p := &Process[C, R, S]{Info: devices[0], Grace: grace, child: child}
	p.plans, _ = simplelru.NewLRU[string, struct{}](keptPlans, nil) // fails only for a size below 1
	return p, nil
}

// begin is beginAlive, with the reason if it is confinement that hides the device.
func begin[C, R, S any](ctx context.Context, confine Confinement, first call[C]) (*peer[C, R, S], []opencl.Info, error) {
	child, devices, err := beginAlive[C, R, S](ctx, confine, first)
	if !errors.Is(err, opencl.ErrNoDevice) {
		return child, devices, err
	}
	refusal := sandbox.Refusal(func(readable string) bool {
		wider := confine
		wider.Readable = append([]string{readable}, confine.Readable...)
		probe, _, err := beginAlive[C, R, S](ctx, wider, call[C]{Op: opDiscover, Selectors: first.Selectors})
		if err == nil {
			probe.close()
		}
		return err == nil
	})
	if refusal != nil {
		err = fmt.Errorf("%w: %w", opencl.ErrNoDevice, refusal)
	}
	return nil, nil, err
}

// beginAlive starts a child and makes its first call, with another if that one is killed meanwhile.
// It has run no job, so a signal came from the machine: from a shortage of memory, say, that may pass.
func beginAlive[C, R, S any](ctx context.Context, confine Confinement, first call[C]) (*peer[C, R, S], []opencl.Info, error) {
	for starts := 1; ; starts++ {
		child, err := spawn[C, R, S](confine)
		if err != nil {
			return nil, nil, err
		}
		r, err := child.ask(ctx, new(first))
		if err == nil {
			return child, r.Devices, nil
		}
		child.close()
		if !errors.Is(err, ErrCrashed) || !child.wasKilled() {
			return nil, nil, err
		}
		if starts == maxStarts {
			return nil, nil, fmt.Errorf("%d executors in a row were killed as they started: %w", starts, err)
		}
		select {
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-time.After(time.Duration(starts) * restartStep):
		}
	}
}

// PID is the child's process id.
func (p *Process[C, R, S]) PID() int { return p.child.cmd.Process.Pid }

// Dead is closed once the child is gone.
func (p *Process[C, R, S]) Dead() <-chan struct{} { return p.child.dead }

// Close kills the child and waits for it.
func (p *Process[C, R, S]) Close() {
	p.child.close()
	Inputs.Forget(p.child)
	Outputs.Forget(p.child)
}

// Status asks the backend.
func (p *Process[C, R, S]) Status(ctx context.Context) (status S, err error) {
	r, err := p.child.ask(ctx, &call[C]{Op: opStatus})
	if err != nil {
		return status, err
	}
	return answer(r.Status)
}

// Reset asks the backend.
func (p *Process[C, R, S]) Reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	r, err := p.child.ask(ctx, &call[C]{Op: opReset, Level: level})
	if err != nil {
		return opencl.ResetReport{}, err
	}
	return answer(r.Report)
}

func answer[T any](value *T) (T, error) {
	if value == nil {
		return *new(T), errors.New("the executor's reply is empty")
	}
	return *value, nil
}

// Run has the backend put a request's outputs in a segment of Outputs. When ctx
// ends, it returns the cause once the child has stopped the request or is dead.
func (p *Process[C, R, S]) Run(ctx context.Context, req *Request, outputs *shm.Segment) (*R, error) {
	packed, err := pack(req)
	if err != nil {
		return nil, err
	}
	defer packed.release()
	packed.call.Outputs = place{Segment: outputs.ID(), Size: len(outputs.Bytes())}

	running := false
	clock := func(change clockChange) {
		running = change == clockStarted
		if running && req.Started != nil {
			req.Started()
		} else if !running && req.Paused != nil {
			req.Paused()
		}
	}
	x := p.child.expect(clock)
	over := make(chan struct{})
	defer close(over)
	defer context.AfterFunc(ctx, func() { p.stop(x, over) })()

	p.send(x.id, req.Plan, packed, outputs)
	r, err := p.child.outcome(<-x.reply)
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	result, err := answer(r.Result)
	if !running {
		clock(clockStarted) // the child saves itself that message for a quick request
	}
	return &result, err
}

func (p *Process[C, R, S]) stop(x *exchange[R, S], over <-chan struct{}) {
	killer := time.AfterFunc(p.Grace, func() { p.child.kill(ErrKilled) })
	defer killer.Stop()
	// The call itself may not be on its way yet, so say it until it has an effect.
	for {
		p.child.send(&call[C]{Op: opCancel, ID: x.id}, nil)
		select {
		case <-over:
			return
		case <-time.After(grace / 20):
		}
	}
}

func (p *Process[C, R, S]) send(id uint64, plan *graph.Plan, packed *packedRequest, outputs *shm.Segment) {
	p.sending.Lock()
	defer p.sending.Unlock()
	for _, s := range packed.segments {
		p.child.share(opMapInput, s)
	}
	p.child.share(opMapOutput, outputs)
	if _, known := p.plans.Get(plan.Hash()); !known {
		if p.plans.Len() == keptPlans {
			packed.call.Forget, _, _ = p.plans.RemoveOldest()
		}
		p.plans.Add(plan.Hash(), struct{}{})
		packed.call.Graph = plan.Graph()
	}
	p.child.send(&call[C]{Op: opRun, ID: id, Run: &packed.call}, nil)
}

func (c *peer[C, R, S]) share(op op, s *shm.Segment) {
	if s.Watch(c) {
		c.send(&call[C]{Op: op, ID: s.ID()}, s.File())
	}
}

// Freed implements shm.Watcher.
func (c *peer[C, R, S]) Freed(s *shm.Segment) { go c.send(&call[C]{Op: opUnmap, ID: s.ID()}, nil) }
