package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/panics"
)

// Executor runs batches on one device. *executor.Process is one, and says what each method must do.
type Executor interface {
	Info() opencl.Info
	Run(context.Context, executor.Request) (*executor.Result, error)
	Status(context.Context) (executor.Status, error)
	Reset(context.Context, opencl.ResetLevel) (opencl.ResetReport, error)
	Dead() <-chan struct{}
	Close() error
}

const (
	// maxCompiled is how many requests with new kernels a process serves. PoCL never
	// unloads a kernel, and a process has only some 65,000 memory mappings.
	maxCompiled = 1000
	// An executor is hung when it leaves so many questions in a row unanswered.
	// A worker that was frozen itself misses only one.
	hungAfter   = 4
	answerLimit = 2 * time.Second
)

var errHung = fmt.Errorf("the driver hangs: its executor gave no answer for %v", hungAfter*answerLimit)

// process is one life of a device's executor.
type process struct {
	executor Executor
	// hung ends if the executor stops answering, just before it is killed.
	hung context.Context

	begun, ended, compiled atomic.Int64 // requests
	used                   atomic.Bool  // by a job's kernel

	stopWatching context.CancelFunc
	watcher      sync.WaitGroup
}

// newProcess watches an executor until it is closed, and calls onHang if it hangs.
func newProcess(e Executor, onHang func(error)) *process {
	hung, hang := context.WithCancel(context.Background())
	watching, stop := context.WithCancel(context.Background())
	p := &process{executor: e, hung: hung, stopWatching: stop}
	p.watcher.Go(func() {
		if p.hangs(watching) {
			onHang(errHung)
			hang()
			_ = e.Close() // its successor's start says what is still wrong
		}
	})
	return p
}

// hangs returns true when the executor does, and false when ctx ends.
func (p *process) hangs(ctx context.Context) bool {
	for silent := 0; silent < hungAfter; {
		if silent == 0 {
			sleep(ctx, answerLimit)
		}
		asking, cancel := context.WithTimeout(ctx, answerLimit)
		_, err := p.executor.Status(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return false
		case errors.Is(err, context.DeadlineExceeded):
			silent++
		default:
			silent = 0
		}
	}
	return true
}

func (p *process) alive() bool {
	select {
	case <-p.executor.Dead():
		return false
	default:
		return p.hung.Err() == nil
	}
}

func (p *process) worn() bool { return p.compiled.Load() >= maxCompiled }

// company is what else a process did before and during a request.
type company struct {
	solo  bool // nothing during it
	fresh bool // no job before it
}

// run runs a request. One that is harmless runs no job's kernel, and leaves the process fresh.
func (p *process) run(ctx context.Context, req executor.Request, harmless bool) (*executor.Result, company, error) {
	fresh := !p.used.Load()
	if !harmless {
		p.used.Store(true)
	}
	ended := p.ended.Load()
	nth := p.begun.Add(1)
	var result *executor.Result
	err := panics.Catch(func() (err error) {
		result, err = p.executor.Run(ctx, req)
		return err
	})
	solo := ended == nth-1 && p.begun.Load() == nth
	p.ended.Add(1)
	if err == nil && result.Compiled {
		p.compiled.Add(1)
	}
	if err != nil && p.hung.Err() != nil {
		err = errHung
	}
	return result, company{solo: solo, fresh: fresh}, err
}

func (p *process) close() error {
	p.stopWatching()
	p.watcher.Wait()
	return p.executor.Close()
}
