// Package worker runs batches from a fleet's queues on this machine's devices.
//
// Each device has an executor in a child process, so a kernel that crashes or
// never ends costs only that process. A device takes a batch when it can start
// it, splits one that is too large or has a bad job in it, stores the outcome
// and then acks. A worker can run inside any program.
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
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/jobs"
)

// Worker serves queues until it is drained.
type Worker struct {
	id, host string
	started  time.Time
	queues   []string
	client   *jobs.Client
	log      *slog.Logger
	launch   func(ctx context.Context, selector string) (Executor, error)
	maxWidth int
	devices  []*device
	metrics  *metrics

	batchMemory int64
	memory      *semaphore.Weighted
	inputs      sharedInputs

	// A worker stops in two stages: it takes no more, then it drops what it has.
	taking, running         context.Context
	stopTaking, stopRunning context.CancelFunc
	loops                   sync.WaitGroup
	withdraw                func()
	closing                 sync.Once
}

// Start opens the devices and begins to serve. ctx bounds only the start; Drain
// stops the worker. Without a device, the error matches opencl.ErrNoDevice.
func Start(ctx context.Context, c *jobs.Client, cfg Config) (*Worker, error) {
	cfg = cfg.withDefaults()
	w, err := start(ctx, c, cfg, func(worker, device string) (*jobs.Intake, error) { return c.Intake(worker, device, cfg.Queue...) })
	if err != nil {
		return nil, err
	}
	w.loops.Go(w.tidy)
	if s, err := w.devices[0].process.Load().Status(ctx); err == nil && s.Landlock == 0 && cfg.Launch == nil {
		w.log.Warn("this system has no Landlock, so a job can reach all that this user can")
	}
	return w, nil
}

func start(ctx context.Context, c *jobs.Client, cfg Config, intake func(worker, device string) (*jobs.Intake, error)) (*Worker, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	exec, err := cfg.executor(c.Conn().Home)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // only a label
	w := &Worker{
		id: newID(host), host: host, started: time.Now(), queues: cfg.Queue, client: c, launch: cfg.Launch,
		maxWidth: exec.Pool.MaxQueues, batchMemory: int64(cfg.BatchMemory), memory: semaphore.NewWeighted(int64(cfg.BatchMemory)),
		inputs: sharedInputs{limit: int64(cfg.InputCache)}, withdraw: func() {},
	}
	w.log = cfg.Logger.With("worker", w.id)
	w.running, w.stopRunning = context.WithCancel(context.WithoutCancel(ctx))
	w.taking, w.stopTaking = context.WithCancel(w.running)
	if err := w.open(ctx, cfg, exec, intake); err != nil {
		return nil, errors.Join(err, w.Drain(ctx))
	}
	for _, d := range w.devices {
		d.log.Info("serving", "name", d.info.Name, "queues", strings.Join(w.queues, ","))
		w.loops.Go(func() { d.keepAlive(w.taking) })
		w.loops.Go(func() { d.serve(w.taking, w.running) })
	}
	return w, nil
}

func (w *Worker) open(ctx context.Context, cfg Config, exec executor.Config, intake func(worker, device string) (*jobs.Intake, error)) (err error) {
	var opening errgroup.Group
	var mu sync.Mutex
	open := func(selector string) {
		opening.Go(func() error {
			d, err := w.openDevice(ctx, selector)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			w.devices = append(w.devices, d)
			d.intake, err = intake(w.id, d.label())
			return err
		})
	}
	selectors := cfg.Device
	if w.launch == nil {
		w.launch = func(ctx context.Context, selector string) (Executor, error) {
			return executor.Start(ctx, selector, exec)
		}
		// Loading a driver is most of a start, so the first device does it while the others are looked for.
		open(cmp.Or(selectors...))
		found, err := exec.Discover(ctx, selectors...)
		if err = cmp.Or(err, opening.Wait()); err != nil {
			return err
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
	if w.metrics, err = newMetrics(w, cfg.MeterProvider); err != nil {
		return err
	}
	withdraw, err := w.client.Announce(w.running, w.id, w)
	if err == nil {
		w.withdraw = withdraw
	}
	return err
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9-]+`)

func newID(host string) string {
	name, _, _ := strings.Cut(host, ".")
	name = notInID.ReplaceAllString(cmp.Or(name, "worker"), "-")
	return name[:min(len(name), 40)] + "-" + strings.ToLower(rand.Text()[:6])
}

// ID names the worker in outcomes, traces and `submit workers`.
func (w *Worker) ID() string { return w.id }

func (w *Worker) tidy() {
	for sleep(w.taking, jobs.TidyEvery); w.taking.Err() == nil; sleep(w.taking, jobs.TidyEvery) {
		w.inputs.trim(sharedInputAge)
		if err := w.client.Tidy(w.taking); err != nil && w.taking.Err() == nil {
			w.log.Warn("the store was not tidied", "error", err)
		}
	}
}

// Drain takes no more batches, finishes those in hand and frees the devices.
// If ctx ends first, it stops them and hands them back. No job is lost either way.
func (w *Worker) Drain(ctx context.Context) (err error) {
	w.stopTaking()
	defer context.AfterFunc(ctx, w.stopRunning)()
	w.loops.Wait()
	w.closing.Do(func() {
		w.withdraw()
		w.stopRunning()
		err = w.metrics.close()
		for _, d := range w.devices {
			if d.intake != nil {
				d.intake.Close()
			}
			d.starting.Lock() // a reset may be under way
			err = errors.Join(err, d.process.Load().Close())
			d.starting.Unlock()
		}
		w.inputs.trim(0)
	})
	return err
}

// Info describes the worker and its devices now.
func (w *Worker) Info(ctx context.Context) jobs.WorkerInfo {
	info := jobs.WorkerInfo{
		ID: w.id, Host: w.host, Version: version.String(), Started: w.started, Queues: w.queues,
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

// Healthy returns an error if restarting the worker might help: a device's executor cannot be started.
func (w *Worker) Healthy() error {
	for _, d := range w.devices {
		if err := d.broken.Load(); err != nil {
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
	if !w.client.Conn().NATS.IsConnected() {
		return errors.New("the broker is not connected")
	}
	if _, err := w.client.Conn().JS.AccountInfo(ctx); err != nil {
		return fmt.Errorf("JetStream does not answer: %w", err)
	}
	return w.Healthy()
}
