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

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/cmd/submit/internal/outdir"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
)

// waiter follows one run to its end and writes its outputs.
type waiter struct {
	*app
	client *jobs.Client
	run    *jobs.Run
	target outdir.Target
	update *outdir.Update // set where the run has only the jobs that the target lacks
	began  time.Time
	// cancels makes Ctrl-C cancel the run.
	cancels bool
	// fresh means that this command stored the run.
	fresh bool
	// finish, if set, stores the rest of the run's inputs.
	finish func(context.Context) error

	interrupted bool // by Ctrl-C; read it once wait has returned
	settled     atomic.Int64
	notes       tell.Notes
	remarks     tell.Remarks
}

// result is a run whose outputs are on disk.
type result struct {
	outdir.Report
	run     *jobs.Run
	dir     string
	took    time.Duration
	profile *opencl.Profile
	// comparison is set for a replay with --compare.
	comparison *comparison
}

func (w *waiter) wait(ctx context.Context) (_ *result, err error) {
	var interrupted <-chan struct{}
	if w.cancels {
		var release func()
		interrupted, release = w.signals.takeInterrupt()
		defer release()
		defer func() {
			// Ctrl-C came too early for the watcher, or twice.
			if sig, ok := errors.AsType[signalError](context.Cause(ctx)); ok && sig.signal == syscall.SIGINT && err != nil {
				w.cancel(ctx)
			}
		}()
	}
	ctx, stored := w.feed(ctx)
	defer func() {
		// A bad input is the cause of whatever then became of the wait.
		if fault := stored(); fault != nil && !errors.Is(fault, jobs.ErrUnfed) && !errors.Is(fault, jobs.ErrDeleted) {
			err = fault
		}
	}()
	owners, err := outdir.Owners(ctx, w.client, w.run)
	if err != nil {
		return nil, err
	}
	// An earlier run of the same id may have given way to this one, and left files.
	w.target.Owners = append(owners, w.target.Owners...)
	stop, err := w.assist(ctx)
	if err != nil {
		return nil, err
	}
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { w.watch(watching, interrupted) })
	watcher.Go(func() {
		if n, _ := w.run.Jobs(); stored() == nil && w.cancels {
			w.say("run %s is stored, with %s", w.run.ID(), tell.Count(n, "job"))
		}
	})
	fetch := outdir.Fetch
	if w.update != nil {
		fetch = w.update.Fetch
	}
	report, err := fetch(ctx, w.run, w.target, w.seen)
	stopWatching()
	watcher.Wait()
	w.endProgress()
	stop()
	if err != nil {
		return nil, w.advise(err)
	}
	if text := tell.Fetched(ctx, w.run); text != "" {
		w.say("%s", text)
	}
	return &result{Report: report, run: w.run, dir: w.target.Dir, took: time.Since(w.began), profile: w.remarks.Profile}, nil
}

// feed stores the rest of the inputs beside the wait, whose context ends if that fails. stored waits for it.
func (w *waiter) feed(ctx context.Context) (waiting context.Context, stored func() error) {
	if w.finish == nil {
		return ctx, func() error { return nil }
	}
	waiting, fail := context.WithCancelCause(ctx)
	var feeder errgroup.Group
	feeder.Go(func() error {
		err := w.finish(ctx)
		w.finish = nil // it holds the files' headers
		if err != nil && !errors.Is(err, jobs.ErrUnfed) {
			fail(err)
		}
		return err
	})
	return waiting, feeder.Wait
}

// advise says what can be done about a fetch that failed.
func (w *waiter) advise(err error) error {
	switch id := w.run.ID(); {
	case errors.Is(err, jobs.ErrDeleted), errors.Is(err, jobs.ErrTransient):
		return err
	case w.update != nil:
		return fmt.Errorf("%w\nThe same command brings the folder up to date", err)
	case errors.Is(err, jobs.ErrChanged):
		return fmt.Errorf("%w\nIt held results of the run: `submit replay %s` makes them again", err, id)
	case errors.Is(err, jobs.ErrOutOfReach):
		return fmt.Errorf("%w\nIt holds results of the run: give --spool, or start a worker that can reach it, and then `submit get %s`", err, id)
	default:
		return fmt.Errorf("%w\nThe run is still stored: `submit get %s --out DIR` writes its outputs", err, id)
	}
}

// assist lends this machine's devices to an unfinished run that may use them.
func (w *waiter) assist(ctx context.Context) (stop func(), err error) {
	stop = func() {}
	if !local.Takes(w.run) {
		return stop, nil
	}
	if !w.fresh {
		if status, err := w.run.Status(ctx); err != nil || status.State.Final() {
			return stop, err
		}
	}
	config := w.worker
	config.Logger = w.logger(slog.LevelError)
	stop, err = local.Assist(ctx, w.run, config)
	if err != nil && w.fresh && ctx.Err() == nil {
		// Left in the store, it would start by surprise when a worker does.
		err = errors.Join(err, w.run.Delete(ctx))
	}
	return stop, err
}

// watch says why the run waits when nothing has come for a while, and cancels it on Ctrl-C.
func (w *waiter) watch(ctx context.Context, interrupted <-chan struct{}) {
	tick := time.NewTicker(2 * time.Second)
	defer tick.Stop()
	var before int64
	var reason string
	for {
		w.showProgress()
		select {
		case <-ctx.Done():
			return
		case <-interrupted:
			interrupted, w.interrupted = nil, true
			w.say("cancelling run %s and writing what is done; Ctrl-C again leaves that for `submit get`", w.run.ID())
			w.cancel(ctx)
		case <-tick.C:
			if now := w.settled.Load(); now != before {
				before, reason = now, ""
			} else if status, err := w.run.Status(ctx); err == nil && status.Waiting != reason {
				reason = status.Waiting
				if reason != "" {
					w.say("waiting: %s", reason)
				}
			}
		}
	}
}

func (w *waiter) cancel(ctx context.Context) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer stop()
	if err := w.run.Cancel(ctx); err != nil && !errors.Is(err, jobs.ErrDeleted) {
		w.say("run %s could not be cancelled: %v; try `submit cancel %[1]s`", w.run.ID(), err)
	}
}

func (w *waiter) showProgress() {
	n, _ := w.run.Jobs()
	w.progress(w.settled.Load(), n)
}

func (w *waiter) seen(o *jobs.Outcome) {
	if text := w.remarks.Add(w.run, o, &w.notes); text != "" {
		w.say("%s", text)
	}
	w.settled.Add(o.Count)
	w.showProgress()
}
