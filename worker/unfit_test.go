package worker

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// sized is jobs with arrays of so many elements each.
func sized(elements ...int64) jobs.Spec {
	spec := squares(int64(len(elements)), behave, 0, 0)
	var sizes []graph.Value
	for _, n := range elements {
		sizes = append(sizes, graph.Int(n))
	}
	spec.Each = append(spec.Each, jobs.Param("n", sizes...))
	return spec
}

func TestJobsGoWhereTheyFitAndFailOnlyIfTheyFitNowhere(t *testing.T) {
	f := newFleet(t)
	small := f.worker(Config{DeviceMemory: 1 << 20})
	f.worker(Config{DeviceMemory: 4 << 20})
	sizes := slices.Repeat([]int64{1, 1, 1, 1 << 18}, 20)
	sizes[41] = 1 << 20
	r := f.submit(sized(sizes...))
	f.failsOnly(r, 41, executor.OutOfMemory, "1.0 MiB")
	f.failsOnly(r, 41, executor.OutOfMemory, "4.0 MiB")
	must.Succeed(t, small.Healthy())
}

// meddled is a device whose requests first go to a function, which may fail them.
type meddled struct {
	Executor
	before func(context.Context, Executor, executor.Request) error
}

func (m meddled) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	if err := m.before(ctx, m.Executor, req); err != nil {
		return nil, err
	}
	return m.Executor.Run(ctx, req)
}

func meddling(before func(context.Context, Executor, executor.Request) error) Config {
	return wrapped(func(e Executor) Executor { return meddled{e, before} })
}

func TestAFaultOfTheMachineIsChargedToNoJob(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{syscall.ENOSPC, executor.ErrCrashed} {
		f := newFleet(t)
		var cured atomic.Bool
		w := f.worker(meddling(func(_ context.Context, e Executor, _ executor.Request) error {
			if cured.Load() {
				return nil
			}
			_ = e.Close()
			return fault
		}))
		r := f.submit(squares(5, behave, 0, 0))
		must.Eventually(f, "it says that it is unwell", func() bool {
			return w.Healthy() != nil && strings.Contains(must.Get(r.Status(t.Context())).Waiting, "is unwell")
		})
		cured.Store(true)
		f.succeeds(r)
		must.Succeed(t, w.Healthy())
	}
}

func TestAProgramThatBreaksTheCompilerIsPaidForOnce(t *testing.T) {
	g := must.Get(graph.New("square").Code("kernel void k(global long *y, long a) { *y = a * a; }").Options("-DBAD=${bad}").
		Param("a", "").Param("bad", "").Buffer("y", "long[1]").Steps(graph.Kernel("k(y, a)", "1")).Output("y").Build())
	for text, breakIt := range map[string]func(context.Context, Executor) error{
		"did not finish":   func(ctx context.Context, _ Executor) error { <-ctx.Done(); return context.Cause(ctx) },
		"compiler crashed": func(_ context.Context, e Executor) error { _ = e.Close(); return executor.ErrCrashed },
	} {
		f := newFleet(t)
		var paid atomic.Int64
		w := f.worker(meddling(func(ctx context.Context, e Executor, req executor.Request) error {
			if !slices.ContainsFunc(req.Batches, func(b graph.Batch) bool { return slices.Contains(b.Params["bad"], graph.Int(1)) }) {
				if !req.CheckOnly {
					req.Started() // so short a limit must not count a real compile
				}
				return nil
			}
			paid.Add(1)
			return breakIt(ctx, e)
		}))
		w.compileLimit = 5 * time.Second
		for bad, flags := range map[int64][]graph.Value{
			1e9: {graph.Int(1)},
			100: slices.Concat(slices.Repeat([]graph.Value{graph.Int(0)}, 100), slices.Repeat([]graph.Value{graph.Int(1)}, 100)),
		} {
			spec := jobs.Spec{Graph: g, Set: []jobs.Arg{jobs.Param("bad", flags...)}, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(bad-1))}}
			if len(flags) > 1 {
				spec.Set, spec.Each = nil, []jobs.Arg{jobs.Param("bad", flags...), jobs.Range("a", graph.Int(0), graph.Int(199))}
			}
			paid.Store(0)
			r := f.submit(spec)
			failure := f.failures(r)[0].Failure
			// Two batches may meet it side by side, and it counts only when it is met alone.
			if s := must.Get(r.Status(t.Context())); s.Failed != bad || paid.Load() > 5 || failure.Code != executor.Build || !strings.Contains(failure.Message, text) {
				t.Errorf("after %d compiles: %+v, with %v", paid.Load(), s, failure)
			}
		}
	}
}

func TestAWorkerWithoutStreamsIsNotReadyUntilItHasMadeThem(t *testing.T) {
	f := newFleet(t)
	w := f.worker(Config{Device: []string{NoDevice}})
	must.Succeed(t, f.Conn().JS.DeleteStream(t.Context(), "CLFLEET_JOBS"))
	if err := w.Ready(t.Context()); err == nil {
		t.Error("it is ready without a stream")
	}
	f.worker(Config{})
	must.Succeed(t, f.Conn().JS.DeleteStream(t.Context(), "CLFLEET_JOBS"))
	must.Eventually(f, "it is ready", func() bool { return w.Ready(t.Context()) == nil })
	f.succeeds(f.submit(squares(3, behave, 0, 0)))
}

func TestAWorkerOnASmallMaxPayloadRunsAndIsListed(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.MaxPayload = 4 << 10 })
	f.worker(Config{})
	f.succeeds(f.submit(squares(10_000, behave, 0, 0)))
	if all := must.Get(f.Workers(t.Context())); len(all) != 1 {
		t.Errorf("%d workers are listed", len(all))
	}
}

func TestAWorkerThatTheServerRefusesSaysSo(t *testing.T) {
	f := newFleet(t)
	cfg := must.Get(f.Conn().JS.Stream(t.Context(), "CLFLEET_JOBS")).CachedInfo().Config
	cfg.MaxConsumers = 1
	must.Succeed(t, f.Conn().JS.DeleteStream(t.Context(), cfg.Name))
	must.Get(f.Conn().JS.CreateStream(t.Context(), cfg))
	f.worker(Config{})
	r := f.submit(squares(1, behave, 0, 0))
	must.Eventually(f, "the status has the reason", func() bool { return strings.Contains(must.Get(r.Status(t.Context())).Waiting, "maximum consumers") })
}
