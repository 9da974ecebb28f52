package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/gpu/executor/internal/child"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// A Process is an Executor in a confined child process, for kernels that may
// crash or never end. The child is this same program, caught before main. The
// parent loads no driver. Its methods are safe for concurrent use.
type Process struct {
	child  *child.Process[Config, windowReply, Status]
	memory int64 // that jobs may use on the device
}

// confinement completes the settings of a child.
func (c *Config) confinement() (confinement child.Confinement, err error) {
	if err := c.resolvePaths(); err != nil {
		return confinement, err
	}
	confinement = child.Confinement{Dir: c.CacheDir, Readable: c.Readable, Variables: c.DriverEnv}
	if c.Sanitize {
		// Oclgrind is not safe for several queues at once, and needs no workaround.
		c.Pool, c.NoWorkarounds = streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1}, true
		confinement.Settings, err = oclgrindSettings()
	}
	return confinement, err
}

// Discover lists the devices that selectors pick, as opencl.Select does, by
// asking a short-lived child. Its error may match opencl.ErrNoDevice.
func (c Config) Discover(ctx context.Context, selectors ...string) ([]opencl.Info, error) {
	confinement, err := c.confinement()
	if err != nil {
		return nil, err
	}
	return child.Discover[Config, windowReply, Status](ctx, confinement, selectors)
}

// Start opens the best device that a selector picks, in a new child. An empty
// selector picks the best of all. ctx bounds only the start.
func Start(ctx context.Context, selector string, cfg Config) (*Process, error) {
	confinement, err := cfg.confinement()
	if err != nil {
		return nil, err
	}
	var selectors []string
	if selector != "" {
		selectors = []string{selector}
	}
	c, err := child.Start[Config, windowReply, Status](ctx, confinement, selectors, cfg)
	if err != nil {
		return nil, err
	}
	return &Process{child: c, memory: cfg.memoryOf(c.Info)}, nil
}

// Info describes the device.
func (p *Process) Info() opencl.Info { return p.child.Info }

// PID is the child's process id.
func (p *Process) PID() int { return p.child.PID() }

// Dead is closed once the child is gone. Start another Process then.
func (p *Process) Dead() <-chan struct{} { return p.child.Dead() }

// Close kills the child and waits for it. Requests in flight get ErrKilled.
func (p *Process) Close() error {
	p.child.Close()
	return nil
}

// Status answers while kernels run.
func (p *Process) Status(ctx context.Context) (Status, error) { return p.child.Status(ctx) }

// Reset is Executor.Reset in the child.
func (p *Process) Reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	return p.child.Reset(ctx, level)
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
	return runner{p.memory, &child.Outputs, p.runWindow}.run(ctx, req)
}

func (p *Process) runWindow(ctx context.Context, req *Request, _ *resultLayout, outputs *shm.Segment) (*windowReply, error) {
	reply, err := p.child.Run(ctx, &child.Request{
		Plan: req.Plan, Batches: req.Batches, Started: req.Started, Paused: req.Paused,
		Flags: child.Flags{Alone: req.Alone, Profile: req.Profile, CheckOnly: req.CheckOnly, Explain: req.Explain, Owner: req.Owner, Totals: req.totals},
	}, outputs)
	if runaway, ok := errors.AsType[*child.Runaway](err); ok {
		err = fmt.Errorf("%w: %w", ErrCrashed, &Failure{Code: OutOfBounds, Message: runaway.Message})
	}
	return reply, err
}
