// Package slurm asks Slurm for workers while jobs wait.
//
// Slurm's queue is the only record of the requests. They have a job name made from the fleet's
// folder and queues, so a process that starts again finds them. Each round lists them, counts
// the unfinished jobs, and does what [plan] says. Only counts of jobs come from runs: the script
// and the options are fixed at the start.
package slurm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// Round is how often to call squeue while there are jobs or requests. All of a cluster's users share its controller.
const Round = 10 * time.Second

// Config is the operator's settings.
type Config struct {
	Workers int      // the most requests, pending and running together
	Options []string // for sbatch, each passed by CheckOption
	Queues  []string // those that Command serves
	Command []string // starts a worker on a node
	Logs    string   // an absolute folder that the nodes share, for the workers' output
	Round   time.Duration
	Logger  *slog.Logger
}

// An Allocator keeps as many requests in Slurm's queue as the waiting jobs can use.
type Allocator struct {
	cfg    Config
	name   string
	client *jobs.Client

	// Only the loop uses these.
	history
	listed    bool             // the history has every request that Slurm has
	listError error            // of the last squeue
	settled   map[string]int64 // the jobs that had ended at the last look, by unfinished run

	summary       atomic.Pointer[string]
	subscriptions []*nats.Subscription
	submitting    context.Context
	stop, abort   context.CancelFunc // the first lets an sbatch finish
	loop          sync.WaitGroup
}

// Start begins to watch the queues, until Stop.
func Start(client *jobs.Client, cfg Config) (*Allocator, error) {
	if err := os.MkdirAll(cfg.Logs, 0o700); err != nil {
		return nil, fmt.Errorf("make the folder for the workers' logs: %w", err)
	}
	sum := sha256.Sum256(fmt.Append(nil, cfg.Logs, slices.Sorted(slices.Values(cfg.Queues))))
	a := &Allocator{cfg: cfg, name: fmt.Sprintf("clfleet-%x", sum[:4]), client: client, history: history{round: cfg.Round}}
	a.summary.Store(new(a.describe()))
	for _, queue := range cfg.Queues {
		sub, err := client.Conn().NATS.Subscribe(records.Slurm(queue), func(m *nats.Msg) {
			_ = m.Respond([]byte(*a.summary.Load())) // the asker times out
		})
		if err != nil {
			broker.Unsubscribe(a.subscriptions...)
			return nil, err
		}
		a.subscriptions = append(a.subscriptions, sub)
	}
	a.submitting, a.abort = context.WithCancel(context.Background())
	ctx, stop := context.WithCancel(a.submitting)
	a.stop = stop
	a.loop.Go(func() { a.run(ctx) })
	cfg.Logger.Info("asking Slurm for workers while jobs wait", "most", cfg.Workers, "queues", strings.Join(cfg.Queues, ","), "job_name", a.name)
	return a, nil
}

// Stop cancels every request, since workers can do nothing without the process that lets them in.
// It first waits for an sbatch that is under way, whose request could otherwise arrive afterwards.
func (a *Allocator) Stop(ctx context.Context) error {
	defer a.abort()
	defer context.AfterFunc(ctx, a.abort)()
	broker.Unsubscribe(a.subscriptions...)
	a.stop()
	a.loop.Wait()
	if err := a.cancelAll(ctx); err != nil {
		return fmt.Errorf("%w; `scancel --name %s` cancels the requests that are left", err, a.name)
	}
	return nil
}

func (a *Allocator) run(ctx context.Context) {
	for {
		err := panics.Catch(func() error { return a.look(ctx) })
		panics.Log(a.cfg.Logger, err)
		if err != nil && ctx.Err() == nil {
			a.cfg.Logger.Warn("the requests to Slurm were not adjusted", "error", err)
		}
		a.summary.Store(new(a.describe()))
		pause := a.round
		if err == nil && a.idle() {
			pause /= 10 // Slurm is left alone, so the next run can be seen sooner
		}
		if broker.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// idle reports whether there is neither a job nor a request.
func (a *Allocator) idle() bool { return len(a.settled) == 0 && len(a.requests) == 0 && a.listed }

func (a *Allocator) look(ctx context.Context) error {
	runs, err := a.backlog(ctx)
	if err != nil || a.idle() {
		return err
	}
	return a.adjust(ctx, runs)
}

// backlog returns the runs of our queues that have unfinished jobs, and notes whether any job has ended.
func (a *Allocator) backlog(ctx context.Context) ([]jobs.Status, error) {
	runs, err := a.client.Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, func(run jobs.Status) bool { return !a.serves(run.Queue) || unsettled(run) == 0 })
	before := a.settled
	a.settled = map[string]int64{}
	for _, run := range runs {
		a.settled[run.Run] = run.Jobs - unsettled(run)
	}
	for id, then := range before {
		if now, waits := a.settled[id]; !waits || now > then {
			a.moved = time.Now()
		}
	}
	if len(runs) == 0 { // the next run starts afresh
		a.moved, a.refusals, a.deaths = time.Now(), backoff{}, backoff{}
	}
	return runs, nil
}

func (a *Allocator) serves(queue string) bool { return slices.Contains(a.cfg.Queues, queue) }

// adjust is one round.
func (a *Allocator) adjust(ctx context.Context, runs []jobs.Status) error {
	listed, err := a.list(ctx)
	a.listError = err
	if err != nil {
		return err
	}
	a.listed = true
	for _, r := range a.update(listed, time.Now()) {
		a.noteEnd(r)
	}
	workers, err := a.client.Workers(ctx)
	if err != nil {
		return err
	}
	workers = slices.DeleteFunc(workers, func(w jobs.WorkerInfo) bool { return !slices.ContainsFunc(w.Queues, a.serves) })
	ask, cancel := plan(situation{limit: a.cfg.Workers, mayAsk: a.mayAsk(time.Now()), runs: runs, workers: workers, requests: a.requests})
	if len(cancel) > 0 {
		return a.cancel(ctx, cancel)
	}
	for ; ask > 0 && ctx.Err() == nil; ask-- {
		id, err := a.submit(a.submitting)
		if err != nil {
			a.listed = false // it may have made the request all the same
			a.refusals.fail(err.Error(), time.Now(), a.round)
			return err
		}
		a.refusals = backoff{}
		a.requests = append(a.requests, request{id: id, state: statePending, asked: time.Now()})
		a.cfg.Logger.Info("asked Slurm for a worker", "slurm_job", id)
	}
	return nil
}

// cancel forgets the requests, so that their end is no death. The next list has any that started after all.
func (a *Allocator) cancel(ctx context.Context, ids []string) error {
	if err := cancelPending(ctx, ids); err != nil {
		return err
	}
	a.requests = slices.DeleteFunc(a.requests, func(r request) bool { return slices.Contains(ids, r.id) })
	a.listed = false
	a.cfg.Logger.Info("cancelled requests that are no longer needed", "slurm_jobs", strings.Join(ids, ","))
	return nil
}

// noteEnd backs off after a worker that died, and keeps only such a one's log.
func (a *Allocator) noteEnd(r request) {
	log := filepath.Join(a.cfg.Logs, r.id+".log")
	if !a.died(r) {
		_ = os.Remove(log) // the operator may have sent it elsewhere
		return
	}
	reason := fmt.Sprintf("Slurm job %s ended (%s) before any job did", r.id, r.state)
	if r.failed() {
		reason = fmt.Sprintf("Slurm job %s ended (%s)", r.id, r.state)
	}
	switch text, err := os.ReadFile(log); {
	case err == nil:
		reason += fmt.Sprintf(", and %s says: %s", log, lastWords(string(text)))
	case errors.Is(err, os.ErrNotExist) && r.failed():
		reason += fmt.Sprintf(", and left no log in %s: check that the nodes share CLFLEET_HOME", a.cfg.Logs)
	}
	a.deaths.fail(reason, time.Now(), a.round)
	a.cfg.Logger.Warn("a worker died", "reason", reason, "wait", a.deaths.wait)
}
