// Package local lends this machine's devices to the runs that submit waits for.
package local

import (
	"context"
	"sync"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// Takes reports whether this machine's devices may work on a run. A queue's
// name asks for other machines, and this one may be a cluster's login node.
func Takes(run *jobs.Run) bool {
	queue := run.Options().Queue
	return run.Client().Embedded() && queue == jobs.DefaultQueue || queue == jobs.SanitizeQueue
}

// Assist is worker.Assist for a run that this machine Takes, on Oclgrind where the run is for that.
func Assist(ctx context.Context, run *jobs.Run, config worker.Config) (stop func(), err error) {
	if !Takes(run) {
		return func() {}, nil
	}
	if run.Options().Queue == jobs.SanitizeQueue {
		config.Sanitize, config.Device = true, nil
	}
	return worker.Assist(ctx, run, config)
}

// Worker is one worker for many runs, so that only the first waits for a driver to load.
type Worker struct {
	Config worker.Config

	mu      sync.Mutex
	started *worker.Worker
}

// Prepare starts the worker ahead of the first run, where there is no other that could take any.
func (w *Worker) Prepare(ctx context.Context, client *jobs.Client) {
	if !client.Embedded() {
		return
	}
	if others, err := client.Workers(ctx); err != nil || len(others) > 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started == nil {
		w.started, _ = worker.StartAssistant(ctx, client, w.Config) // Serve tries again, and has somebody to tell
	}
}

// Serve starts the worker, if the run may use this machine and no worker would take its jobs.
func (w *Worker) Serve(ctx context.Context, run *jobs.Run) (err error) {
	if !Takes(run) || run.Options().Queue == jobs.SanitizeQueue {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started == nil && !run.Served(ctx) {
		w.started, err = worker.StartAssistant(ctx, run.Client(), w.Config)
	}
	return err
}

// Assist is Serve for as long as somebody waits for the run, whose own workers may go.
func (w *Worker) Assist(ctx context.Context, run *jobs.Run) (stop func(), err error) {
	if run.Options().Queue == jobs.SanitizeQueue {
		return Assist(ctx, run, w.Config)
	}
	if err := w.Serve(ctx, run); err != nil {
		return nil, err
	}
	return run.Watch(ctx, func(string) {
		if err := w.Serve(ctx, run); err != nil && ctx.Err() == nil {
			w.Config.Logger.Error("cannot work on the run", "run", run.ID(), "error", err)
		}
	}), nil
}

// Stop hands back what is still running. It comes after the last Serve.
func (w *Worker) Stop() error {
	if w.started == nil {
		return nil
	}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	return w.started.Drain(now)
}
