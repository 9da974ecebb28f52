package worker

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker/internal/intake"
)

// maxKills is how often a lone job's executor may be killed from outside
// before the job is taken for the cause, as it is when memory runs out.
// A job has as many lives as when its worker dies.
const maxKills = 1 + maxAttempts

var (
	errLate        = errors.New("it ran out of time")
	errCompileLate = errors.New("the compiler did not finish")
	errBusy        = errors.New("the device is busy with a job that must run alone")
)

// A trial is one try at a batch that went wrong, and all that is known of why.
type trial struct {
	failure *jobs.Failure
	cause   error // of the failure, unless it is a result's
	event   event
	jobs    int64
	// compiling is set if no job had begun, so that all jobs of the program would fare alike.
	compiling bool
	solo      bool // no other batch ran beside it
	fresh     bool // and none before it, which might have corrupted the process
	kills     int  // of its executor from outside, in all its tries

	programChecked bool // the program has been built on its own
	machineChecked bool // a trivial kernel has worked since
}

// An event is how a trial's failure came to light.
type event int

const (
	reported    event = iota // it says which jobs it is for, and nothing else can have caused it
	noticed                  // a timeout or an overrun, which any job on the device may have caused
	panicked                 // the worker met a bug of its own, which any job of the batch may have led it to
	crashed                  // the executor died
	killed                   // it was killed from outside
	interrupted              // it was stopped for another batch's sake
	postponed                // the device or the broker has no time for it now
)

// blame gives the trial the failure that an error stands for.
func (t *trial) blame(err error, timeout time.Duration) {
	f := &jobs.Failure{Code: executor.Crashed, Message: err.Error(), Scope: executor.ScopeMachine}
	own, isFailure := errors.AsType[*jobs.Failure](err)
	t.event, t.cause = reported, err
	switch {
	case panics.Is(err):
		// Even a check of the program reads its job's values, so other jobs may fare better.
		f, t.event, t.compiling = intake.PanicFailure(err), panicked, false
		if errors.Is(err, executor.ErrCrashed) {
			t.event = crashed
		}
	case errors.Is(err, executor.ErrKilled):
		t.event = interrupted
	case errors.Is(err, executor.ErrCrashed):
		t.event, f.Scope = crashed, executor.ScopeJob
		if errors.Is(err, executor.ErrSigkill) {
			t.event, t.kills = killed, t.kills+1
		}
		if isFailure { // the executor knows what ended it
			f = own
		} else if t.compiling {
			f = &jobs.Failure{Code: executor.Build, Message: "the compiler crashed on this source: " + err.Error(), Scope: executor.ScopeDevice}
		}
	case errors.Is(err, errLate):
		t.event = noticed
		f = &jobs.Failure{Code: executor.Timeout, Message: fmt.Sprintf("the job did not end within its timeout of %v", timeout)}
	case errors.Is(err, errCompileLate):
		t.event, t.compiling = noticed, true
		f.Code, f.Scope = executor.Build, executor.ScopeProgram
	case errors.Is(err, errBusy), errors.Is(err, streams.ErrTimeout), errors.Is(err, jobs.ErrUnavailable), errors.Is(err, jobs.ErrFull):
		t.event = postponed
	case records.Unreadable(err):
		f = intake.UnreadableFailure(err)
	case isFailure:
		f = own
	}
	t.failure = f
}

// inspect gives the trial the failure of a result that most needs judging, if any does.
func (t *trial) inspect(result *executor.Result) {
	t.failure, t.cause, t.event = nil, nil, reported
	for _, p := range result.Parts {
		switch f := p.Failure; {
		case f == nil:
		case f.Code == executor.OutOfBounds && !p.Static:
			t.failure, t.event = f, noticed
			return
		case f.Scope == executor.ScopeDevice && (t.failure == nil || t.failure.Scope != f.Scope || f.Code == executor.Build),
			f.Code == executor.Build && t.failure == nil:
			t.failure = f
		}
	}
}

// A verdict is what is to be done about a trial.
type verdict int

const (
	store     verdict = iota // its results and failures stand
	refuse                   // another class of device may do better
	split                    // one of its jobs is at fault, so all their results are void
	handBack                 // nothing is at fault
	heal                     // the machine is: hand it back, and take no more until well
	awaitFile                // nobody can reach one of its files now

	// These ask for more evidence.
	runAlone
	runAloneAfresh
	checkProgram
	checkMachine
)

// judge charges a failure to its scope only when nothing wider can be to blame.
func judge(t trial) verdict {
	died := t.event == crashed || t.event == killed
	switch f := t.failure; {
	case f == nil:
		return store
	case t.event == interrupted:
		return runAlone // alone, it cannot be a bystander again
	case t.event == postponed:
		return handBack
	case f.Scope == executor.ScopeMachine:
		return heal
	case t.event != reported && t.jobs > 1:
		return split
	case t.event == panicked:
		return store
	case died && !t.compiling && !t.programChecked:
		return checkProgram
	case died && (!t.solo || !t.fresh), t.event == killed && t.kills < maxKills:
		return runAloneAfresh
	case t.event != reported && !t.solo:
		return runAlone
	case !t.machineChecked && slices.Contains([]executor.Code{executor.Build, executor.Crashed, executor.Timeout, executor.Internal}, f.Code):
		return checkMachine
	case f.Scope == executor.ScopeDevice:
		return refuse
	}
	return store
}
