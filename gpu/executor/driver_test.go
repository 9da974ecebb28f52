package executor

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

func passes(t *testing.T, e *Executor, test drivertest.Test) bool {
	t.Helper()
	passes, err := e.driver.Passes(t.Context(), test)
	must.Succeed(t, err)
	return passes
}

// hasNoCure reports whether the driver fails a test both with optimising and without, so that jobs at risk are refused.
func hasNoCure(t *testing.T, e *Executor, test drivertest.Test) bool {
	t.Helper()
	return !passes(t, e, test) && !passes(t, e, test.With(noOptimising))
}

func worksAround(result *Result) bool { return hasNote(result, noOptimising) }

func TestKernelsThatDriversMiscompile(t *testing.T) {
	for _, c := range []struct {
		test drivertest.Test
		body string
		want []int32
	}{
		{drivertest.LocalScalar, "local int s; s = 0; B if (me == 3) s += v; B out[me] = s;", slices.Repeat([]int32{7}, 8)},
		{drivertest.LocalScalar, "local int s[2]; s[1] = 0; B if (me == 3) s[1] += v; B out[me] = s[1];", slices.Repeat([]int32{7}, 8)},
		{
			drivertest.BranchBarrier,
			"local int t[8]; t[me] = me; B if (v > 0) { if (me == 7) t[0] = 9; B if (me == 7) out[0] = t[0]; } else { if (me == 7) out[0] = t[0]; }",
			[]int32{9, 0, 0, 0, 0, 0, 0, 0},
		},
	} {
		plan := planOf(t, "#define B barrier(CLK_LOCAL_MEM_FENCE);\nkernel void k(global int *out, int v) { int me = get_local_id(0); "+c.body+" }", "", "8")
		t.Run("by default", func(t *testing.T) {
			e := open(t, Config{})
			result := mustRun(t, e, request(plan, 2, params{"v": ints(7)}, nil))
			if !passes(t, e, c.test.With(noOptimising)) {
				wantFailure(t, result, Build, "this driver may miscompile k")
				return
			}
			wantOutput(t, result, 0, slices.Repeat(c.want, 2)...)
			if worksAround(result) == passes(t, e, c.test) {
				t.Errorf("notes: %q", result.Notes)
			}
		})
		t.Run("turned off", func(t *testing.T) {
			if result := mustRun(t, open(t, Config{NoWorkarounds: true}), request(plan, 1, params{"v": ints(7)}, nil)); worksAround(result) {
				t.Errorf("notes: %q", result.Notes)
			}
		})
	}
}

// PoCL 7 runs none of such a kernel unless the function is inlined.
func TestFunctionsKnowTheirWorkItemWithoutOptimising(t *testing.T) {
	const code = `int place(void) { return get_local_id(0); }
		kernel void k(global int *out, int v) {
			local int s;
			s = 0;
			barrier(CLK_LOCAL_MEM_FENCE);
			if (place() == 3) s += v;
			barrier(CLK_LOCAL_MEM_FENCE);
			out[place()] = s;
		}`
	e := open(t, Config{})
	for _, attribute := range []string{
		"",
		"__attribute__((noinline)) ",
		"__attribute((unused, optnone)) ",
		"#define noinline __attribute__((noinline))\nnoinline ",
		"#ifndef noinline\n#define noinline __attribute__((__noinline__))\n#endif\nnoinline ",
	} {
		for _, options := range []string{"", noOptimising, noOptimising + " -Werror"} {
			result := mustRun(t, e, request(planOf(t, attribute+code, options, "8"), 2, params{"v": ints(7)}, nil))
			wantOutput(t, result, 0, slices.Repeat([]int32{7}, 16)...)
		}
	}
}

// The driver's own functions cannot be inlined, so PoCL 7 must not get such a kernel without optimising.
func TestAGroupsCopyIsRightOrRefused(t *testing.T) {
	const (
		start = "#define B barrier(CLK_LOCAL_MEM_FENCE);\nkernel void k(global int *out, int v) { local int t[8]; int me = get_local_id(0); "
		end   = " B event_t copied = async_work_group_copy(out, t, 8, 0); wait_group_events(1, &copied); }"
	)
	e := open(t, Config{})
	drops := e.info.NeedsInlining(noOptimising)
	for _, c := range []struct {
		name, body, options, refusal string
		refused                      bool
	}{
		{name: "optimised", body: "t[me] = v;"},
		{"by the user's option", "t[me] = v;", noOptimising, "as it calls async_work_group_copy; leave that option out", drops},
		{"as a workaround", "local int s; s = 0; B if (me == 3) s += v; B t[me] = s;", "", "may miscompile k", drops && !passes(t, e, drivertest.LocalScalar)},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := mustRun(t, e, request(planOf(t, start+c.body+end, c.options, "8"), 2, params{"v": ints(7)}, nil))
			if c.refused {
				wantFailure(t, result, Build, c.refusal)
				return
			}
			wantOutput(t, result, 0, slices.Repeat([]int32{7}, 16)...)
		})
	}
}

// sizesLocals reports whether the driver counts a kernel's local variables in its size.
func sizesLocals(t *testing.T, e *Executor) bool {
	program, err := e.acc.Build(t.Context(), opencl.Source{Code: "kernel void k(global int *y) { volatile local int s; s = 1; y[0] = s; }"})
	must.Succeed(t, err)
	defer program.Release()
	k, err := program.Kernel("k")
	return err == nil && k.LocalMemory > 0
}

func TestTiledKernelsStayOptimised(t *testing.T) {
	plan := planOf(t, `kernel void k(global int *out, int v) {
		local int tile[8];
		int me = get_local_id(0), sum = 0;
		for (int round = 0; round < v; round++) {
			tile[me] = round;
			barrier(CLK_LOCAL_MEM_FENCE);
			for (int i = 0; i < 8; i++) sum += tile[i];
			barrier(CLK_LOCAL_MEM_FENCE);
		}
		if (me < v) out[me] = sum;
	}`, "", "8")
	e := open(t, Config{})
	result := mustRun(t, e, request(plan, 1, params{"v": ints(3)}, nil))
	wantOutput[int32](t, result, 0, 24, 24, 24, 0, 0, 0, 0, 0)
	if worksAround(result) == (sizesLocals(t, e) || passes(t, e, drivertest.LocalScalar)) {
		t.Errorf("notes: %q", result.Notes)
	}
}

// drawBarriers returns statements with barriers, in loops and perhaps in branches.
func drawBarriers(t *rapid.T) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") + " " }
	tail := func() string {
		return pick("if (me == 15) out[0] = t[me];", "if (me == 4 * v + 3) out[0] = t[me];", "if (me < v) out[me] = t[15 - me] + own;", "out[me] += own;")
	}
	work := func() string {
		return pick(
			"own += t[(me + 1) % 16]; B t[me] = own; B",
			"if (me < v) t[me] += t[me + v]; B",
			"s = v; B if (me == 3) s += own; B own += s; B",
			"for (int z = 2; z <= 4 * v + 4; z *= 2) { if ((me + 1) % z == 0) t[me] += t[me - z / 2]; B }",
			"for (int z = 8; z > 0; z /= 2) { B if (me < z) t[me] += t[me + z]; } B",
			"for (int z = 0; z < v - 2; z++) { for (int y = 0; y < me % 3; y++) own += t[y]; B t[me] ^= own; B }",
		)
	}
	return pick(
		work()+work(),
		work()+tail()+" B "+work(),
		"for (int o = 0; o < v; o++) { "+work()+tail()+" B }",
		"if (v > 2) { "+work()+tail()+" B } else { "+tail()+" } B",
		"if (v > 2) { "+work()+" } else { "+work()+" }",
		"if (v > 2) { "+tail()+" return; } "+work(),
		"for (int o = 0; o < 4; o++) { "+work()+" if (o == v) break; "+work()+" }",
	) + tail()
}

var barrierKernels = flag.Int("barrier-kernels", 6, "how many random kernels with barriers to try, up to -rapid.checks")

// What the executor leaves optimised must equal what the compiler makes without optimising.
// Each kernel costs PoCL two compiles, so the default is a few.
func TestWorkaroundsCoverRandomBarriers(t *testing.T) {
	e := open(t, Config{})
	incurable := !passes(t, e, drivertest.BranchBarrier.With(noOptimising))
	tried := 0
	rapid.Check(t, func(t *rapid.T) {
		code := "#define B barrier(CLK_LOCAL_MEM_FENCE);\nkernel void k(global int *out, int v) { local int t[16], s; int me = get_local_id(0), own = 3 * me + 1; t[me] = own; B " + drawBarriers(t) + " }"
		tried++
		if tried > *barrierKernels {
			return
		}
		if !strings.Contains(code, " s = v") {
			code = strings.Replace(code, ", s;", ";", 1)
		}
		run := func(options string) *Result {
			req := request(planOf(t, code, options, "16"), 2, params{"v": ints(1, 3)}, nil)
			req.Alone = true
			return mustRun(t, e, req)
		}
		result := run("")
		if incurable && result.Parts[0].Failure != nil {
			wantFailure(t, &Result{Parts: result.Parts[:1]}, Build, "a barrier that a branch")
			return
		}
		wantOutput(t, result, 0, outputOf[int32](t, run(noOptimising), 0)...)
	})
}

const calledLocal = `
kernel void inner(global int *out, int v) {
	local int ring[64];
	int me = get_local_id(0), sum = 0;
	for (int round = 0; round < 200; round++) {
		ring[me] = v;
		barrier(CLK_LOCAL_MEM_FENCE);
		sum += ring[(me + round) % 64];
		barrier(CLK_LOCAL_MEM_FENCE);
	}
	out[get_global_id(0)] = sum;
}
kernel void k(global int *out, int v) { inner(out, v); }`

func TestLocalVariablesOfACalledKernelAreEachJobsOwn(t *testing.T) {
	const jobs = 500
	e, plan := open(t, Config{}), planOf(t, calledLocal, "", "64")
	var want []int32
	for v := range int32(jobs) {
		want = append(want, slices.Repeat([]int32{200 * v}, 64)...)
	}
	var requests sync.WaitGroup
	for _, alone := range []bool{false, false, true} {
		requests.Go(func() {
			req := request(plan, jobs, params{"v": ints(series[int](jobs)...)}, nil)
			req.Alone = alone
			wantOutput(t, mustRun(t, e, req), 0, want...)
		})
	}
	requests.Wait()

	plan = compile(t, graph.New("groups").Code(calledLocal).Buffer("out", "int[256]").Steps(graph.Kernel("k(out, 1)", "256").WithLocal("64")).Output("out"))
	result := mustRun(t, e, request(plan, 1, nil, nil))
	if passes(t, e, drivertest.CalledLocal) {
		wantOutput(t, result, 0, slices.Repeat([]int32{200}, 256)...)
	} else {
		wantFailure(t, result, Invalid, "4 work-groups of k share the local variable at code1.cl:3")
	}
}

func TestAVerdictIsKeptOnDisk(t *testing.T) {
	e, folder := open(t, Config{}), t.TempDir()
	lookups := func() int64 {
		stats := e.acc.CacheStats()
		return stats.MemoryHits + stats.DiskHits + stats.Compiles
	}
	for _, want := range []int64{1, 0} {
		before := lookups()
		e.driver = drivertest.New(e.acc, folder)
		if !passes(t, e, drivertest.Wrapping) || lookups()-before != want {
			t.Errorf("the test was built %d times, want %d", lookups()-before, want)
		}
	}
}

// pretend gives an executor a driver that has some verdicts, whatever the real one does.
func pretend(t *testing.T, e *Executor, passing bool, tests ...drivertest.Test) *Executor {
	t.Helper()
	folder := t.TempDir()
	e.driver = drivertest.New(e.acc, folder)
	for _, test := range tests {
		passes(t, e, test)
	}
	files, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, file := range files {
		must.Succeed(t, os.WriteFile(file, []byte(strconv.FormatBool(passing)), 0o600))
	}
	e.driver = drivertest.New(e.acc, folder)
	return e
}

func TestOtherDriversVerdicts(t *testing.T) {
	run := func(e *Executor, body string) *Result {
		plan := planOf(t, "kernel void k(global int *out, int v) { "+body+" }", "", "1")
		return mustRun(t, e, request(plan, 2, params{"v": ints(3, 4)}, nil))
	}
	const loop = "for (int i = 0; i < v; i++) out[0]++;"
	t.Run("wrappers give wrong answers", func(t *testing.T) {
		result := run(pretend(t, open(t, Config{}), false, drivertest.Wrapping), loop)
		if wantOutput[int32](t, result, 0, 3, 4); result.Fused || !hasNote(result, "gave wrong answers") {
			t.Errorf("Fused is %v, with the notes %q", result.Fused, result.Notes)
		}
	})
	t.Run("a driver that is spared the long loop would pass it", func(t *testing.T) {
		if e := open(t, Config{}); passes(t, e, drivertest.LongLoop) != passes(t, e, drivertest.LongLoop.With("-w")) {
			t.Error("the verdict differs from that of running the test")
		}
	})
	t.Run("long loops end early", func(t *testing.T) {
		e := pretend(t, open(t, Config{}), false, drivertest.LongLoop)
		if result := run(e, loop); hasNote(result, "loops early") != (e.info.Type == opencl.TypeCPU) {
			t.Errorf("notes: %q", result.Notes)
		}
	})
	t.Run("many short loops do not make a long one", func(t *testing.T) {
		const jobs, rounds = threshold.TinyChunkJobs, 20_000
		const code = "kernel void k(global uint *out, int v) { uint n = 0; for (int i = 0; i < v; i++) n = n * n + i; out[0] = n; }"
		plan := compile(t, graph.New("hash").Code(code).Param("v", "").Buffer("out", "uint[1]").Steps(graph.Kernel("k(out, v)", "1")).Output("out"))
		var want uint32
		for i := range uint32(rounds) {
			want = want*want + i
		}
		e := pretend(t, open(t, Config{}), false, drivertest.LongLoop)
		wantOutput(t, mustRun(t, e, request(plan, jobs, params{"v": ints(rounds)}, nil)), 0, slices.Repeat([]uint32{want}, jobs)...)
	})
	t.Run("barriers have no cure", func(t *testing.T) {
		e := pretend(t, open(t, Config{}), false, drivertest.BranchBarrier, drivertest.BranchBarrier.With(noOptimising))
		if part := wantFailure(t, run(e, "if (v) barrier(CLK_GLOBAL_MEM_FENCE);"), Build, "may miscompile k"); part.Failure.Scope != ScopeDevice {
			t.Errorf("got %+v", part.Failure)
		}
	})
	for name, sound := range map[string]bool{"far offsets are sound": true, "far offsets have no cure": false} {
		t.Run(name, func(t *testing.T) {
			e := pretend(t, open(t, Config{}), sound, drivertest.FarOffset, drivertest.FarOffset.With(noOptimising))
			plan := compile(t, graph.New("far").Code(basics).Param("from", "").Buffer("out", "long[1]").Steps(graph.Kernel("square(3, out)", "1").WithOffset("from")).Output("out"))
			result := mustRun(t, e, request(plan, 2, params{"from": ints(1, 1<<20)}, nil))
			if want := map[bool]string{true: "0+2 ok", false: "0+1 ok, 1+1 build"}[sound]; summary(result) != want || worksAround(result) {
				t.Errorf("got %s, with the notes %q", summary(result), result.Notes)
			}
		})
	}
	t.Run("local variables are sound", func(t *testing.T) {
		e := pretend(t, open(t, Config{}), true, drivertest.CalledLocal, drivertest.LocalScalar)
		plan := planOf(t, "kernel void k(global int *out, int v) { local int s; s = v; barrier(CLK_LOCAL_MEM_FENCE); out[0] = s; }", "", "1")
		if got := explained(t, e, plan); got[0].Obstacle != "" || worksAround(mustRun(t, e, request(plan, 1, params{"v": ints(1)}, nil))) {
			t.Errorf("got %q, or a workaround", got)
		}
	})
}
