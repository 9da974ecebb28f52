package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

func TestAFailureIsChargedOnlyWhenNothingWiderIsToBlame(t *testing.T) {
	sigkill := fmt.Errorf("%w: %w", executor.ErrCrashed, executor.ErrSigkill)
	bug := &panics.Error{Message: "oops"}
	childBug := fmt.Errorf("%w: %w", executor.ErrCrashed, bug)
	unbuilt := &jobs.Failure{Code: executor.Build, Scope: executor.ScopeDevice}
	tooLarge := &jobs.Failure{Code: executor.OutOfMemory, Scope: executor.ScopeDevice}
	for name, test := range map[string]struct {
		err    error
		change func(*trial)
		want   verdict
	}{
		"a crash, with nothing else to blame": {executor.ErrCrashed, func(*trial) {}, store},
		"among other jobs":                    {executor.ErrCrashed, func(t *trial) { t.jobs = 2 }, split},
		"perhaps the compiler's":              {executor.ErrCrashed, func(t *trial) { t.programChecked = false }, checkProgram},
		"the compiler's":                      {executor.ErrCrashed, func(t *trial) { t.compiling = true }, refuse},
		"in a used process":                   {executor.ErrCrashed, func(t *trial) { t.fresh = false }, runAloneAfresh},
		"beside another batch":                {executor.ErrCrashed, func(t *trial) { t.solo = false }, runAloneAfresh},
		"perhaps the machine's":               {executor.ErrCrashed, func(t *trial) { t.machineChecked = false }, checkMachine},
		"killed once":                         {sigkill, func(*trial) {}, runAloneAfresh},
		"killed every time":                   {sigkill, func(t *trial) { t.kills = maxKills - 1 }, store},
		"a bystander":                         {executor.ErrKilled, func(t *trial) { t.jobs = 9 }, runAlone},
		"late":                                {errLate, func(t *trial) { t.fresh = false }, store},
		"late beside another batch":           {errLate, func(t *trial) { t.solo = false }, runAlone},
		"an endless compile":                  {errCompileLate, func(*trial) {}, store},
		"a build error":                       {unbuilt, func(t *trial) { t.jobs, t.solo = 9, false }, refuse},
		"perhaps a broken compiler":           {unbuilt, func(t *trial) { t.machineChecked = false }, checkMachine},
		"too large":                           {tooLarge, func(t *trial) { t.machineChecked = false }, refuse},
		"no descriptors":                      {syscall.EMFILE, func(*trial) {}, heal},
		"a hung driver":                       {errHung, func(*trial) {}, heal},
		"a canary that crashed":               {machineFault(executor.ErrCrashed), func(*trial) {}, heal},
		"a panic":                             {bug, func(t *trial) { t.solo, t.machineChecked = false, false }, store},
		"a panic among other jobs":            {bug, func(t *trial) { t.jobs = 2 }, split},
		"a panic in a used executor":          {childBug, func(t *trial) { t.fresh = false }, runAloneAfresh},
		"perhaps any kernel's panic":          {childBug, func(t *trial) { t.machineChecked = false }, checkMachine},
		"no turn":                             {errBusy, func(*trial) {}, handBack},
		"no broker":                           {jobs.ErrUnavailable, func(*trial) {}, handBack},
	} {
		tr := trial{jobs: 1, solo: true, fresh: true, programChecked: true, machineChecked: true}
		test.change(&tr)
		tr.blame(test.err, time.Hour)
		if got := judge(tr); got != test.want {
			t.Errorf("%s: verdict %d, want %d", name, got, test.want)
		}
	}
}

func TestABatchThatRunsAloneHasNoCompany(t *testing.T) {
	check := func(t *rapid.T) {
		a := newAdmission()
		var running atomic.Int64
		var crowded atomic.Bool
		var batches sync.WaitGroup
		for _, turns := range rapid.SliceOfN(rapid.SliceOfN(rapid.Bool(), 1, 3), 1, 8).Draw(t, "alone") {
			s := a.enter(0.1)
			batches.Go(func() {
				defer s.leave()
				for _, alone := range turns {
					must.Do(s.start(context.Background(), alone))
					n := running.Add(1)
					time.Sleep(50 * time.Microsecond)
					if alone && (n > 1 || running.Load() > 1) {
						crowded.Store(true)
					}
					running.Add(-1)
				}
			})
		}
		batches.Wait()
		if crowded.Load() || a.awaitRoom(context.Background()) != nil {
			t.Fatal("a batch had company")
		}
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, check) })
}

func TestAFreezeIsNotAJobsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancelCause(t.Context())
		const timeout = 16 * time.Second
		pings, start := 0, time.Now()
		clock := newStopwatch(limits{running: timeout, compiling: time.Minute, tick: tickFor(timeout)}, func() {
			pings++
			if pings == 40 {
				time.Sleep(time.Hour)
			}
		}, stop)
		defer clock.close()
		time.Sleep(30 * time.Second) // it compiles
		clock.start()
		<-ctx.Done()
		ran := time.Since(start) - time.Hour - 30*time.Second
		if !errors.Is(context.Cause(ctx), errLate) || ran < timeout*7/8 || ran > timeout {
			t.Errorf("it was stopped after %v with %v", ran, context.Cause(ctx))
		}
	})
}
