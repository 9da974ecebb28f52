package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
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

// process is one life of a device's executor.
type process struct {
	Executor
	begun, ended, compiled atomic.Int64 // requests
}

// maxCompiled is how many requests with new kernels a process serves. PoCL never
// unloads a kernel, and a process has only some 65,000 memory mappings.
const maxCompiled = 1000

func (p *process) alive() bool {
	select {
	case <-p.Dead():
		return false
	default:
		return true
	}
}

// device takes batches as fast as one device can run them, and keeps its executor alive.
type device struct {
	worker *Worker
	info   opencl.Info
	log    *slog.Logger
	intake *jobs.Intake
	gate   *gate
	// turns admits batches to the executor. One that is under suspicion takes them all.
	turns *semaphore.Weighted

	starting sync.Mutex
	process  atomic.Pointer[process]
	restarts atomic.Int64
	broken   atomic.Pointer[error] // why the last start failed

	mu      sync.Mutex    // guards what follows, and the paces' fields
	running int           // batches in the executor
	busy    time.Duration // for which there was one, until counted
	counted time.Time
	paces   *lru.Cache[string, *pace]
}

const allTurns = 1 << 20

func (w *Worker) openDevice(ctx context.Context, selector string) (*device, error) {
	paces, err := lru.New[string, *pace](256)
	if err != nil {
		return nil, err
	}
	e, err := w.launch(ctx, selector)
	if err != nil {
		return nil, err
	}
	d := &device{worker: w, info: e.Info(), gate: newGate(), turns: semaphore.NewWeighted(allTurns), paces: paces}
	d.log = w.log.With("device", d.info.ID)
	d.process.Store(&process{Executor: e})
	return d, nil
}

// executor returns a live process, which has run nothing yet if fresh is set.
func (d *device) executor(ctx context.Context, fresh bool) (*process, error) {
	d.starting.Lock()
	defer d.starting.Unlock()
	p := d.process.Load()
	if p.alive() && (!fresh || p.begun.Load() == 0) {
		return p, nil
	}
	return d.restart(ctx)
}

// restart replaces the executor. The caller holds d.starting.
func (d *device) restart(ctx context.Context) (*process, error) {
	closeErr := d.process.Load().Close()
	e, err := d.worker.launch(ctx, d.info.ID)
	if err != nil {
		if err = errors.Join(err, closeErr); ctx.Err() == nil && d.broken.Swap(&err) == nil {
			d.log.Error("the executor cannot be started; trying on", "error", err)
		}
		return nil, err
	}
	p := &process{Executor: e}
	d.process.Store(p)
	d.broken.Store(nil)
	d.restarts.Add(1)
	return p, nil
}

// keepAlive replaces an executor as soon as it dies, so that an idle device is ready and its health is known.
func (d *device) keepAlive(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.process.Load().Dead():
		}
		if _, err := d.executor(ctx, false); err != nil {
			sleep(ctx, time.Second)
		}
	}
}

// serve takes batches until taking ends, and returns when it has dealt with them all.
func (d *device) serve(taking, running context.Context) {
	var batches sync.WaitGroup
	defer batches.Wait()
	var warned time.Time // an outage fails every try alike
	for d.gate.wait(taking) == nil {
		b, err := d.take(taking, running)
		if err == nil {
			batches.Go(b.handle)
			continue
		}
		if taking.Err() == nil && (jobs.Unreadable(err) || time.Since(warned) > 10*time.Second) {
			d.log.Warn("no batch taken", "error", err)
			warned = time.Now()
		}
		if !jobs.Unreadable(err) {
			sleep(taking, 250*time.Millisecond)
		}
	}
}

func (d *device) take(taking, running context.Context) (*batch, error) {
	worn := d.process.Load().compiled.Load() >= maxCompiled && d.turns.TryAcquire(allTurns)
	_, err := d.executor(taking, worn)
	if worn {
		d.turns.Release(allTurns)
	}
	if err != nil {
		sleep(taking, time.Second)
		return nil, err
	}
	claim, ctx, err := d.intake.Next(taking, running)
	if err != nil {
		return nil, err
	}
	b := &batch{Claim: claim, device: d, ctx: ctx, storing: running}
	d.mu.Lock()
	defer d.mu.Unlock()
	var known bool
	if b.pace, known = d.paces.Get(claim.Run.Fingerprint()); !known {
		b.pace = &pace{}
		d.paces.Add(claim.Run.Fingerprint(), b.pace)
	}
	b.cost, b.fleet = b.pace.cost(claim.Hint().Cost), claim.Hint().Fleet
	d.gate.enter(b, share(claim.Count(), b.cost, b.pace.width()))
	return b, nil
}

func (d *device) reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	if level != opencl.ResetFull {
		p, err := d.executor(ctx, false)
		if err != nil {
			return opencl.ResetReport{}, err
		}
		return p.Reset(ctx, level)
	}
	start := time.Now()
	d.starting.Lock()
	defer d.starting.Unlock()
	_, err := d.restart(ctx)
	return opencl.ResetReport{
		Device: d.info.ID, Level: level, Duration: time.Since(start),
		Actions: []string{"stopped the executor; its batches run again", "found the device again in a new executor"},
	}, err
}

// countBusy notes that batches entered or left the executor, and returns how long it has had any.
func (d *device) countBusy(entered int) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if d.running > 0 {
		d.busy += now.Sub(d.counted)
	}
	d.running, d.counted = d.running+entered, now
	return d.busy
}

func (d *device) describe(ctx context.Context) jobs.DeviceInfo {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	info := jobs.DeviceInfo{Restarts: d.restarts.Load(), Busy: d.countBusy(0)}
	info.Batches, _ = d.gate.load()
	var err error
	if info.Status, err = d.process.Load().Status(ctx); err != nil {
		info.Info, info.Error = d.info, err.Error()
	}
	return info
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
