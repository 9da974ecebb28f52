package worker

import (
	"context"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// assistCheck is how often a local worker looks for a standing worker.
const assistCheck = time.Second

// StartAssistant is Start for a program that waits for one run after another. Like
// Assist, and unlike a standing worker, it opens the files of its own user's runs in place.
func StartAssistant(ctx context.Context, c *jobs.Client, cfg Config) (*Worker, error) {
	cfg = cfg.withDefaults()
	return start(ctx, c, cfg, intake.Lanes(cfg.Queue...), true)
}

// Assist works on one run for as long as no worker of its queue would, so that a
// program that waits for a run needs no set-up. It takes no other run's jobs.
// If there is neither a worker nor a device, the error matches opencl.ErrNoDevice.
// stop hands back what is still running.
func Assist(ctx context.Context, run *jobs.Run, cfg Config) (stop func(), err error) {
	cfg.Queue = []string{run.Options().Queue}
	cfg = cfg.withDefaults()
	ctx, cancel := context.WithCancel(ctx)
	lane := records.Lane{Queue: cfg.Queue[0], Priority: string(run.Options().Priority), Key: records.Key(run.Fingerprint())}
	var w *Worker
	adapt := func() (err error) {
		switch served := run.Served(ctx); {
		case !served && w == nil:
			w, err = start(ctx, run.Client(), cfg, []records.Lane{lane}, true)
		case served && w != nil:
			err, w = w.Drain(ctx), nil
		}
		return err
	}
	if err := adapt(); err != nil {
		cancel()
		return nil, err
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		for broker.Sleep(ctx, assistCheck) == nil {
			if err := adapt(); err != nil && ctx.Err() == nil {
				cfg.Logger.Warn("cannot work on the run", "run", run.ID(), "error", err)
				sleep(ctx, 10*assistCheck)
			}
		}
		if w != nil {
			_ = w.Drain(ctx) // its executors are killed whatever it says
		}
	})
	return func() { cancel(); watching.Wait() }, nil
}
