package executor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// grace is how long a cancelled request has to stop before its process is killed.
const grace = time.Second

// A Process is an Executor in a confined child process, for kernels that may
// crash or never end. The child is this same program, caught before main. The
// parent loads no driver. Its methods are safe for concurrent use.
type Process struct {
	child  *child
	info   opencl.Info
	grace  time.Duration
	memory int64 // that jobs may use on the device

	sending sync.Mutex // keeps plans and segments ahead of the calls that need them
	plans   *simplelru.LRU[string, struct{}]
}

// Discover lists the devices that selectors pick, as opencl.Select does, by
// asking a short-lived child. Its error may match opencl.ErrNoDevice.
func (c Config) Discover(ctx context.Context, selectors ...string) ([]opencl.Info, error) {
	child, devices, err := c.start(ctx, opDiscover, selectors)
	if err != nil {
		return nil, err
	}
	child.close()
	return devices, nil
}

// Start opens the best device that a selector picks, in a new child. An empty
// selector picks the best of all. ctx bounds only the start.
func Start(ctx context.Context, selector string, cfg Config) (*Process, error) {
	var selectors []string
	if selector != "" {
		selectors = []string{selector}
	}
	child, devices, err := cfg.start(ctx, opOpen, selectors)
	if err != nil {
		return nil, err
	}
	p := &Process{child: child, info: devices[0], grace: grace, memory: cfg.memoryOf(devices[0])}
	p.plans, _ = simplelru.NewLRU[string, struct{}](keptPrograms, nil) // fails only for a size below 1
	return p, nil
}

// start is startOnce, with the reason if it is confinement that hides the device.
func (c Config) start(ctx context.Context, op op, selectors []string) (*child, []opencl.Info, error) {
	child, devices, err := c.startOnce(ctx, op, selectors)
	if !errors.Is(err, opencl.ErrNoDevice) {
		return child, devices, err
	}
	refusal := sandbox.Refusal(func(readable string) bool {
		wider := c
		wider.Readable = append([]string{readable}, c.Readable...)
		probe, _, err := wider.startOnce(ctx, opDiscover, selectors)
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

func (c Config) startOnce(ctx context.Context, op op, selectors []string) (*child, []opencl.Info, error) {
	if err := c.resolvePaths(); err != nil {
		return nil, nil, err
	}
	child, err := spawn(c.CacheDir, c.Readable)
	if err != nil {
		return nil, nil, err
	}
	r, err := child.ask(ctx, &call{Op: op, Selectors: selectors, Config: &c})
	if err != nil {
		child.close()
		return nil, nil, err
	}
	return child, r.Devices, nil
}

// Info describes the device.
func (p *Process) Info() opencl.Info { return p.info }

// PID is the child's process id.
func (p *Process) PID() int { return p.child.cmd.Process.Pid }

// Dead is closed once the child is gone. Start another Process then.
func (p *Process) Dead() <-chan struct{} { return p.child.dead }

// Close kills the child and waits for it. Requests in flight get ErrKilled.
func (p *Process) Close() error {
	p.child.close()
	inputMemory.Forget(p.child)
	outputMemory.Forget(p.child)
	return nil
}

// Status answers while kernels run.
func (p *Process) Status(ctx context.Context) (Status, error) {
	r, err := p.child.ask(ctx, &call{Op: opStatus})
	if err != nil {
		return Status{}, err
	}
	return answer(r.Status)
}

// Reset is Executor.Reset in the child.
func (p *Process) Reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	r, err := p.child.ask(ctx, &call{Op: opReset, Level: level})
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

// Run is Executor.Run in the child.
//
// When ctx ends the child stops between launches, and is killed if it has not
// within a second. Either way Run returns context.Cause once the device is free.
// Other requests then in flight get ErrKilled. If the child dies by itself, all
// get ErrCrashed.
func (p *Process) Run(ctx context.Context, req Request) (*Result, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	s, err := surveyOf(&req, p.memory)
	if err != nil {
		return nil, err
	}
	outputs, err := outputMemory.Get(s.bytes)
	if err != nil {
		return nil, err
	}
	result, err := p.run(ctx, &req, outputs)
	return s.complete(result, outputs, err)
}

func (p *Process) run(ctx context.Context, req *Request, outputs *shm.Segment) (*Result, error) {
	parcel, err := pack(req)
	if err != nil {
		return nil, err
	}
	defer parcel.release()
	parcel.call.Outputs = place{Segment: outputs.ID(), Size: len(outputs.Bytes())}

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

	p.send(x.id, req.Plan, parcel, outputs)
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

func (p *Process) stop(x *exchange, over <-chan struct{}) {
	killer := time.AfterFunc(p.grace, func() { p.child.kill(ErrKilled) })
	defer killer.Stop()
	// The call itself may not be on its way yet, so say it until it has an effect.
	for {
		p.child.send(&call{Op: opCancel, ID: x.id}, nil)
		select {
		case <-over:
			return
		case <-time.After(grace / 20):
		}
	}
}

func (p *Process) send(id uint64, plan *graph.Plan, parcel *parcel, outputs *shm.Segment) {
	p.sending.Lock()
	defer p.sending.Unlock()
	for _, s := range parcel.segments {
		p.child.share(opMapInput, s)
	}
	p.child.share(opMapOutput, outputs)
	if _, known := p.plans.Get(plan.Hash()); !known {
		if p.plans.Len() == keptPrograms {
			parcel.call.Forget, _, _ = p.plans.RemoveOldest()
		}
		p.plans.Add(plan.Hash(), struct{}{})
		parcel.call.Graph = plan.Graph()
	}
	p.child.send(&call{Op: opRun, ID: id, Run: &parcel.call}, nil)
}

func (c *child) share(op op, s *shm.Segment) {
	if s.Watch(c) {
		c.send(&call{Op: op, ID: s.ID()}, s.File())
	}
}

// Freed implements shm.Watcher.
func (c *child) Freed(s *shm.Segment) { go c.send(&call{Op: opUnmap, ID: s.ID()}, nil) }

// A parcel is a request with all its data in shared memory.
type parcel struct {
	call     runCall
	segments []*shm.Segment // that it refers to
	copies   *shm.Segment   // holds the data that was elsewhere
}

func pack(req *Request) (*parcel, error) {
	p := &parcel{call: runCall{
		Plan: req.Plan.Hash(), Batches: make([]batchCall, len(req.Batches)),
		Alone: req.Alone, Profile: req.Profile, CheckOnly: req.CheckOnly, Owner: req.Owner,
	}}
	type stray struct {
		data []byte
		to   *place
	}
	var strays []stray
	var size int64
	locate := func(data []byte, to *place) {
		if len(data) == 0 {
			return
		}
		if s, offset := inputMemory.Find(data); s != nil {
			*to = place{s.ID(), offset, len(data)}
			p.segments = append(p.segments, s)
			return
		}
		*to = place{Offset: int(size), Size: len(data)}
		strays = append(strays, stray{data, to})
		size += slab.RoundUp(int64(len(data)), 128)
	}
	for i, batch := range req.Batches {
		b := batchCall{batch.Count, make([]column, 0, len(batch.Params)), make([]column, 0, len(batch.Inputs))}
		for name, values := range batch.Params {
			b.Params = append(b.Params, column{Name: name})
			locate(view[byte](values), &b.Params[len(b.Params)-1].Data)
		}
		for name, a := range batch.Inputs {
			data := a.Data
			a.Data = nil
			b.Inputs = append(b.Inputs, column{Name: name, Array: a})
			locate(data, &b.Inputs[len(b.Inputs)-1].Data)
		}
		p.call.Batches[i] = b
	}
	if len(strays) == 0 {
		return p, nil
	}
	var err error
	if p.copies, err = inputMemory.Get(size); err != nil {
		return nil, fmt.Errorf("passing inputs to the executor: %w", err)
	}
	p.segments = append(p.segments, p.copies)
	for _, s := range strays {
		s.to.Segment = p.copies.ID()
		copy(p.copies.Bytes()[s.to.Offset:], s.data)
	}
	return p, nil
}

func (p *parcel) release() {
	if p.copies != nil {
		p.copies.Release()
	}
}

// view returns the same memory as another pointer-free type.
func view[To, From byte | graph.Value](from []From) []To {
	size := uintptr(len(from)) * unsafe.Sizeof(*new(From))
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(from))), size/unsafe.Sizeof(*new(To)))
}
