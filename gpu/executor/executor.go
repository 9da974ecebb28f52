// Package executor runs a plan for batches of jobs on one OpenCL device.
//
// An [Executor] works in this process. A [Process] is one in a confined child,
// which survives kernels that crash or never end. Both cut a [Request] into
// pieces that fit the device, lay each array of a piece's jobs out in one guarded
// slab, and let those jobs share every launch that can be shared safely. A job's
// results are the same, bit for bit, as if it had run alone.
package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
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

	// inHost is set if kernels work directly in the memory of a buffer made over
	// the host's. OpenCL does not promise that; PoCL's CPU devices do it.
	inHost bool
	// mirrored is mirroredPiece. Tests lower it.
	mirrored int64
	// compilesLate is set if the driver compiles again for each local size.
	compilesLate bool

	gate   *semaphore.Weighted // a request holds 1, Reset and Close everything
	closed bool                // guarded by gate
	memory *semaphore.Weighted // bytes on the device, up to limit
	limit  int64

	programs  programCache
	residents residentCache
	blocks    shm.Pool
	pins      pins
	printout  *printout.Capture // nil unless the process's standard output is ours

	mu    sync.Mutex // guards stats
	stats Statistics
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
	e := &Executor{acc: acc, info: acc.Info(), cfg: cfg, pool: pool, gate: semaphore.NewWeighted(everything)}
	e.compilesLate = acc.Adapter().Name == "pocl"
	e.inHost = e.compilesLate && e.info.Type == opencl.TypeCPU
	e.limit = cfg.memoryOf(e.info)
	e.memory = semaphore.NewWeighted(e.limit)
	e.residents.limit = e.limit / 2
	e.blocks.Private, e.mirrored = true, mirroredPiece
	e.pins.acc = acc
	e.stats.Profile.Objectives = slices.Clone(cfg.Objectives)
	return e, nil
}

// Run runs a request. What is wrong with jobs is in the result's Parts; an error
// means that none of them has an outcome. It may match ErrCrashed, or
// streams.ErrTimeout if no queue came free.
//
// When ctx ends, Run stops between launches and returns context.Cause once the
// device is free. Only a Process can stop a kernel that has begun.
func (e *Executor) Run(ctx context.Context, req Request) (*Result, error) {
	s, err := surveyOf(&req, e.limit)
	if err != nil {
		return nil, err
	}
	outputs, err := e.blocks.Get(s.bytes)
	if err != nil {
		return nil, err
	}
	outputs.Watch(&e.pins)
	result, err := e.run(ctx, &req, &s, outputs.Bytes(), nil)
	return s.complete(result, outputs, err)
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
		e.programs.clear()
	}
	if !level.Includes(opencl.ResetHard) {
		err = reset()
		return report, err
	}
	e.residents.dropIdle()
	e.pins.clear()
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
	e.programs.clear()
	e.residents.dropIdle()
	e.pins.clear()
	return e.pool.Close()
}

// Status is a snapshot of an executor and its device.
type Status struct {
	Info opencl.Info `json:"info"`
	// Health includes the buffer pool's and compile cache's counters, and the live handles.
	Health     opencl.Health  `json:"health"`
	Sensors    opencl.Sensors `json:"sensors"`
	Pool       streams.Stats  `json:"pool"`
	Statistics Statistics     `json:"statistics"`
	// Landlock is the version of the kernel's interface that confines a Process,
	// or 0 where nothing does.
	Landlock int `json:"landlock"`
	// Goroutines counts those of the executor's whole process.
	Goroutines int `json:"goroutines"`
}

// Statistics are always kept, from the executor's start.
type Statistics struct {
	Requests int64 `json:"requests"`
	Jobs     int64 `json:"jobs"`
	Launches int64 `json:"launches"`
	// FusedJobs counts the jobs that shared a launch.
	FusedJobs int64 `json:"fused_jobs"`
	// Memory is the bytes that the jobs in flight have reserved, of MemoryLimit.
	Memory      int64 `json:"memory"`
	MemoryLimit int64 `json:"memory_limit"`
	// Resident describes the shared inputs that are kept on the device.
	Resident ResidentStats `json:"resident"`
	// Profile has every request's latency and the objectives. It has the commands
	// of profiled requests only, or of all if the pool's queues are profiling.
	Profile opencl.Profile `json:"profile"`
}

// Status waits for no kernel and no compiler.
func (e *Executor) Status() Status {
	s := Status{Info: e.info, Health: e.acc.Health(), Sensors: e.acc.Sensors(), Pool: e.pool.Stats(), Goroutines: runtime.NumGoroutine()}
	e.tally(func(stats *Statistics) {
		s.Statistics = *stats
		s.Statistics.Profile = *stats.Profile.Clone()
	})
	s.Statistics.MemoryLimit, s.Statistics.Resident = e.limit, e.residents.snapshot()
	return s
}

func (e *Executor) tally(update func(*Statistics)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	update(&e.stats)
}

// reserve waits until the device has room for size bytes.
func (e *Executor) reserve(ctx context.Context, size int64) error {
	if err := e.memory.Acquire(ctx, size); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	e.tally(func(s *Statistics) { s.Memory += size })
	return nil
}

func (e *Executor) unreserve(size int64) {
	e.tally(func(s *Statistics) { s.Memory -= size })
	e.memory.Release(size)
}
