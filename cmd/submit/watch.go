package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/sweep"
)

// lastUpdateTime is how long the update that is going on may take after Ctrl-C, before it is cancelled.
const lastUpdateTime = 2 * time.Second

// watch updates the output folder until Ctrl-C or until it is idle, with a line for each update.
func (a *app) watch(ctx context.Context, watcher *sweep.Watcher, f *runFlags) error {
	interrupted, release := a.signals.takeInterrupt()
	defer release()
	return a.connect(ctx, func(client *jobs.Client) (err error) {
		warm := &local.Worker{Config: a.worker}
		warm.Config.Logger = a.logger(slog.LevelError)
		defer func() { err = errors.Join(err, warm.Stop()) }()
		if f.Queue == jobs.DefaultQueue {
			warm.Prepare(ctx, client)
		}
		var tasks sync.WaitGroup
		defer tasks.Wait()
		ctx, end := context.WithCancel(ctx)
		defer end()

		w := &waiter{app: a, began: time.Now()}
		var current atomic.Pointer[jobs.Run]
		tasks.Go(func() { cancelLate(ctx, interrupted, &current) })
		var verdict error // of the last update
		folder := results.Folder{Dir: f.out, Overwrite: f.overwrite}
		_, err = folder.Watch(ctx, client, results.Watch{
			Jobs: watcher, ExitWhenIdle: f.idle, Stop: interrupted,
			Spec: func(spec jobs.Spec) jobs.Spec {
				w.began, spec.Options = time.Now(), f.Options
				return spec
			},
			Updated: func(r results.Report) error {
				current.Store(nil)
				w.endProgress()
				if verdict = w.report(ctx, &result{Report: r, dir: f.out}, f.json); errors.Is(verdict, errReported) {
					return nil
				}
				return verdict
			},
		}, results.Wait{
			Assist: warm.Assist, Note: a.note,
			Waiting: a.waiting,
			Started: func(run *jobs.Run) {
				current.Store(run)
				w.run, w.remarks = run, tell.Remarks{}
				w.settled.Store(0)
			},
			Seen: w.see,
		})
		w.endProgress()
		if err != nil {
			return w.advise(err, nil)
		}
		return verdict
	})
}

// cancelLate cancels the run that goes on too long after Ctrl-C. Its results so far are then written.
func cancelLate(ctx context.Context, interrupted <-chan struct{}, current *atomic.Pointer[jobs.Run]) {
	select {
	case <-ctx.Done():
		return
	case <-interrupted:
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(lastUpdateTime):
		}
		if run := current.Load(); run != nil {
			_ = run.Cancel(ctx) // it is tried again
		}
	}
}
