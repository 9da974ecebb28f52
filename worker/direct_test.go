package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// brisk is an executor whose jobs count as short, however loaded the machine is.
type brisk struct {
	Executor
	busy *atomic.Int64 // if set, what a batch counts as
}

func (e brisk) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	result, err := e.Executor.Run(ctx, req)
	if err == nil {
		result.Busy = time.Duration(max(e.busy.Load(), 1000))
	}
	return result, err
}

// caller makes transient calls, with a worker of its own.
type caller struct {
	fleet
	own     *Worker
	program *jobs.Program
	busy    *atomic.Int64
	metrics *sdkmetric.ManualReader
}

func newCaller(t *testing.T, shared jobs.Spec) caller {
	c := caller{fleet: newFleet(t), busy: &atomic.Int64{}, metrics: sdkmetric.NewManualReader()}
	cfg := wrapped(func(e Executor) Executor { return brisk{e, c.busy} })
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(c.metrics))
	c.own, c.program = c.worker(cfg), c.Program(transient(shared))
	return c
}

// tickets counts all that the broker has ever had for transient runs.
func (c caller) tickets() uint64 {
	stream, err := c.Conn().JS.Stream(c.Context(), "CLFLEET_TRANSIENT_JOBS")
	if err != nil {
		return 0
	}
	return stream.CachedInfo().State.LastSeq
}

// call returns a line for each job, and one for each text, and reports whether the call went straight to the worker.
func (c caller) call(p *jobs.Program, own jobs.Spec) (lines []string, direct bool) {
	c.Helper()
	must.Eventually(c, "the device is idle", func() bool { return c.own.devices[0].inHand.Load() == 0 })
	before := c.tickets()
	must.Succeed(c.T, must.Get(p.Call(own)).Run(c.Context(), func(o *jobs.Outcome) error {
		lines = slices.AppendSeq(append(lines, o.Notes...), strings.Lines(o.Printf))
		for nth := range o.Count {
			line := fmt.Sprintln(o.First+nth, o.Failure, o.Worker, o.Device)
			for _, out := range o.Outputs {
				data := make([]byte, out.Size())
				must.Succeed(c.T, out.Jobs(nth, 1).ReadInto(c.Context(), data))
				line += fmt.Sprintf("%s %v %v %x\n", out.Name, out.Type, out.Shape, data)
			}
			lines = append(lines, line)
		}
		return nil
	}))
	slices.Sort(lines)
	return slices.Compact(lines), c.tickets() == before
}

func (c caller) countedJobs() (total int64) {
	var read metricdata.ResourceMetrics
	must.Succeed(c.T, c.metrics.Collect(c.Context(), &read))
	for _, m := range read.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && m.Name == "clfleet.jobs" {
			for _, point := range sum.DataPoints {
				total += point.Value
			}
		}
	}
	return total
}

func TestAShortCallEndsAsItWouldThroughTheBroker(t *testing.T) {
	shared := jobs.Spec{Graph: square, Options: jobs.Options{Timeout: 500 * time.Millisecond}}
	c := newCaller(t, shared)
	for _, test := range []struct {
		own    jobs.Spec
		has    string
		direct bool
	}{
		{squares(1, behave, 0, 0), "<nil>", true},
		{squares(64, behave, 0, 0), "<nil>", true},
		{squares(1, crash, 0, 0), "crashed", true},
		{squares(1, hang, 0, 0), "timeout", true},
		{squares(1, overrun, 0, 0), "out_of_bounds", true},
		{squares(3, crash, 1, 1), "crashed", false},
		{squares(3, hang, 1, 1), "timeout", false},
		{squares(3, overrun, 1, 1), "out_of_bounds", false},
	} {
		c.call(c.program, squares(1, behave, 0, 0))
		got, direct := c.call(c.program, test.own)
		want, _ := c.call(c.Program(shared), test.own)
		if !slices.Equal(got, want) || direct != test.direct || !strings.Contains(fmt.Sprint(got), test.has) {
			t.Errorf("direct is %v, and it gave\n%s\nwant\n%s", direct, got, want)
		}
	}
}

func TestAShortCallHasItsTextsAndIsCounted(t *testing.T) {
	g := must.Get(graph.New("greet").Code(`kernel void greet(global const int *all, global int *x) { printf("hello %d\n", *x += *all); }`).
		Input("all", "int[n]").Input("x", "int[1]").Steps(graph.Kernel("greet(all, x)", "1")).Output("x").Build())
	shared := jobs.Spec{Graph: g, Set: []jobs.Arg{jobs.Input("all", graph.ArrayOf(slices.Repeat([]int32{40}, 1<<18)))}}
	c, own := newCaller(t, shared), jobs.Spec{Set: []jobs.Arg{jobs.Input("x", graph.ArrayOf([]int32{2}))}}
	want, _ := c.call(c.program, own)
	must.Eventually(c, "its run has gone", func() bool { return len(must.Get(c.Runs(t.Context(), jobs.RunFilter{}))) == 0 })
	for _, cached := range []bool{true, false, true} {
		if !cached {
			must.Eventually(c, "the batch has let go of its inputs", c.own.devices[0].directs.TryLock)
			c.own.devices[0].directs.Unlock()
			c.own.inputs.trim(0)
		}
		if got, direct := c.call(c.program, own); !slices.Equal(got, want) || direct != cached || !slices.Contains(got, "hello 42\n") {
			t.Errorf("cached is %v and direct is %v, and it gave %q, not %q", cached, direct, got, want)
		}
	}
	must.Eventually(c, "four jobs are counted", func() bool { return c.countedJobs() == 4 })
}

func TestOtherCallsGoThroughTheBroker(t *testing.T) {
	c, small := newCaller(t, jobs.Spec{Graph: square}), squares(2, behave, 0, 0)
	expect := func(what string, own jobs.Spec, want bool) {
		t.Helper()
		if lines, direct := c.call(c.program, own); direct != want || len(lines) < 2 {
			t.Errorf("%s: direct is %v, with %d lines", what, direct, len(lines))
		}
	}
	expect("the first", small, false)
	expect("the second", small, true)
	large := small
	large.Set = append(slices.Clone(small.Set), jobs.Param("n", graph.Int(1<<16+1)))
	expect("a large one", large, false)

	c.busy.Store(int64(time.Second))
	expect("one that turns out to be slow", small, true)
	expect("the one after that", small, false)
}

func TestACallThatOutlastsItsEstimateIsHandedOver(t *testing.T) {
	c := newCaller(t, jobs.Spec{Graph: square})
	c.call(c.program, squares(1, behave, 0, 0))
	before, failure := c.tickets(), errors.New("the good job has come")
	err := must.Get(c.program.Call(squares(2, hang, 1, 1))).Run(t.Context(), func(*jobs.Outcome) error { return failure })
	if !errors.Is(err, failure) || c.tickets() == before {
		t.Errorf("got %v", err)
	}
}

func TestAShortCallIsCancelledAndOutlivesItsWorker(t *testing.T) {
	c := newCaller(t, jobs.Spec{Graph: square, Options: jobs.Options{Timeout: time.Minute}})
	start := func(ctx context.Context) *jobs.Future {
		c.call(c.program, squares(1, behave, 0, 0))
		must.Eventually(c, "the device is idle", func() bool { return c.own.devices[0].inHand.Load() == 0 })
		before := c.tickets()
		future := c.program.Future(ctx, jobs.Param("how", graph.Int(hang)))
		if c.awaitKernel(c.own); c.tickets() != before {
			t.Fatal("it went through the broker")
		}
		return future
	}
	ctx, cancel := context.WithCancel(t.Context())
	future := start(ctx)
	cancel()
	if _, err := future.Wait(t.Context()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}

	future = start(t.Context())
	must.Succeed(t, c.own.Drain(ended()))
	c.worker(meddling(func(_ context.Context, _ Executor, req executor.Request) error {
		if how := req.Batches[0].Params["how"]; how != nil {
			how[0] = graph.Int(behave)
		}
		return nil
	}))
	if result := must.Get(future.Wait(t.Context())); result.Failure != nil || len(result.Output("y").Data) != 8 {
		t.Errorf("got %v", result.Failure)
	}
}
