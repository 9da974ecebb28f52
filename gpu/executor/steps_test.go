package executor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// The second kernel does the same as the first, but cannot be fused.
const mixers = `
kernel void mix2(global uint *dst, global const uint *a, global const uint *b, uint k) {
	size_t i = get_global_id(0);
	dst[i] = dst[i] * 3 + a[i] * 5 + b[i] + k;
}
kernel void mix_alone(global uint *dst, global const uint *a, global const uint *b, uint k) {
	volatile local uint held[8];
	size_t i = get_global_id(0);
	held[i] = dst[i] * 3;
	barrier(CLK_LOCAL_MEM_FENCE);
	dst[i] = held[i] + a[i] * 5 + b[i] + k;
}`

// A model is one job's state, for running steps from top to bottom in Go.
type model struct {
	arrays  map[string][]uint32
	k, pass uint32
}

var modelNames = []string{"own", "common", "a", "b", "c", "d"}

// drawSteps returns random steps and what they mean.
func drawSteps(t *rapid.T, depth int, peeks bool) ([]graph.Step, func(*model)) {
	var steps []graph.Step
	var effects []func(*model)
	name := rapid.SampledFrom(modelNames)
	for range rapid.IntRange(1, 10-4*depth).Draw(t, "steps") {
		x, y, z := name.Draw(t, "x"), name.Draw(t, "y"), name.Draw(t, "z")
		text, value := "7", func(*model) uint32 { return 7 }
		switch choice := rapid.IntRange(0, 3).Draw(t, "value"); {
		case choice == 1 && depth > 0:
			text, value = fmt.Sprint("k + t", depth), func(m *model) uint32 { return m.k + m.pass }
		case choice == 2 && peeks:
			text, value = z+"[3] % 100", func(m *model) uint32 { return m.arrays[z][3] % 100 }
		case choice > 0:
			text, value = "k", func(m *model) uint32 { return m.k }
		}
		add := func(step graph.Step, effect func(*model)) {
			steps, effects = append(steps, step), append(effects, effect)
		}
		from := rapid.IntRange(0, 5).Draw(t, "from")
		switch kind := rapid.SampledFrom([]string{"mix2", "mix2", "mix2", "mix_alone", "fill", "clear", "index", "copy", "part", "swap", "for", "barrier"}).Draw(t, "kind"); {
		case strings.HasPrefix(kind, "mix"):
			add(graph.Kernel(fmt.Sprintf("%s(%s, %s, %s, %s)", kind, x, y, z, text), "8").WithLocal("8"), func(m *model) {
				k := value(m)
				for i := range 8 {
					m.arrays[x][i] = m.arrays[x][i]*3 + m.arrays[y][i]*5 + m.arrays[z][i] + k
				}
			})
		case kind == "fill":
			add(graph.Fill(fmt.Sprintf("%s[%d:%d] = %s", x, from, from+3, text)), func(m *model) { copy(m.arrays[x][from:], slices.Repeat([]uint32{value(m)}, 3)) })
		case kind == "clear":
			add(graph.Fill(x+" = "+text), func(m *model) { m.arrays[x] = slices.Repeat([]uint32{value(m)}, 8) })
		case kind == "index":
			add(graph.Fill(fmt.Sprintf("%s[i] = i * (%s) for i", x, text)), func(m *model) {
				k := value(m)
				for i := range uint32(8) {
					m.arrays[x][i] = i * k
				}
			})
		case kind == "copy" && x != y:
			add(graph.Copy(x+" = "+y), func(m *model) { copy(m.arrays[x], m.arrays[y]) })
		case kind == "part" && x != y:
			add(graph.Copy(fmt.Sprintf("%s[%d:%d] = %s[1:4]", x, from, from+3, y)), func(m *model) { copy(m.arrays[x][from:], m.arrays[y][1:4]) })
		case kind == "swap" && x != y:
			add(graph.Swap(x, y), func(m *model) { m.arrays[x], m.arrays[y] = m.arrays[y], m.arrays[x] })
		case kind == "for" && depth < 2:
			passes := uint32(from % 4)
			body, effect := drawSteps(t, depth+1, peeks)
			add(graph.For(fmt.Sprintf("t%d in range(%d)", depth+1, passes), body...), func(m *model) {
				outer := m.pass
				for m.pass = 0; m.pass < passes; m.pass++ {
					effect(m)
				}
				m.pass = outer
			})
		default:
			add(graph.Barrier(), func(*model) {})
		}
	}
	return steps, func(m *model) {
		for _, effect := range effects {
			effect(m)
		}
	}
}

func TestRandomGraphsEqualTopToBottom(t *testing.T) {
	configs := map[string]Config{"one queue": {Pool: streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1}}}
	for _, name := range []string{"default", "high-throughput", "low-latency"} {
		configs[name] = preset(t, name)
	}
	for name, cfg := range configs {
		t.Run(name, func(t *testing.T) {
			onEveryPath(t, cfg, func(t *testing.T, e *Executor) {
				rapid.Check(t, func(t *rapid.T) {
					for range 3 {
						checkRandomGraph(t, e)
					}
				})
			})
		})
	}
}

func checkRandomGraph(t *rapid.T, e *Executor) {
	steps, effect := drawSteps(t, 0, rapid.IntRange(0, 3).Draw(t, "peeks") == 3)
	outputs := rapid.SliceOfNDistinct(rapid.SampledFrom(modelNames), 1, 4, rapid.ID).Draw(t, "outputs")
	b := graph.New("random").Code(mixers).Param("k", "").Input("own", "uint[8]").Input("common", "uint[8]")
	for _, name := range modelNames[2:] {
		b.Buffer(name, "uint[8]")
	}
	jobs := rapid.IntRange(1, 6).Draw(t, "jobs")
	own, common := series[uint32](8*jobs), []uint32{2, 7, 1, 8, 2, 8, 1, 8}
	req := request(compile(t, b.Steps(steps...).Output(outputs...)), jobs, params{"k": ints(series[int](jobs)...)},
		inputs{"own": graph.ArrayOf(own, 8), "common": graph.ArrayOf(common)})
	req.Profile = rapid.Bool().Draw(t, "profile")
	result := mustRun(t, e, req)

	want := make([][]uint32, len(outputs))
	for job := range jobs {
		m := &model{k: uint32(job), arrays: map[string][]uint32{"own": series[uint32](8 * jobs)[8*job:][:8], "common": {2, 7, 1, 8, 2, 8, 1, 8}}}
		for _, name := range modelNames[2:] {
			m.arrays[name] = make([]uint32, 8)
		}
		effect(m)
		for i, name := range outputs {
			want[i] = append(want[i], m.arrays[name]...)
		}
	}
	for i := range outputs {
		wantOutput(t, result, i, want[i]...)
	}
}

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
		if wantOutput[int32](t, result, 0, 15, 10, 20); result.Launches != 14 || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "ran out after 10 passes") {
			t.Errorf("%d launches, notes %q", result.Launches, result.Notes)
		}
	})
}

func TestLoopsOfEqualCountFuse(t *testing.T) {
	plan := compile(t, graph.New("loop").Code(basics).Param("v", "").Param("passes", "").Buffer("x", "int[1]").
		Steps(graph.For("t in range(passes)", graph.Kernel("add(x, v * t)", "1"))).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		// Every pass needs a new table, and together they outgrow the scratch memory.
		result := mustRun(t, e, request(plan, 4, params{"v": ints(1, 2, 3, 4), "passes": ints(3000, 3000, 3000, 2)}, nil))
		const sum = 3000 * 2999 / 2
		if wantOutput[int32](t, result, 0, sum, 2*sum, 3*sum, 4); result.Launches != 3002 {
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
	if count := result.Profile.Kernels["churn"].Count; count != passes || mostEvents > maxWindow+1 || len(result.Spans) > maxDeviceSpans+maxStageSpans {
		t.Errorf("%d launches were timed, with up to %d events and %d spans", count, mostEvents, len(result.Spans))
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
	want := "SS"
	if e.compilesLate {
		want = "SPSS"
	}
	if first, second := mustRun(t, e, req), mustRun(t, e, req); calls != want || !first.Compiled || second.Compiled {
		t.Errorf("calls %s, Compiled %v then %v", calls, first.Compiled, second.Compiled)
	}
}
