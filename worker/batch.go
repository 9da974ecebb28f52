package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
)

// maxAttempts bounds how often a job is started again after its worker died.
const maxAttempts = 4

// batch is a claim on its way through a device.
type batch struct {
	*jobs.Claim
	device *device
	pace   *pace
	cost   float64
	fleet  int // its size, as last seen
	// ctx ends when the batch should stop running, and storing when the worker gives up on its outcome too.
	ctx, storing context.Context
	trace        batchTrace
}

// errSuspect means that one of several jobs is at fault, so that all their results are void.
var errSuspect = errors.New("a job of the batch is at fault")

// handle ends the claim with a result, a failure or a split, or hands it back.
func (b *batch) handle() {
	defer b.device.gate.leave(b)
	err := b.work()
	b.device.worker.metrics.handled(b)
	b.trace.record(b, err)
	if err != nil && b.storing.Err() == nil {
		b.log().Warn("batch handed back", "error", err)
	}
}

func (b *batch) work() error {
	children, bytes, err := b.plan()
	if children != nil {
		return b.split(children)
	}
	if err == nil {
		// Results that the broker has not taken hold their memory, and so hold up intake.
		w := b.device.worker
		weight := min(max(bytes, w.batchMemory/64), w.batchMemory)
		if err = w.memory.Acquire(b.ctx, weight); err == nil {
			defer w.memory.Release(weight)
			var result *executor.Result
			if result, err = b.loadAndRun(); err == nil {
				defer result.Release()
				return b.complete(result)
			}
		}
	}
	return b.giveUp(err)
}

// plan returns the children of a batch that should not run as it is, or else its bytes.
func (b *batch) plan() (children []jobs.Span, bytes int64, err error) {
	timeout := b.Run.Options().Timeout
	// The slack spares a batch that was cut by a slightly different estimate.
	fit, bytes, err := b.Fit(b.ctx, batchSize(b.cost, 2*longestSlice(b.fleet, timeout)), batchBytes*3/2)
	if err != nil {
		return nil, 0, err
	}
	b.trace.sampled = b.Sampled(fit)
	switch {
	case fit < b.Count():
		if runJobs, sealed := b.Run.Jobs(); sealed && b.learn(nil).hopeless {
			children = spread(b.Span, runJobs)
		}
		if children == nil {
			b.fleet = b.Fleet(b.ctx)
			size := batchSize(b.cost, sliceOf(float64(b.Count())*b.cost, b.fleet, timeout))
			children = cut(b.Span, max(min(size, fit*2/3), 1), fan(b.fleet, b.cost))
		}
	case b.Redelivered && b.Count() > 1:
		b.trace.trouble("its worker was lost")
		children = divide(b.Span, maxFan)
	case b.Redelivered:
		b.trace.trouble("its worker was lost")
		var attempts int
		if attempts, err = b.Attempt(b.ctx); attempts > maxAttempts {
			err = &jobs.Failure{Code: executor.Crashed, Message: fmt.Sprintf("%d workers died or fell silent while they ran this job", attempts)}
		}
	}
	return children, bytes, err
}

func (b *batch) loadAndRun() (*executor.Result, error) {
	memory := &batchMemory{inputs: &b.device.worker.inputs, device: b.device.info.GlobalMemory}
	defer memory.release()
	start := time.Now()
	values, err := b.Load(b.ctx, memory)
	if b.trace.stage("fetch inputs", start); err != nil {
		return nil, err
	}
	options := b.Run.Options()
	return b.run(executor.Request{
		Plan: b.Run.Plan(), Batches: values, Owner: b.Run.Fingerprint(),
		Alone: options.Alone, Profile: options.Profile || b.profiled(),
	})
}

// learn changes the batch's pace, and returns a copy of it.
func (b *batch) learn(change func(*pace)) pace {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if change != nil {
		change(b.pace)
	}
	return *b.pace
}

func (b *batch) complete(result *executor.Result) error {
	succeeded := slices.ContainsFunc(result.Parts, func(p executor.Part) bool { return p.Failure == nil })
	b.learn(func(p *pace) {
		p.hopeless = p.hopeless && !succeeded
		p.observe(b.Count(), result.Busy)
		p.finished(time.Now(), b.Count(), b.Backlog >= 16*b.Count(), b.device.worker.maxWidth)
	})
	b.device.gate.leave(b)
	b.trace.result = result
	defer b.trace.stage("store", time.Now())
	if err := b.Complete(b.storing, result); err != nil {
		return err
	}
	for _, p := range result.Parts {
		b.settled(int64(p.Count), p.Failure)
	}
	return nil
}

func (b *batch) split(children []jobs.Span) error {
	b.trace.children = len(children)
	defer b.trace.stage("split", time.Now())
	return b.Split(b.storing, children, jobs.Hint{Cost: b.cost, Fleet: b.fleet})
}

// giveUp ends a batch that has no result.
func (b *batch) giveUp(err error) error {
	if b.ctx.Err() != nil {
		cause := context.Cause(b.ctx)
		b.trace.trouble(cause.Error())
		return b.Stopped(b.storing, cause)
	}
	if jobs.Unreadable(err) {
		return b.fail(jobs.UnreadableFailure(err))
	}
	f, isFailure := errors.AsType[*jobs.Failure](err)
	switch {
	case !isFailure && !errors.Is(err, errSuspect):
		b.Release(b.storing, slice)
		// The fault may last, so other devices get the first go at this batch and the next.
		b.device.gate.occupy(b)
		sleep(b.device.worker.taking, time.Second)
		return err
	case b.Count() > 1:
		b.trace.trouble(err.Error())
		return b.split(divide(b.Span, maxFan))
	}
	return b.fail(f)
}

func (b *batch) fail(f *jobs.Failure) error {
	if err := b.Fail(b.storing, f); err != nil {
		return err
	}
	b.settled(b.Count(), f)
	hopeless, err := b.Run.Hopeless(b.storing)
	b.learn(func(p *pace) { p.hopeless = hopeless })
	return err
}

// settled tells logs, metrics and the trace of jobs whose outcome is stored.
func (b *batch) settled(count int64, f *jobs.Failure) {
	b.device.worker.metrics.settled(b, count, f)
	if f != nil && b.trace.failure == nil {
		b.trace.failure = f
		b.log().Info("jobs failed", "code", f.Code, "error", f.Message)
	}
}

func (b *batch) log() *slog.Logger {
	return b.device.log.With("run", b.Run.ID(), "trace_id", b.Run.TraceID(), "first", b.First, "last", b.Last)
}
