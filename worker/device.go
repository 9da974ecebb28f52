package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// device takes batches as fast as one device can run them, and keeps its executor alive.
type device struct {
	worker    *Worker
	info      opencl.Info
	log       *slog.Logger
	intake    *intake.Intake
	admission *admission
	storing   *semaphore.Weighted // see storingBytes
	estimates *lru.Cache[records.Key, *estimate]
	inHand    atomic.Int64 // batches
	awaiting  atomic.Int64 // batches that wait for a file
	directs   sync.RWMutex // is read-locked by each direct batch, and locked for good once the device takes no more

	starting sync.Mutex
	process  atomic.Pointer[process]
	restarts atomic.Int64

	illness      atomic.Pointer[error]
	relapses     atomic.Int64 // tries to heal since a batch last worked
	needsTending chan struct{}

	mu      sync.Mutex    // guards what follows
	running int           // batches in the executor
	busy    time.Duration // for which there was one, until counted
	counted time.Time
}

func (w *Worker) openDevice(ctx context.Context, selector string, lanes []records.Lane, cfg executor.Config) (*device, error) {
	estimates, _ := lru.New[records.Key, *estimate](256) // fails only for a size below 1
	e, err := w.launch(ctx, selector)
	if err != nil {
		return nil, err
	}
	d := &device{worker: w, info: e.Info(), admission: newAdmission(), storing: semaphore.NewWeighted(storingBytes()), estimates: estimates, needsTending: make(chan struct{}, 1)}
	d.log = w.log.With("device", d.info.ID)
	class := classOf(d.info, cfg, os.Environ())
	d.intake, err = intake.Open(ctx, w.store, intake.Device{Worker: w.id, Label: d.label(), Info: d.info, Class: class}, lanes)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	d.process.Store(newProcess(e, d.fallIll))
	return d, nil
}

// executor returns a live process, which has run no job yet if fresh is set.
func (d *device) executor(ctx context.Context, fresh bool) (*process, error) {
	d.starting.Lock()
	defer d.starting.Unlock()
	p := d.process.Load()
	if p.alive() && (!fresh || !p.used.Load()) {
		return p, nil
	}
	return d.restart(ctx)
}

func (d *device) replace(ctx context.Context) (*process, error) {
	d.starting.Lock()
	defer d.starting.Unlock()
	return d.restart(ctx)
}

// restart replaces the executor. The caller holds d.starting.
func (d *device) restart(ctx context.Context) (*process, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	closeErr := d.process.Load().close()
	starting, cancel := context.WithTimeoutCause(ctx, canaryLimit, fmt.Errorf("it gave no answer for %v: the driver may hang", canaryLimit))
	defer cancel()
	e, err := d.worker.launch(starting, d.info.ID)
	if err != nil {
		err = fmt.Errorf("the executor cannot be started: %w", errors.Join(err, closeErr))
		if ctx.Err() == nil {
			d.fallIll(err)
		}
		return nil, err
	}
	p := newProcess(e, d.fallIll)
	d.process.Store(p)
	d.restarts.Add(1)
	return p, nil
}

// serve takes batches until taking ends, and returns when it has dealt with them all.
func (d *device) serve(taking, running context.Context) {
	var batches sync.WaitGroup
	defer batches.Wait()
	defer d.directs.Lock()
	defer d.intake.Retire()
	var warned time.Time // an outage fails every try alike
	for d.admission.awaitRoom(taking) == nil {
		b, err := d.take(taking, running)
		if err == nil {
			batches.Go(b.handle)
			continue
		}
		panics.Log(d.log, err)
		if errors.Is(err, broker.ErrRefused) { // so that submitters hear of it too
			d.fallIll(err)
		}
		if taking.Err() == nil && (records.Unreadable(err) || time.Since(warned) > 10*time.Second) {
			d.log.Warn("no batch taken", "error", err)
			warned = time.Now()
		}
		if !records.Unreadable(err) {
			sleep(taking, 250*time.Millisecond)
		}
	}
}

func (d *device) take(taking, running context.Context) (*batch, error) {
	if _, err := d.executor(taking, false); err != nil {
		return nil, err
	}
	claim, ctx, err := d.intake.Next(taking, running)
	if err != nil {
		return nil, err
	}
	if illness := d.illness.Load(); illness != nil { // it came during the wait
		claim.Release(running)
		return nil, *illness
	}
	b := &batch{claim: claim, run: claim.Run, jobs: claim.Jobs, device: d, ctx: ctx, storing: running}
	b.estimate = d.estimateOf(claim.Run.Root.Key)
	cost, width := b.estimate.current(claim.Hint().Cost)
	b.cost, b.fleet, b.suspect = cost, claim.Hint().Fleet, claim.Hint().Suspect
	b.slot = d.admission.enter(share(b.jobs.Count(), b.cost, width))
	if b.suspect {
		b.slot.fill()
	}
	d.inHand.Add(1)
	return b, nil
}

func (d *device) estimateOf(run records.Key) *estimate {
	e, known := d.estimates.Get(run)
	if !known {
		e = newEstimate()
		d.estimates.Add(run, e)
	}
	return e
}

// run runs a request of a batch.
func (d *device) run(ctx context.Context, p *process, req executor.Request) (*executor.Result, company, error) {
	d.countBusy(1)
	defer d.countBusy(-1)
	result, company, err := p.run(ctx, req, req.CheckOnly)
	if p.worn() {
		d.callTender()
	}
	return result, company, err
}

func (d *device) reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error) {
	if level != opencl.ResetFull {
		p, err := d.executor(ctx, false)
		if err != nil {
			return opencl.ResetReport{}, err
		}
		return p.executor.Reset(ctx, level)
	}
	start := time.Now()
	_, err := d.replace(ctx)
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
	status, err := d.process.Load().executor.Status(ctx)
	info := jobs.DeviceInfo{Status: status, Batches: int(d.inHand.Load()), Restarts: d.restarts.Load(), Busy: d.countBusy(0)}
	info.Refusals = d.intake.Refusals()
	if illness := d.illness.Load(); illness != nil {
		err = fmt.Errorf("unwell: %w", *illness)
	} else if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("its executor does not answer: the driver may hang, or the machine is overloaded")
	}
	if err != nil {
		info.Info = d.info
		info.Error, _, _ = strings.Cut(err.Error(), "\n")
	}
	return info
}

func (d *device) close() error {
	d.intake.Close()
	d.starting.Lock() // a reset may be under way
	defer d.starting.Unlock()
	return d.process.Load().close()
}

// sleep is for callers that look at ctx themselves.
func sleep(ctx context.Context, d time.Duration) { _ = broker.Sleep(ctx, d) }
