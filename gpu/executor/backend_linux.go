package executor

import (
	"context"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/clfleet/clfleet/gpu/executor/internal/child"
	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// Catching the child here lets any program that imports this package have one.
func init() { child.Catch(openBackend) }

// A backend is the executor of a Process, in its child.
type backend struct{ executor *Executor }

func openBackend(device opencl.Device, cfg Config, runaway func(string)) (child.Backend[windowReply, Status], error) {
	acc, err := opencl.Open(device, opencl.Options{CacheDir: filepath.Join(cfg.CacheDir, "programs"), MemoryLimit: cfg.memoryOf(device.Info)})
	if err != nil {
		return nil, err
	}
	e, err := New(acc, cfg)
	if err != nil {
		return nil, err
	}
	// Pinning takes write access. A device that pins only copies from inputs.
	e.inputsReadOnly = !acc.Adapter().PinsHost
	e.runaway = func(f *Failure) { runaway(f.Message) }
	if e.printout, err = printout.Start(os.Stdout); err != nil {
		return nil, err
	}
	if cfg.Sanitize {
		e.memoryBackend = e.store.Bare()
		_ = debug.SetCrashOutput(os.Stderr, debug.CrashOptions{}) // else a panic only looks like a crash
		e.reports, err = printout.Start(os.Stderr)
	}
	return backend{e}, err
}

func (b backend) Run(ctx context.Context, r child.Request, outputs []byte, blocks [][]byte) (*windowReply, error) {
	req := &Request{
		Plan: r.Plan, Batches: r.Batches, Started: r.Started, Paused: r.Paused,
		Alone: r.Flags.Alone, Profile: r.Flags.Profile, CheckOnly: r.Flags.CheckOnly, Explain: r.Flags.Explain, Owner: r.Flags.Owner,
		totals: r.Flags.Totals,
	}
	s, err := layOutResults(req, b.executor.limit)
	if err != nil {
		return nil, err
	}
	return b.executor.run(ctx, req, &s, outputs, blocks)
}

func (b backend) Status() Status {
	status := b.executor.Status()
	status.Landlock = sandbox.Version()
	return status
}

func (b backend) Reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	return b.executor.Reset(ctx, level)
}

func (b backend) WritesInputs() bool   { return !b.executor.inputsReadOnly }
func (b backend) Unshare(block []byte) { b.executor.store.Unshare(block) }
