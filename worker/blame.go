package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
)

const (
	// compileLimit ends a compiler that never does.
	compileLimit = 15 * time.Minute
	// turnWait is how long a batch waits for the device before another worker may have it.
	turnWait = 2 * time.Second
	// maxKills is how often a lone job's executor may be killed from outside
	// before the job is taken for the cause, as it is when memory runs out.
	maxKills = 3
)

var (
	errLate = errors.New("it ran out of time")
	errBusy = errors.New("the device is busy with a job that must run alone")
)

// trial is one run of a batch that went wrong, and what else might have caused that.
type trial struct {
	err   error
	solo  bool // no other batch ran beside it
	fresh bool // and none before it, which might have corrupted the process
}

type verdict int

const (
	runAlone verdict = iota
	runAloneAfresh
	suspect // split it
	guilty
	innocent // the machine is at fault: hand it back
)

// judge charges only a job that failed with nothing else to blame.
func judge(t trial, count int64, kills int) verdict {
	crashed := errors.Is(t.err, executor.ErrCrashed)
	_, failed := errors.AsType[*jobs.Failure](t.err)
	switch {
	case errors.Is(t.err, executor.ErrKilled):
		return runAlone // a bystander; alone, it cannot be one again
	case !crashed && !failed && !errors.Is(t.err, errLate):
		return innocent
	case count > 1:
		return suspect
	case crashed && (!t.solo || !t.fresh), errors.Is(t.err, executor.ErrSigkill) && kills < maxKills:
		return runAloneAfresh
	case !t.solo:
		return runAlone
	}
	return guilty
}

// run returns the batch's result, errSuspect, the *jobs.Failure that its one job
// is charged with, or an error that is no fault of its jobs.
func (b *batch) run(req executor.Request) (*executor.Result, error) {
	d := b.device
	var held int64
	defer func() { d.turns.Release(held) }()
	for want, fresh, kills := int64(1), false, 0; ; want = allTurns {
		if held != want {
			d.turns.Release(held)
			waiting, cancel := context.WithTimeoutCause(b.ctx, turnWait, errBusy)
			err := d.turns.Acquire(waiting, want)
			if held = 0; err != nil {
				defer cancel()
				return nil, context.Cause(waiting)
			}
			cancel()
			held = want
		}
		p, err := d.executor(b.ctx, fresh)
		if err != nil {
			return nil, err
		}
		result, t := b.try(p, req)
		if t.err == nil || b.ctx.Err() != nil {
			return result, t.err
		}
		b.trace.trouble(t.err.Error())
		if errors.Is(t.err, executor.ErrSigkill) {
			kills++
		}
		switch v := judge(t, b.Count(), kills); v {
		case suspect:
			return nil, fmt.Errorf("%w: %s", errSuspect, t.err.Error())
		case innocent:
			return nil, t.err
		case guilty:
			return nil, b.charge(t.err)
		default:
			fresh = v == runAloneAfresh
			d.gate.occupy(b)
		}
	}
}

func (b *batch) charge(err error) *jobs.Failure {
	if f, ok := errors.AsType[*jobs.Failure](err); ok {
		return f
	}
	if errors.Is(err, errLate) {
		return &jobs.Failure{Code: executor.Timeout, Message: fmt.Sprintf("the job did not end within its timeout of %v", b.Run.Options().Timeout)}
	}
	return &jobs.Failure{Code: executor.Crashed, Message: err.Error()}
}

// try runs the batch once.
func (b *batch) try(p *process, req executor.Request) (*executor.Result, trial) {
	late := overdue(b.Count(), b.cost)
	limit := b.Run.Options().Timeout
	if b.Count() > 1 {
		limit = min(limit, late)
	}
	ctx, stop := context.WithCancelCause(b.ctx)
	defer stop(nil)
	clock := newStopwatch(limit, stop)
	defer clock.timer.Stop()
	req.Started, req.Paused = clock.start, clock.pause
	// A batch that takes far longer than was thought leaves no room for more.
	defer time.AfterFunc(late, func() { b.device.gate.occupy(b) }).Stop()

	ended := p.ended.Load()
	nth := p.begun.Add(1)
	b.device.countBusy(1)
	result, err := p.Run(ctx, req)
	b.device.countBusy(-1)
	t := trial{err: err, fresh: nth == 1, solo: ended == nth-1 && p.begun.Load() == nth}
	p.ended.Add(1)
	if err != nil {
		return nil, t
	}
	if result.Compiled {
		p.compiled.Add(1)
	}
	for _, part := range result.Parts {
		if f := part.Failure; f != nil && !part.Static && (f.Code == executor.OutOfBounds || f.Code == executor.OutOfMemory) {
			result.Release()
			t.err = f
			return nil, t
		}
	}
	return result, t
}

// stopwatch stops a batch that has used up its time. It stands still while the driver compiles.
type stopwatch struct {
	timer *time.Timer

	mu    sync.Mutex
	left  time.Duration
	since time.Time // zero while it stands still
}

func newStopwatch(limit time.Duration, stop context.CancelCauseFunc) *stopwatch {
	s := &stopwatch{left: limit}
	s.timer = time.AfterFunc(compileLimit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.since.IsZero() {
			stop(&jobs.Failure{Code: executor.Build, Message: fmt.Sprintf("the compiler did not finish within %v", compileLimit)})
		} else {
			stop(errLate)
		}
	})
	return s
}

func (s *stopwatch) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since.IsZero() {
		s.since = time.Now()
		s.timer.Reset(s.left)
	}
}

func (s *stopwatch) pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.since.IsZero() {
		s.left, s.since = s.left-time.Since(s.since), time.Time{}
		s.timer.Reset(compileLimit)
	}
}
