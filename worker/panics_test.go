package worker

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// buggy is a device on which a bug meets every request that has one of some jobs of a run of squares.
type buggy struct {
	Executor
	first, last int64
	bug         func(*executor.Result) error
}

func (b buggy) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	result, err := b.Executor.Run(ctx, req)
	if err != nil || req.Plan.Graph().Name != square.Name {
		return result, err
	}
	for _, values := range req.Batches {
		for job := range values.Count {
			if a, _ := values.Value("a", job).Int(); a >= b.first && a <= b.last {
				return result, b.bug(result)
			}
		}
	}
	return result, nil
}

func outOfRange(result *executor.Result) error {
	result.Release()
	return result.Parts[1<<20].Failure
}

type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (f fleet) buggyWorker(first, last int64, bug func(*executor.Result) error) (*Worker, *logBook) {
	cfg, log := wrapped(func(e Executor) Executor { return buggy{e, first, last, bug} }), &logBook{}
	cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	return f.worker(cfg), log
}

func TestAPanicFailsOnlyTheJobThatCausesIt(t *testing.T) {
	large := squares(40, behave, 0, 0)
	large.Set = append(large.Set, jobs.Param("n", graph.Int(1<<18)))
	for name, test := range map[string]struct {
		spec  jobs.Spec
		job   int64
		bug   func(*executor.Result) error
		stack string
	}{
		"on the way to the executor": {squares(100_000, behave, 0, 0), 77_777, outOfRange, "worker.outOfRange"},
		"in a goroutine that stores results": {large, 33, func(r *executor.Result) error {
			data := &r.Parts[0].Outputs[0].Data
			*data = slices.Clip((*data)[:8])
			return nil
		}, "intake/results.go"},
		"in the executor's process": {squares(1000, behave, 0, 0), 777, func(r *executor.Result) error {
			r.Release()
			return fmt.Errorf("%w: %w", executor.ErrCrashed, &panics.Error{Message: "out of range", Stack: "the child's stack"})
		}, "the child's stack"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			w, log := f.buggyWorker(test.job, test.job, test.bug)
			bad, bystander := f.submit(test.spec), f.submit(slow(30, 100_000))
			f.failsOnly(bad, test.job, executor.Internal, "out of range")
			f.succeeds(bystander)
			must.Succeed(t, w.Healthy())
			must.Succeed(t, w.Drain(t.Context()))
			if !strings.Contains(log.text.String(), test.stack) {
				t.Errorf("the log lacks %q:\n%s", test.stack, &log.text)
			}
			if !w.memory.TryAcquire(w.batchMemory) || len(w.devices[0].admission.slots) > 0 {
				t.Error("a batch has kept its memory or its part of the device")
			}
		})
	}
}

func TestARunWhoseEveryJobPanicsIsGivenUp(t *testing.T) {
	const n = 1_000_000_000
	f := newFleet(t)
	w, log := f.buggyWorker(0, n, outOfRange)
	codes := map[executor.Code]int64{}
	for _, o := range f.failures(f.submit(squares(n, behave, 0, 0))) {
		codes[o.Failure.Code] += o.Count
	}
	if codes[executor.Internal] < 100 || codes[executor.Internal]+codes[executor.Cancelled] != n {
		t.Errorf("the jobs failed as %v", codes)
	}
	must.Succeed(t, w.Drain(t.Context()))
	if stacks := strings.Count(log.text.String(), "stack="); stacks != 1 {
		t.Errorf("one bug was logged %d times", stacks)
	}
}
