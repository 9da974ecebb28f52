package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
)

// waiter shows the wait for one run, and cancels a new one on Ctrl-C.
type waiter struct {
	*app
	run   *jobs.Run // nil until there is one
	began time.Time

	started     bool // the run is new
	interrupted bool // by Ctrl-C; read it once wait has returned
	settled     atomic.Int64
	remarks     tell.Remarks
}

// wait calls write, which waits for a run and writes its outputs.
func (w *waiter) wait(ctx context.Context, write func(results.Wait) (results.Report, error)) (results.Report, error) {
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	report, err := write(results.Wait{
		Assist:  w.assist,
		Note:    w.note,
		Waiting: w.waiting,
		Started: func(run *jobs.Run) {
			w.run, w.started = run, true
			interrupted, release := w.signals.takeInterrupt()
			watcher.Go(func() {
				defer release()
				w.cancelOn(watching, interrupted)
			})
		},
		Stored: func(run *jobs.Run) {
			n, _ := run.Jobs()
			w.say("run %s is stored, with %s", run.ID(), results.Count(n, "job"))
		},
		Seen: w.see,
	})
	stopWatching()
	watcher.Wait()
	w.endProgress()
	// Ctrl-C came too early for the watcher, or twice.
	if sig, ok := errors.AsType[signalError](context.Cause(ctx)); ok && sig.signal == syscall.SIGINT && err != nil && w.started {
		w.cancel(ctx)
	}
	return report, w.advise(err, report.Run)
}

// assist lends this machine's devices to a run that may use them.
func (w *waiter) assist(ctx context.Context, run *jobs.Run) (stop func(), err error) {
	w.advance(0)
	config := w.worker
	config.Logger = w.logger(slog.LevelError)
	return local.Assist(ctx, run, config)
}

// see shows what an outcome has to say, and counts it.
func (w *waiter) see(o *jobs.Outcome) {
	if text := w.remarks.Of(o); text != "" {
		w.say("%s", text)
	}
	w.advance(o.Count)
}

func (w *waiter) advance(settled int64) {
	n, _ := w.run.Jobs()
	w.progress(w.settled.Add(settled), n)
}

// advise says what can be done about an error. run is nil unless that came in the wait for it.
func (w *waiter) advise(err error, run *jobs.Run) error {
	refused, isRefusal := errors.AsType[*results.RefusedError](err)
	switch {
	case err == nil, errors.Is(err, jobs.ErrDeleted), errors.Is(err, jobs.ErrTransient):
		return err
	case run == nil && isRefusal && refused.Exists && w.run == nil:
		return fmt.Errorf("%w; add --overwrite to replace them, or choose another --out", err)
	case run == nil && isRefusal:
		return fmt.Errorf("%w; choose another --out", err)
	case run == nil:
		return err
	case errors.Is(err, jobs.ErrChanged):
		return fmt.Errorf("%w\nIt held results of the run: `submit replay %s` makes them again", err, run.ID())
	case errors.Is(err, jobs.ErrOutOfReach):
		return fmt.Errorf("%w\nIt holds results of the run: give --spool, or start a worker that can reach it, and then `submit get %s`", err, run.ID())
	}
	return fmt.Errorf("%w\nThe run is still stored: `submit get %s --out DIR` writes its outputs", err, run.ID())
}

func (w *waiter) cancelOn(ctx context.Context, interrupted <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-interrupted:
		w.interrupted = true
		w.say("cancelling run %s and writing what is done; Ctrl-C again leaves that for `submit get`", w.run.ID())
		w.cancel(ctx)
	}
}

func (w *waiter) cancel(ctx context.Context) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer stop()
	if err := w.run.Cancel(ctx); err != nil && !errors.Is(err, jobs.ErrDeleted) {
		w.say("run %s could not be cancelled: %v; try `submit cancel %[1]s`", w.run.ID(), err)
	}
}
