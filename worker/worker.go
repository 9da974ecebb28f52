package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// Worker serves queues until it is drained.
type Worker struct {
	id, host string
	started  time.Time
	queues   []string
	local    bool
	store    *runstore.Store
	tracer   trace.Tracer
	log      *slog.Logger
	launch   func(ctx context.Context, selector string) (Executor, error)
	maxWidth int
	devices  []*device
	metrics  *metrics

	compileLimit time.Duration
	lastWork     atomic.Int64 // as a time since started
	untold       atomic.Int64 // jobs that have succeeded since tellProgress

	batchMemory int64
	memory      *semaphore.Weighted
	inputs      sharedInputs

	// A worker stops in two steps: it takes no more, then it drops what it has.
	taking, running         context.Context
	stopTaking, stopRunning context.CancelFunc
	loops                   sync.WaitGroup
	subscriptions           []*nats.Subscription
	stopServing             func() // its files; nil in a local worker, whose program serves them
	closing                 sync.Once
}

// Start opens the devices and begins to serve. ctx bounds only the start; Drain
// stops the worker. Without a device, the error matches opencl.ErrNoDevice.
func Start(ctx context.Context, c *jobs.Client, cfg Config) (*Worker, error) {
	cfg = cfg.withDefaults()
	w, err := start(ctx, c, cfg, intake.Lanes(cfg.Queue...), false)
	if err != nil {
		return nil, err
	}
	w.stopServing, err = w.store.Records.Serve(w.store.Records.Access)
	if err != nil {
		return nil, errors.Join(err, w.Drain(ctx))
	}
	w.loops.Go(w.reconcile)
	if len(w.devices) == 0 || cfg.Launch != nil {
		return w, nil
	}
	if s, err := w.devices[0].process.Load().executor.Status(ctx); err == nil && s.Landlock == 0 {
		w.log.Warn("this system has no Landlock, so a job can reach all that this user can")
	}
	return w, nil
}

func start(ctx context.Context, c *jobs.Client, cfg Config, lanes []records.Lane, local bool) (*Worker, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	exec, err := cfg.executor(c.Conn().Home)
	if err != nil {
		return nil, err
	}
	store, err := runstore.Open(ctx, c.Conn())
	if err != nil {
		return nil, err
	}
	store.Records.Access.Shares, err = resolveShares(cfg.Share)
	if err != nil {
		return nil, err
	}
	store.Owner = local
	store.RemoveAbandoned(ctx) // before their jobs can be taken
	host, _ := os.Hostname()   // only a label
	w := &Worker{
		id: newID(host), host: host, started: time.Now(), queues: cfg.Queue, local: local, store: store, tracer: c.Tracing().Tracer(), launch: cfg.Launch,
		maxWidth: exec.Pool.MaxQueues, batchMemory: int64(cfg.BatchMemory), memory: semaphore.NewWeighted(int64(cfg.BatchMemory)),
		inputs: sharedInputs{limit: int64(cfg.InputCache)}, compileLimit: defaultCompileLimit,
	}
	w.log = cfg.Logger.With("worker", w.id)
	w.running, w.stopRunning = context.WithCancel(context.WithoutCancel(ctx))
	w.taking, w.stopTaking = context.WithCancel(w.running)
	if err := w.open(ctx, cfg, exec, lanes); err != nil {
		return nil, errors.Join(err, w.Drain(ctx))
	}
	w.noteWork() // idleness counts from here
	context.AfterFunc(w.taking, c.AddWorker(w.takeDirect))
	w.loops.Go(w.keepTelling)
	for _, d := range w.devices {
		d.log.Info("serving", "name", d.info.Name, "queues", strings.Join(w.queues, ","))
		w.loops.Go(func() { d.tend(w.taking) })
		w.loops.Go(func() { d.serve(w.taking, w.running) })
	}
	return w, nil
}

func (w *Worker) open(ctx context.Context, cfg Config, exec executor.Config, lanes []records.Lane) (err error) {
	if !slices.Contains(cfg.Device, NoDevice) {
		if err := w.openDevices(ctx, cfg.Device, exec, lanes); err != nil {
			return err
		}
	}
	w.metrics, err = newMetrics(w, cfg.MeterProvider)
	if err != nil {
		return err
	}
	return w.announce(w.running)
}

func (w *Worker) openDevices(ctx context.Context, selectors []string, exec executor.Config, lanes []records.Lane) error {
	opening := panics.NewGroup()
	var mu sync.Mutex
	open := func(selector string) {
		opening.Go(func() error {
			d, err := w.openDevice(ctx, selector, lanes, exec)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			w.devices = append(w.devices, d)
			return nil
		})
	}
	if w.launch == nil {
		w.launch = func(ctx context.Context, selector string) (Executor, error) {
			return executor.Start(ctx, selector, exec)
		}
		// Loading a driver is most of a start, so the first device does it while the others are looked for.
		open(cmp.Or(selectors...))
		found, err := exec.Discover(ctx, selectors...)
		openErr := opening.Wait()
		if err != nil { // the first device fails of the same cause
			return err
		}
		if openErr != nil {
			return openErr
		}
		selectors = nil
		for _, info := range found {
			if info.ID != w.devices[0].info.ID {
				selectors = append(selectors, info.ID)
			}
		}
	}
	for _, selector := range selectors {
		open(selector)
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	slices.SortFunc(w.devices, func(a, b *device) int { return strings.Compare(a.info.ID, b.info.ID) })
	return nil
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9-]+`)

func newID(host string) string {
	name, _, _ := strings.Cut(host, ".")
	name = notInID.ReplaceAllString(cmp.Or(name, "worker"), "-")
	return name[:min(len(name), 40)] + "-" + strings.ToLower(rand.Text()[:6])
}

// ID names the worker in outcomes, traces and `submit workers`.
func (w *Worker) ID() string { return w.id }

func (w *Worker) reconcile() {
	for broker.Sleep(w.taking, runstore.ReconcileEvery) == nil {
		w.inputs.trim(sharedInputAge)
		err := panics.Catch(func() error { return errors.Join(w.store.Reconcile(w.taking), w.store.Collect(w.taking)) })
		panics.Log(w.log, err)
		if err != nil && w.taking.Err() == nil {
			w.log.Warn("the store was not reconciled", "error", err)
		}
	}
}

func (w *Worker) noteWork() { w.lastWork.Store(int64(time.Since(w.started))) }

// AwaitIdle returns nil once the worker has had no work for so long. Batches that it passes on are no work.
// If it has batches, and for as long no broker to take their results, the error matches jobs.ErrUnavailable.
func (w *Worker) AwaitIdle(ctx context.Context, d time.Duration) error {
	for connected := time.Now(); ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
		busy := slices.ContainsFunc(w.devices, func(d *device) bool { return d.inHand.Load() > 0 })
		switch {
		case !busy && time.Since(w.started)-time.Duration(w.lastWork.Load()) >= d:
			return nil
		case w.store.Conn.NATS.IsConnected():
			connected = time.Now()
		case busy && time.Since(connected) >= d:
			return fmt.Errorf("%w: it has been away for %s, so the batches in hand will run again", jobs.ErrUnavailable, d)
		}
	}
	return context.Cause(ctx)
}

// Drain takes no more batches, finishes those in hand and frees the devices.
// If ctx ends first, it stops them and hands them back. No job is lost either way.
func (w *Worker) Drain(ctx context.Context) (err error) {
	w.stopTaking()
	defer context.AfterFunc(ctx, w.stopRunning)()
	w.loops.Wait()
	w.closing.Do(func() {
		w.tellProgress()
		broker.Unsubscribe(w.subscriptions...)
		if w.stopServing != nil {
			w.stopServing()
		}
		w.stopRunning()
		err = w.metrics.close()
		for _, d := range w.devices {
			err = errors.Join(err, d.close())
		}
		w.inputs.trim(0)
	})
	return err
}

// Info describes the worker and its devices now.
func (w *Worker) Info(ctx context.Context) jobs.WorkerInfo {
	info := jobs.WorkerInfo{
		ID: w.id, Host: w.host, Version: version.String(), Started: w.started, Queues: w.queues,
		Shares: w.store.Records.Access.Shares, Assists: w.local, SlurmJob: os.Getenv("SLURM_JOB_ID"),
		Draining: w.taking.Err() != nil, Devices: make([]jobs.DeviceInfo, len(w.devices)),
	}
	var asking sync.WaitGroup
	for i, d := range w.devices {
		asking.Go(func() { info.Devices[i] = d.describe(ctx) })
	}
	asking.Wait()
	return info
}

// Reset resets each device in turn. It loses no job.
func (w *Worker) Reset(ctx context.Context, level opencl.ResetLevel) (reports []opencl.ResetReport, err error) {
	for _, d := range w.devices {
		report, err := d.reset(ctx, level)
		if err != nil {
			return reports, fmt.Errorf("device %s: %w", d.info.ID, err)
		}
		d.log.Info("reset", "level", level, "took", report.Duration)
		reports = append(reports, report)
	}
	return reports, nil
}

// Healthy returns an error if restarting the worker might help: a device is unwell, and has not healed yet.
func (w *Worker) Healthy() error {
	for _, d := range w.devices {
		if err := d.illness.Load(); err != nil {
			return fmt.Errorf("device %s: %w", d.info.ID, *err)
		}
	}
	return nil
}

// Ready returns an error if the worker would not take a batch now.
func (w *Worker) Ready(ctx context.Context) error {
	if w.taking.Err() != nil {
		return errors.New("the worker is draining")
	}
	if !w.store.Conn.NATS.IsConnected() {
		return errors.New("the broker is not connected")
	}
	if err := w.store.Records.Check(ctx); err != nil {
		return fmt.Errorf("the store does not answer: %w", err)
	}
	return w.Healthy()
}
