package executor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

func TestLargeFillsAndCopies(t *testing.T) {
	const n, jobs = 300_001, 3
	plan := compile(t, graph.New("large").Code(basics).Param("k", "").Input("x", "int[n]").Buffer("a", "int[n]").Buffer("b", "int[n]").Buffer("c", "uchar[n]").
		Steps(graph.Fill("a[i] = i + k for i"), graph.Fill("b = k"), graph.Copy("b[1:n] = x[0:n-1]"), graph.Fill("c[1:n] = 9")).Output("a", "b", "c"))
	var a, b []int32
	var c []uint8
	for k := range int32(jobs) {
		for i := range int32(n) {
			a, b, c = append(a, i+k), append(b, i-1), append(c, uint8(9*min(i, 1)))
		}
		b[k*n] = k
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, request(plan, jobs, params{"k": ints(0, 1, 2)}, inputs{"x": graph.ArrayOf(series[int32](n))}))
		wantOutput(t, result, 0, a...)
		wantOutput(t, result, 1, b...)
		wantOutput(t, result, 2, c...)
	})
}

func TestFillThatReadsTheDeviceForEachElement(t *testing.T) {
	plan := compile(t, graph.New("gather").Code(basics).Input("x", "int[n]").Buffer("y", "int[n]").Steps(graph.Fill("y[i] = x[n - 1 - i] for i")).Output("y"))
	want := series[int32](1000)
	slices.Reverse(want)
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput(t, mustRun(t, e, request(plan, 1, nil, inputs{"x": graph.ArrayOf(series[int32](1000))})), 0, want...)
	})
}

func TestUntilEndsEachJobsOwnLoop(t *testing.T) {
	plan := compile(t, graph.New("until").Code(basics).Param("v", "").Buffer("x", "int[1]").
		Steps(graph.For("t in range(10)", graph.Kernel("add(x, v)", "1"), graph.Let("left = 12 - x[0]")).WithUntil("left <= 0")).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, request(plan, 3, params{"v": ints(5, 1, 20)}, nil))
		if wantOutput[int32](t, result, 0, 15, 10, 20); result.Launches != 10 || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "ran out after 10 passes") {
			t.Errorf("%d launches, notes %q", result.Launches, result.Notes)
		}
	})
}

func TestLoopsFuse(t *testing.T) {
	plan := compile(t, graph.New("loop").Code(basics).Param("v", "").Param("passes", "").Buffer("x", "int[1]").
		Steps(graph.For("t in range(passes)", graph.Kernel("add(x, v * t)", "1"))).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		// Every pass needs a new table, and together they outgrow the scratch memory.
		result := mustRun(t, e, request(plan, 4, params{"v": ints(1, 2, 3, 4), "passes": ints(3000, 3000, 3000, 2)}, nil))
		const sum = 3000 * 2999 / 2
		if wantOutput[int32](t, result, 0, sum, 2*sum, 3*sum, 4); result.Launches != 3000 {
			t.Errorf("%d launches", result.Launches)
		}
	})
}

func TestLongLoopTakesConstantMemory(t *testing.T) {
	const passes = 100_000
	e := open(t, Config{})
	req := request(churnPlan(t), 1, params{"passes": ints(passes)}, nil)
	req.Profile = true // which needs an event for each launch
	ended, mostEvents := make(chan *Result, 1), 0
	go func() {
		result, _ := e.Run(t.Context(), req)
		ended <- result
	}()
	for len(ended) == 0 {
		mostEvents = max(mostEvents, e.acc.Handles().Events)
		runtime.Gosched()
	}
	result := <-ended
	if result == nil {
		t.Fatal("the run failed")
	}
	defer result.Release()
	var want uint32
	for range passes {
		want = want*want + 12345
	}
	wantOutput(t, result, 0, want)
	if count := result.Profile.Kernels["churn"].Count; count != passes || mostEvents > queues.MaxWindow+1 || len(result.Spans) > maxDeviceSpans+maxHostSpans {
		t.Errorf("%d launches were timed, with up to %d events and %d spans", count, mostEvents, len(result.Spans))
	}
	var spanned time.Duration
	for _, s := range result.Spans {
		if s.Name == "churn" {
			spanned += s.End.Sub(s.Start)
		}
	}
	if total := result.Profile.Kernels["churn"].Total; spanned != total {
		t.Errorf("the launches' spans add up to %v, and the profile to %v", spanned, total)
	}
}

func TestCancelStopsALoop(t *testing.T) {
	e := open(t, Config{})
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("enough")
	req := request(churnPlan(t), 2, params{"passes": ints(math.MaxInt)}, nil)
	req.Started = func() { cancel(cause) }
	if _, err := e.Run(ctx, req); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
	if s := e.Status(); s.Pool.Leased+s.Pool.Pending > 0 || s.Statistics.Memory != 0 {
		t.Errorf("the device is not free: %+v", s)
	}
}

// branchesPlan has branches that depend on nothing, of which the last is much the longest.
func branchesPlan(t tester, branches int, last string) *graph.Plan {
	b := graph.New("branches").Code(basics).Param("steps", "1")
	for i := range branches {
		name, steps := fmt.Sprint("x", i), "steps"
		if i == branches-1 {
			steps = last
		}
		b.Buffer(name, "uint[32]").Steps(graph.Kernel(fmt.Sprintf("churn(%s, %s)", name, steps), "32").WithID(name + "_step")).Output(name)
	}
	return compile(t, b)
}

func TestBranchesRunOnSeveralQueues(t *testing.T) {
	e := open(t, Config{})
	req := request(branchesPlan(t, 6, "steps"), 1, nil, nil)
	req.Profile = true
	result := mustRun(t, e, req)
	queues := map[int]bool{}
	for _, s := range result.Spans {
		if s.Device && strings.HasSuffix(s.Name, "_step") {
			queues[s.Queue] = true
		}
	}
	if len(queues) != 6 || result.Queues != 6 || len(result.Timing.Nodes) != 6 || len(result.Timing.CriticalPath) != 1 || result.Timing.Parallelism < 0.99 {
		t.Errorf("queues %v, timing %+v", queues, result.Timing)
	}
	p := result.Profile
	if p.Kernels["churn"].Count != 6 || p.Steps["x3_step"].Count != 1 || p.Transfers[opencl.FromDevice].Bytes < 6*32*4 {
		t.Errorf("profile: %s", p.Text())
	}
}

func TestCriticalPathFollowsTheSlowestChain(t *testing.T) {
	plan := compile(t, graph.New("diamond").Code(mixers).Buffer("a", "uint[8]").Buffer("b", "uint[8]").Buffer("c", "uint[8]").Steps(
		graph.Fill("a = 1").WithID("top"),
		graph.Copy("b = a").WithID("quick"),
		graph.For("t in range(2)", graph.Copy("c = a").WithID("slow")),
		graph.Copy("a[0:1] = c[0:1]").WithID("bottom"),
	).Output("a", "b"))
	nodes := make([]NodeTime, len(plan.Nodes()))
	for _, n := range plan.Nodes() {
		nodes[n.Index] = NodeTime{Commands: 1, Total: 1}
		if n.Label == "slow" {
			nodes[n.Index].Total = 10
		}
	}
	if path, total := criticalPath(plan.Schedule(graph.ScheduleOptions{}).Tasks, nodes); !slices.Equal(path, []string{"top", "slow", "bottom"}) || total != 12 {
		t.Errorf("got %v, %d", path, total)
	}
}

func TestManyRequestsShareASmallPoolAndOneKernel(t *testing.T) {
	cfg := preset(t, "low-latency")
	cfg.Pool.AcquireTimeout = 0
	cfg.Objectives = []opencl.Objective{{Within: math.MaxInt64, Share: 0.99}, {Within: 0, Share: 0.5}}
	e, plan := open(t, cfg), branchesPlan(t, 6, "steps + 1")
	var all sync.WaitGroup
	for steps := range 16 {
		all.Go(func() {
			var want uint32
			for range steps {
				want = want*want + 12345
			}
			for range 10 {
				wantOutput(t, mustRun(t, e, request(plan, 1, params{"steps": ints(steps)}, nil)), 2, slices.Repeat([]uint32{want}, 32)...)
			}
		})
	}
	all.Wait()
	s := e.Status().Statistics
	if o := s.Profile.Objectives; s.Requests != 160 || s.Launches != 960 || s.Profile.Latency.Count != 160 || o[0].Met != 160 || o[1].Missed != 160 {
		t.Errorf("statistics: %+v", s)
	}
}

func TestCompilingIsOutsideTheClock(t *testing.T) {
	e := open(t, Config{})
	var calls string
	req := request(squarePlan(t), 1, nil, nil)
	req.Started, req.Paused = func() { calls += "S" }, func() { calls += "P" }
	// PoCL compiles at a first launch, and a device with its own memory needs the executor's kernels.
	want := regexp.MustCompile("^S(PS)*S$")
	if e.acc.Adapter().CompilesAtLaunch {
		want = regexp.MustCompile("^SPSS$")
	}
	if first, second := mustRun(t, e, req), mustRun(t, e, req); !want.MatchString(calls) || !first.Compiled || second.Compiled {
		t.Errorf("calls %s, Compiled %v then %v", calls, first.Compiled, second.Compiled)
	}
}

func TestASkippedStepLeavesEachJobsOwnArrays(t *testing.T) {
	plan := compile(t, graph.New("if").Code(basics).Param("v", "").Buffer("a", "int[1]").Buffer("b", "int[1]").Buffer("c", "int[1]").Buffer("d", "int[1]").Steps(
		graph.Fill("a = 100 + v"),
		graph.Copy("b = a").WithIf("v & 1"),
		graph.Kernel("add(b, 12 / v)", "1").WithIf("v"),
		graph.Copy("c = b").WithIf("b[0] > 100"), // c takes over the storage of a
		graph.Let("q = 12 / v").WithIf("v"),
		graph.For("t in range(2)", graph.Kernel("add(d, q + 1)", "1")).WithIf("v != 2"),
		graph.Swap("c", "d").WithIf("v == 3"),
	).Output("b", "c", "d"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		mustRun(t, e, request(plan, 4, params{"v": ints(5, 7, 9, 11)}, nil)) // leaves its numbers behind
		result := mustRun(t, e, request(plan, 4, params{"v": ints(0, 1, 2, 3)}, nil))
		wantOutput[int32](t, result, 0, 0, 113, 6, 107)
		wantOutput[int32](t, result, 1, 0, 113, 0, 10)
		wantOutput[int32](t, result, 2, 2, 26, 0, 107)
		if result.Launches != 3 {
			t.Errorf("%d launches", result.Launches)
		}
	})
}

func TestASwapThatOnlyTheDeviceReachesIsChecked(t *testing.T) {
	for _, swap := range []graph.Step{graph.Swap("a", "b").WithIf("a[0]"), graph.For("t in range(a[0])", graph.Swap("a", "b"))} {
		plan := compile(t, graph.New("swap").Param("v", "").Buffer("a", "int[1]").Buffer("b", "int[1000]").Steps(graph.Fill("a = v"), swap).Output("a", "b"))
		onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
			parts := mustRun(t, e, request(plan, 2, params{"v": ints(0, 1)}, nil)).Parts
			if len(parts) != 2 || parts[0].Failure != nil || parts[1].Failure == nil || !strings.Contains(parts[1].Failure.Message, "one type and shape") {
				t.Errorf("got %+v", parts)
			}
		})
	}
}
