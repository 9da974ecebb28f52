package worker

import (
	"context"
	"errors"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

// turnWait is how long a batch waits for the device before another worker may have it.
const turnWait = 2 * time.Second

// A ruling is the verdict that ended a batch's trials.
type ruling struct {
	verdict verdict
	failure *jobs.Failure    // that was judged, if any
	result  *executor.Result // for store and refuse; its holder releases it
}

func (r ruling) release() {
	if r.result != nil {
		r.result.Release()
	}
}

// rule returns the ruling on a trial. Where the executor gave no result, the failure is that of all the jobs.
func (b *batch) rule(t trial, result *executor.Result) ruling {
	b.logPanic(t.cause)
	r := ruling{verdict: judge(t), failure: t.failure, result: result}
	if result == nil && (r.verdict == store || r.verdict == refuse) {
		part := executor.Part{Count: int(t.jobs), Failure: t.failure, Static: t.compiling, DependsOn: b.run.Plan.OptionsDependOn()}
		r.result = &executor.Result{Parts: []executor.Part{part}}
	}
	return r
}

// ruleOn returns the ruling on an error that the batch met on its way to the executor.
func (b *batch) ruleOn(err error) ruling {
	if fault, ok := errors.AsType[*records.FileError](err); ok {
		return b.ruleOnFile(fault)
	}
	if fault, ok := errors.AsType[*chunks.Error](err); ok {
		return b.ruleOnChunk(fault)
	}
	t := trial{jobs: b.jobs.Count(), machineChecked: true}
	t.blame(err, b.run.Root.Timeout)
	return b.rule(t, nil)
}

func (b *batch) request(values []graph.Batch) executor.Request {
	root := &b.run.Root
	req := executor.Request{Plan: b.run.Plan, Batches: values, Owner: string(root.Key), Alone: root.Alone}
	if len(req.Plan.Reductions()) > 0 {
		req.Axes, req.Firsts = root.Axes(), b.windowOf(b.jobs.First, values).Firsts
	}
	return req
}

// windowOf numbers the values of the jobs from one on.
func (b *batch) windowOf(first int64, values []graph.Batch) executor.Window {
	w := executor.Window{Batches: values}
	for _, some := range values {
		w.Firsts = append(w.Firsts, b.run.Root.Only.Nth(first))
		first += int64(some.Count)
	}
	return w
}

// execute runs a request until there is nothing more to learn by running it again.
func (b *batch) execute(req executor.Request) ruling {
	for {
		checked := b.estimate.wary.Load()
		if checked {
			if r, settled := b.checkPrograms(req); settled {
				return r
			}
		}
		if r := b.tryUntilJudged(req, checked); r.verdict != checkProgram {
			return r
		}
	}
}

func (b *batch) tryUntilJudged(req executor.Request, programChecked bool) ruling {
	defer b.slot.stop()
	t := trial{programChecked: programChecked, jobs: req.Jobs}
	for _, values := range req.Batches {
		t.jobs += int64(values.Count)
	}
	last := store
	if b.suspect {
		last = runAlone
	}
	for {
		result, p := b.try(req, last, &t)
		if b.ctx.Err() != nil && result == nil {
			return ruling{verdict: handBack}
		}
		if judge(t) == checkMachine {
			b.logPanic(t.cause) // which the machine's fault would replace
			b.checkMachine(p, &t)
		}
		r := b.rule(t, result)
		if t.failure != nil && t.event != reported {
			b.trace.trouble(t.failure.Message)
			b.noteTrouble(req, t, r.verdict)
			b.suspect = b.suspect || r.verdict == split
		}
		if r.verdict != runAlone && r.verdict != runAloneAfresh {
			return r
		}
		r.release()
		last = r.verdict
	}
}

// try runs a request once, as the last verdict asks, and notes in t how that went.
func (b *batch) try(req executor.Request, last verdict, t *trial) (*executor.Result, *process) {
	t.compiling = req.CheckOnly
	waiting, cancel := context.WithTimeoutCause(b.ctx, turnWait, errBusy)
	defer cancel()
	if err := b.slot.start(waiting, last == runAlone || last == runAloneAfresh); err != nil {
		t.blame(err, 0)
		return nil, nil
	}
	p, err := b.device.executor(b.ctx, last == runAloneAfresh)
	if err != nil {
		t.blame(machineFault(err), 0)
		return nil, nil
	}

	ctx, stop := context.WithCancelCause(b.ctx)
	defer stop(nil)
	late, timeout := overdue(t.jobs, b.cost), b.run.Root.Timeout
	limits := limits{running: timeout, compiling: b.device.worker.compileLimit, tick: tickFor(timeout)}
	if req.Windows != nil { // a stream that is slower than was thought ends by itself
		late += b.longest
	}
	if t.jobs > 1 && !b.probes {
		limits.running = min(timeout, late)
	}
	clock := newStopwatch(limits, func() { _, _ = p.executor.Status(ctx) }, stop)
	defer clock.close()
	req.Started, req.Paused = clock.start, clock.pause
	// A batch that takes far longer than was thought leaves no room for more.
	defer time.AfterFunc(late, b.slot.fill).Stop()
	// A hung driver may not let go of its process, even when that is killed.
	defer context.AfterFunc(p.hung, func() { b.claim.Release(b.storing) })()

	result, company, err := b.device.run(ctx, p, req)
	t.solo, t.fresh = company.solo, company.fresh
	if err != nil {
		t.blame(err, timeout)
		return nil, p
	}
	t.inspect(result)
	return result, p
}

// A clearance is a check that found the machine innocent of a failure. It stands for a minute, for the same failure in the same run.
type clearance struct {
	message string
	expires time.Time
}

// checkMachine makes the trial's failure the machine's if that cannot run a trivial kernel either.
func (b *batch) checkMachine(p *process, t *trial) {
	t.machineChecked = true
	if last := b.estimate.cleared.Load(); last != nil && last.message == t.failure.Message && time.Now().Before(last.expires) {
		return
	}
	if err := b.device.tryCanary(b.ctx, p, t); err != nil {
		t.blame(machineFault(err), 0)
		return
	}
	b.estimate.cleared.Store(&clearance{t.failure.Message, time.Now().Add(time.Minute)})
}

// machineFault returns an error that nothing but the machine is blamed for, whatever it wraps.
func machineFault(err error) error {
	return &jobs.Failure{Code: executor.Crashed, Message: err.Error(), Scope: executor.ScopeMachine}
}
