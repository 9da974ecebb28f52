package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// maxAttempts bounds how often a job is started again after its worker died.
const maxAttempts = 4

// storingBytes bounds the batches of a device that have left their slots, and are being stored.
// That is work for all cores, and it takes two batches to keep the disk busy as well.
func storingBytes() int64 { return max(2*storingBatch, int64(runtime.GOMAXPROCS(0))*(24<<20)) }

// storingBatch is the most that one batch counts for in that.
const storingBatch = 64 << 20

// batch is a claim on its way through a device.
type batch struct {
	claim    *intake.Claim
	run      *runstore.Run
	jobs     records.Range
	device   *device
	slot     *slot
	estimate *estimate
	cost     float64
	fit      intake.Fit
	fleet    int  // its size, as last seen
	suspect  bool // see runstore.Hint
	// These are for a stream: the most time that it takes, and the job from which its windows are counted.
	longest   time.Duration
	bandStart int64
	probes    bool // it runs its first job alone, since the cost is unknown
	// ctx ends when the batch should stop running, and storing when the worker gives up on its outcome too.
	ctx, storing context.Context
	trace        batchTrace
}

// handle ends the claim with a result, a failure or a split, or passes it on or hands it back.
func (b *batch) handle() {
	defer b.device.inHand.Add(-1)
	defer b.slot.leave()
	defer b.claim.DropOutputFile()
	err := panics.Catch(b.work)
	if panics.Is(err) {
		err = b.afterPanic(err)
	}
	b.logPanic(panics.Catch(func() error { b.report(err); return nil }))
}

// report tells the device, the metrics, the trace and the log how the batch ended.
func (b *batch) report(err error) {
	if errors.Is(err, broker.ErrRefused) { // it would refuse the next result too
		b.device.fallIll(err)
	}
	if !b.trace.passed {
		b.device.worker.noteWork()
		b.device.worker.metrics.handled(b)
	}
	b.trace.record(b, err)
	if err != nil && b.storing.Err() == nil {
		b.log().Warn("batch handed back", "error", err)
	}
}

func (b *batch) work() error {
	if ended, err := b.passOnSight(); ended {
		return err
	}
	if b.estimate.missingFile.Load() != nil { // cutting it would only make more batches that wait
		return b.awaitFile()
	}
	if !b.claim.CanStore(b.ctx) {
		return b.passOn()
	}
	children, err := b.plan()
	if err != nil {
		return b.act(b.ruleOn(err))
	}
	if children != nil {
		return b.split(children)
	}
	// Results that the broker has not taken hold their memory, and so hold up intake.
	w := b.device.worker
	weight := min(max(b.fit.Bytes, w.batchMemory/64), w.batchMemory)
	if err := w.memory.Acquire(b.ctx, weight); err != nil {
		return b.act(b.ruleOn(err))
	}
	freeMemory := sync.OnceFunc(func() { w.memory.Release(weight) })
	defer freeMemory()
	r := b.loadAndRun()
	if r.verdict == awaitFile { // which may take days
		freeMemory()
		return b.awaitFile()
	}
	defer r.release()
	return b.act(r)
}

// plan returns the children of a batch that should not run as it is.
func (b *batch) plan() (children []records.Range, err error) {
	timeout, count := b.run.Root.Timeout, b.jobs.Count()
	band, partial := b.claim.Band(b.ctx), b.claim.PartialBytes(b.ctx)
	if limit := hostmemory.Limit(); partial > limit { // it would be killed, and so would each worker after it
		return nil, lacksMemory("the run's reductions need about %s, and the worker may use %s", partial, limit)
	}
	if err := b.measure(band, partial); err != nil {
		return nil, err
	}
	fit := b.fit.Jobs
	b.trace.sampled = b.claim.Sampled(fit)
	switch {
	case fit < count:
		if runJobs, sealed := b.run.Jobs(); sealed && b.estimate.hopeless.Load() {
			children = spread(b.jobs, runJobs)
		}
		if children == nil {
			b.fleet = b.claim.Fleet(b.ctx)
			work := float64(count) * b.cost
			size := batchSize(b.cost, max(sliceOf(work, b.fleet, timeout), reducingSlice(partial, work/float64(b.fleet), timeout)))
			size = max(min(size, fit*2/3), 1)
			if band.Count() > fit {
				band = records.Range{First: b.jobs.First, Last: b.jobs.First}
			}
			children = cutAlong(band, b.jobs, size, fan(b.fleet, float64(size)*b.cost))
		}
	case b.claim.Redelivered && count > 1:
		b.trace.trouble("its worker was lost")
		children = divide(b.jobs, threshold.SplitBatches)
	case b.claim.Redelivered:
		b.trace.trouble("its worker was lost")
		err = b.countAttempt()
	}
	return children, err
}

// measure finds how many of the batch's jobs fit in its time and memory. One job's reductions have so many bytes.
func (b *batch) measure(band records.Range, partial int64) (err error) {
	timeout, memory := b.run.Root.Timeout, b.device.worker.batchMemory
	// The slack spares a batch that was cut by a slightly different estimate.
	b.longest = 2 * max(longestSlice(b.fleet, timeout), reducingSlice(partial, math.Inf(1), timeout))
	most := batchSize(b.cost, b.longest)
	if b.run.Plan.Reductions() == nil {
		limit := func(job int64) int64 { return max(bytesFor(job, memory)*3/2, bandBytes(band, job, memory)) }
		b.fit, err = b.claim.Fit(b.ctx, most, limit)
		return err
	}
	// A job that ran alone to be measured would cost a whole partial result.
	if b.cost == 0 && partial >= threshold.ProbedPartialBytes && b.claim.Hint().Fleet == 0 && !b.claim.Redelivered {
		b.fleet = b.claim.Fleet(b.ctx)
		b.probes = b.fleet == 1 && b.jobs.Count() > 1 && !b.estimate.wary.Load()
	}
	if b.probes {
		most = threshold.CheckedJobs
	}
	b.fit, err = b.claim.FitWindows(b.ctx, most, memory)
	b.bandStart = b.jobs.First
	if step := band.Count(); b.fit.Window < b.fit.Jobs && step <= 2*b.fit.Window {
		b.bandStart, b.fit.Window = band.First, max(b.fit.Window/step, 1)*step
	}
	if b.estimate.wary.Load() { // its programs have to be checked before any job runs
		b.fit.Jobs = min(b.fit.Jobs, b.fit.Window)
	}
	return err
}

func (b *batch) countAttempt() error {
	attempts, err := b.claim.Attempt(b.ctx)
	if attempts > maxAttempts {
		return &jobs.Failure{Code: executor.Crashed, Message: fmt.Sprintf("%d workers died or fell silent while they ran this job", attempts)}
	}
	return err
}

// loadAndRun lets a GPU decode chunks. If it refuses the batch then, that runs again with the host's codec, whose word counts.
func (b *batch) loadAndRun() ruling {
	run := b.runWhole
	if b.jobs.Count() > b.fit.Window || b.probes {
		run = b.runStream
	}
	r, packed := run()
	if r.verdict != refuse || !packed {
		return r
	}
	r.release()
	b.estimate.hostDecodes.Store(true)
	return b.loadAndRun()
}

// runWhole also reports whether any input was packed.
func (b *batch) runWhole() (r ruling, packed bool) {
	memory := b.newMemory()
	defer memory.release()
	start := time.Now()
	values, err := b.claim.Load(b.ctx, b.jobs, memory)
	b.trace.span("fetch inputs", start)
	if err != nil {
		return b.ruleOn(err), false
	}
	req := b.request(values)
	req.Profile = b.run.Root.Profile || b.profiled()
	req.Outputs = b.claim.OutputFile
	return b.execute(req), slices.ContainsFunc(values, graph.Batch.HasPacked)
}

// act carries out a ruling, and so ends the claim.
func (b *batch) act(r ruling) error {
	switch {
	case r.verdict == store:
		return b.complete(r)
	case b.ctx.Err() != nil:
		cause := context.Cause(b.ctx)
		b.trace.trouble(cause.Error())
		return b.claim.Stopped(b.storing, cause)
	case r.verdict == awaitFile:
		return b.awaitFile()
	case r.verdict == refuse:
		return b.refuse(r)
	case r.verdict == split:
		return b.split(b.suspects(r.failure))
	}
	err := errors.New(r.failure.Message)
	if r.verdict == heal {
		b.device.fallIll(err)
	}
	return b.handBack(err)
}

// suspects cuts a batch that has a bad job in it. A panic may come before a run has been cut
// at all, and then a few jobs from all over it show soonest whether every job is bad.
func (b *batch) suspects(f *jobs.Failure) []records.Range {
	if b.probes {
		return cut(b.jobs, 1, 1)
	}
	if runJobs, sealed := b.run.Jobs(); sealed && f.Code == executor.Internal {
		if children := spread(b.jobs, runJobs); children != nil {
			return children
		}
	}
	return divide(b.jobs, threshold.SplitBatches)
}

// afterPanic ends the claim of a batch whose work panicked. If even that panics, nothing can be stored.
func (b *batch) afterPanic(cause error) error {
	err := panics.Catch(func() error { return b.act(b.ruleOn(cause)) })
	if !panics.Is(err) {
		return err
	}
	b.logPanic(err)
	return b.handBack(err)
}

// logPanic logs the stack of a panic, unless it is the same as the run's last.
func (b *batch) logPanic(err error) {
	if panics.Is(err) && b.estimate.lastPanic.Swap(err.Error()) != err.Error() {
		panics.Log(b.log(), err)
	}
}

func (b *batch) handBack(err error) error {
	b.claim.Release(b.storing)
	// What held it up may last, so other devices get the first go at this batch and the next.
	b.slot.fill()
	sleep(b.device.worker.taking, slice)
	return err
}

func (b *batch) complete(r ruling) error {
	count := int64(r.result.Jobs())
	succeeded := slices.ContainsFunc(r.result.Parts, func(p executor.Part) bool { return p.Failure == nil })
	charged := r.failure != nil && r.failure.Scope == executor.ScopeJob && !succeeded
	if !charged {
		b.estimate.observe(count, r.result.Busy, b.claim.Backlog >= 16*count, b.device.worker.maxWidth)
	}
	if count < b.jobs.Count() {
		cost, _ := b.estimate.current(b.cost)
		if ours, err := b.claim.Shorten(b.storing, count, b.hint(cost)); !ours {
			return err
		}
		b.jobs = b.claim.Jobs
	}
	// A failure may abort the run, and the next batch should not be cut up meanwhile.
	if succeeded {
		b.estimate.hopeless.Store(false)
		// More results on their way would not get there sooner, and each would need fresh pages.
		weight := min(b.fit.Bytes, storingBatch)
		if storing := b.device.storing; storing.Acquire(b.storing, weight) == nil {
			defer storing.Release(weight)
		}
		b.slot.leave()
	}
	b.trace.result = r.result
	start := time.Now()
	err := b.claim.Complete(b.storing, r.result)
	b.trace.span("store", start)
	if err != nil {
		return err
	}
	if succeeded {
		b.device.relapses.Store(0)
	}
	for _, p := range r.result.Parts {
		b.settled(int64(p.Count), p.Failure)
	}
	if charged {
		return b.askIfHopeless()
	}
	return nil
}

func (b *batch) askIfHopeless() error {
	hopeless, err := b.run.Hopeless(b.storing)
	b.estimate.hopeless.Store(hopeless)
	return err
}

func (b *batch) split(children []records.Range) error {
	b.trace.children = len(children)
	defer b.trace.span("split", time.Now())
	return b.claim.Split(b.storing, children, b.hint(b.cost))
}

func (b *batch) hint(cost float64) runstore.Hint {
	return runstore.Hint{Cost: cost, Fleet: b.fleet, Suspect: b.suspect}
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
	return b.device.log.With("run", b.run.Root.ID, "trace_id", b.run.Root.SpanContext().TraceID(), "first", b.jobs.First, "last", b.jobs.Last)
}
