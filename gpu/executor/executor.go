package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// Config is an executor's settings. The zero value is a good default.
type Config struct {
	// Pool configures the command queues.
	Pool streams.Config
	// CacheDir holds programs' headers and, for a Process, compiled programs. It
	// is the one folder that a Process may write, and its jobs can read all of
	// it: keep nothing else there. The default is in the user's cache folder.
	CacheDir string
	// MemoryLimit bounds the device memory of the jobs in flight, in bytes. The
	// default is nine tenths of the device's.
	MemoryLimit int64
	// Objectives are counted over the latency of every request.
	Objectives []opencl.Objective
	// Readable lists further files and folders that a Process may read, for a
	// driver that is installed in an unusual place.
	Readable []string
	// DriverEnv names further environment variables that a Process gets. A name
	// that ends in an underscore is a prefix.
	DriverEnv []string
	// NoWorkarounds builds every kernel as it is, also one that tests show the
	// driver may miscompile.
	NoWorkarounds bool
	// Sanitize has a Process run kernels in Oclgrind, a simulator, in place of any
	// device. Its first report fails the job.
	Sanitize bool
}

func (c *Config) resolvePaths() (err error) {
	if c.CacheDir == "" {
		if c.CacheDir, err = os.UserCacheDir(); err != nil {
			return fmt.Errorf("no folder for the compile cache: %w", err)
		}
		c.CacheDir = filepath.Join(c.CacheDir, "clfleet", "kernels")
	}
	c.Readable = slices.Clone(c.Readable)
	for i := range c.Readable {
		if c.Readable[i], err = filepath.Abs(c.Readable[i]); err != nil {
			return err
		}
	}
	c.CacheDir, err = filepath.Abs(c.CacheDir)
	return err
}

func (c *Config) memoryOf(device opencl.Info) int64 {
	if c.MemoryLimit > 0 {
		return min(c.MemoryLimit, device.GlobalMemory)
	}
	return device.GlobalMemory / 10 * 9
}

// everything is the weight with which a reset shuts the gate.
const everything = math.MaxInt32

// An Executor runs requests on an accelerator in this process. Its methods are
// safe for concurrent use.
type Executor struct {
	acc  *opencl.Accelerator
	info opencl.Info
	cfg  Config
	pool *streams.Pool

	driver *drivertest.Driver
	store  *memory.Store
	limit  int64 // of the store
	totals *totals.Store

	gate     *semaphore.Weighted // a request holds 1, Reset and Close everything
	closed   bool                // guarded by gate
	turn     *semaphore.Weighted // is held for a call that takesTurns
	requests atomic.Uint64
	programs *refcache.Cache[programKey, *program]
	outputs  shm.Pool

	// These are set in a child.
	printout       *printout.Capture
	reports        *printout.Capture // Oclgrind's, with Sanitize
	inputsReadOnly bool
	runaway        func(*Failure) // is told of out-of-bounds writes that will end the process

	mu            sync.Mutex     // guards the rest
	memoryBackend memory.Backend // once it is known
	stats         Statistics
}

// New makes an executor. The accelerator stays the caller's, to close afterwards.
func New(acc *opencl.Accelerator, cfg Config) (*Executor, error) {
	if err := cfg.resolvePaths(); err != nil {
		return nil, err
	}
	pool, err := streams.New(acc, cfg.Pool)
	if err != nil {
		return nil, err
	}
	e := &Executor{
		acc: acc, info: acc.Info(), cfg: cfg, pool: pool, limit: cfg.memoryOf(acc.Info()),
		driver:   drivertest.New(acc, filepath.Join(cfg.CacheDir, "drivers")),
		gate:     semaphore.NewWeighted(everything),
		turn:     semaphore.NewWeighted(1),
		programs: refcache.New[programKey](refcache.Limits{Entries: keptPrograms}, (*program).free),
	}
	e.store = memory.NewStore(acc, e.limit)
	e.totals = totals.NewStore(acc, e.limit/4)
	e.outputs.Private = true
	e.stats.Profile.Objectives = slices.Clone(cfg.Objectives)
	return e, nil
}

// findMemoryBackend returns the host's memory if kernels can work in it, and else the device's own.
func (e *Executor) findMemoryBackend(ctx context.Context) (memory.Backend, error) {
	e.mu.Lock()
	memoryBackend := e.memoryBackend
	e.mu.Unlock()
	if memoryBackend != nil {
		return memoryBackend, nil
	}
	memoryBackend = e.store.Device()
	if e.info.Type == opencl.TypeCPU {
		direct, err := e.driver.Passes(ctx, drivertest.HostMemory)
		if err != nil {
			return nil, err
		}
		longLoops, err := e.driver.Passes(ctx, drivertest.LongLoop)
		if err != nil {
			return nil, err
		}
		if host, err := e.store.Host(e.inputsReadOnly, longLoops); direct && err == nil {
			memoryBackend = host
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.memoryBackend = cmp.Or(e.memoryBackend, memoryBackend)
	return e.memoryBackend, nil
}

// width is how many queues can keep the device busy with unrelated launches.
func (e *Executor) width() int {
	if e.info.Type == opencl.TypeCPU {
		return min(e.pool.Config().MaxQueues, e.info.ComputeUnits+1)
	}
	return e.pool.Config().MaxQueues
}

// Run runs a request. What is wrong with jobs is in the result's Parts; an error
// means that none of them has an outcome. It may match ErrCrashed, or
// streams.ErrTimeout if no queue came free.
//
// When ctx ends, Run stops between launches and returns context.Cause once the
// device is free. Only a Process can stop a kernel that has begun.
func (e *Executor) Run(ctx context.Context, req Request) (*Result, error) {
	return runner{e.limit, &e.outputs, e.runWindow}.run(ctx, req)
}

func (e *Executor) runWindow(ctx context.Context, req *Request, s *resultLayout, block *shm.Segment) (*windowReply, error) {
	e.store.Watch(block)
	return e.run(ctx, req, s, block.Bytes(), nil)
}

// enter takes weight of the gate.
func (e *Executor) enter(ctx context.Context, weight int64) error {
	if e.gate.Acquire(ctx, weight) != nil {
		return context.Cause(ctx)
	}
	if e.closed {
		e.gate.Release(weight)
		return ErrKilled
	}
	return nil
}

// Reset waits for the requests in flight, holds new ones back and resets the
// accelerator, along with what the executor keeps on it.
func (e *Executor) Reset(ctx context.Context, level opencl.ResetLevel) (report opencl.ResetReport, err error) {
	if _, err := opencl.ParseResetLevel(string(level)); err != nil {
		return report, err
	}
	if err := e.enter(ctx, everything); err != nil {
		return report, err
	}
	defer e.gate.Release(everything)
	reset := func() (err error) {
		report, err = e.acc.Reset(ctx, level)
		return err
	}
	if level.Includes(opencl.ResetContext) {
		e.dropPrograms()
	}
	if !level.Includes(opencl.ResetHard) {
		err = reset()
		return report, err
	}
	e.totals.Clear()
	e.store.Clear()
	err = e.pool.Recreate(ctx, reset)
	return report, err
}

// Close waits for the requests in flight and frees all that the executor holds.
// Results stay valid until they are released.
func (e *Executor) Close() error {
	if errors.Is(e.enter(context.Background(), everything), ErrKilled) {
		return nil
	}
	defer e.gate.Release(everything)
	e.closed = true
	e.dropPrograms()
	e.totals.Clear()
	e.store.Clear()
	return e.pool.Close()
}

func (e *Executor) dropPrograms() { e.programs.Drop(func(programKey) bool { return true }) }
