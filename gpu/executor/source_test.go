package executor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/csource"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// planOf calls k(out, v) once, with out an int[n].
func planOf(t tester, code, options, global string) *graph.Plan {
	t.Helper()
	return compile(t, graph.New("source").Code(code).Options(options).Param("v", "").Buffer("out", "int["+global+"]").
		Steps(graph.Kernel("k(out, v)", global).WithLocal(global)).Output("out"))
}

func explained(t *testing.T, e *Executor, plan *graph.Plan) []Sharing {
	t.Helper()
	req := request(plan, 1, params{"v": ints(1)}, nil)
	req.CheckOnly, req.Explain = true, true
	return mustRun(t, e, req).Sharing
}

func TestOurCodeIsOutOfReachOfTheUsers(t *testing.T) {
	const kernel = "kernel void k(global int *out, int v) { out[0] = v; }\n"
	e := open(t, Config{})
	for name, code := range map[string]string{
		"later macros":       kernel + "#define int double\n#define long char\n#define uint (\n#define k 1\n#define __global\n#define size_t char\n#define restrict 1",
		"around a typedef":   "typedef int number;\nkernel void k(global number *out, number v) { out[0] = v; }\n#define number float\n#define ulong short\n#define sizeof(x) 1",
		"assembly not built": "#ifdef __CUDA_ARCH__\n#define TRAP asm(\"trap;\");\n#else\n#define TRAP\n#endif\nkernel void k(global int *out, int v) { TRAP out[0] = v; }",
		"host code":          "#ifndef __OPENCL_VERSION__\n#define __kernel\n#define __global\n#define get_global_id(d) 0\n#endif\n" + kernel,
		"a known attribute":  "__attribute__((work_group_size_hint(1, 1, 1))) " + kernel,
	} {
		result := mustRun(t, e, request(planOf(t, code, "-Werror", "1"), 3, params{"v": ints(1, 2, 3)}, nil))
		wantOutput[int32](t, result, 0, 1, 2, 3)
		if !result.Fused {
			t.Errorf("%s: not fused: %q", name, result.Notes)
		}
	}
}

func TestNamesThatDriversChange(t *testing.T) {
	e := open(t, Config{})
	plan := compile(t, graph.New("builtin").Code("kernel void sign(global int *out, int step) { out[0] = step; }").
		Param("v", "").Buffer("out", "int[1]").Steps(graph.Kernel("sign(out, v)", "1")).Output("out"))
	fusedAndAlone(t, e, request(plan, 2, params{"v": ints(3, 4)}, nil), func(result *Result) { wantOutput[int32](t, result, 0, 3, 4) })

	if e.info.Platform == "rusticl" {
		t.Skip("this driver aborts on an integer of 128 bits")
	}
	plan = compile(t, graph.New("long").Code("kernel void k(global unsigned long long *out, int v) { *(global ulong *)out = v; }").
		Param("v", "").Buffer("out", "ulong[2]").Steps(graph.Kernel("k(bytes(out), v)", "1")).Output("out"))
	fusedAndAlone(t, e, request(plan, 2, params{"v": ints(3, 4)}, nil), func(result *Result) { wantOutput[uint64](t, result, 0, 3, 0, 4, 0) })
}

func TestOptionsTakeAnyValue(t *testing.T) {
	plan := compile(t, graph.New("limit").Code("kernel void k(global float *out) { out[0] = 1-LIMIT; }").Options("-Werror -DLIMIT=${a}f").
		Param("a", "1.0").Buffer("out", "float[1]").Steps(graph.Kernel("k(out)", "1")).Output("out"))
	got := outputOf[float32](t, mustRun(t, open(t, Config{}), request(plan, 3, params{"a": floats(math.Inf(-1), math.NaN(), -2)}, nil)), 0)
	if !math.IsInf(float64(got[0]), 1) || !math.IsNaN(float64(got[1])) || got[2] != 3 {
		t.Errorf("got %v", got)
	}
}

func TestVariablesThatOutliveAJobAreRefused(t *testing.T) {
	e := open(t, Config{})
	for code, phrases := range map[string][]string{
		"\nglobal int total = 0;\nkernel void k(global int *out, int v) { total += v; *out = total; }":                 {"code1.cl:2: total is a program-scope variable"},
		"int next(int v) {\nstatic int n; return n += v; }\nkernel void k(global int *out, int v) { *out = next(v); }": {"code1.cl:2: n is a static variable"},
	} {
		part := wantFailure(t, mustRun(t, e, request(planOf(t, code, "-cl-std=CL2.0", "1"), 2, params{"v": ints(1, 2)}, nil)), Invalid, phrases...)
		if !part.Static || part.Failure.Scope != ScopeProgram {
			t.Errorf("got %+v, %+v", part, part.Failure)
		}
	}
}

func TestCheckSaysWhatKeepsAKernelFromSharingLaunches(t *testing.T) {
	const kernel = "kernel void k(global int *out, int v) { out[0] = v; }"
	e := open(t, Config{})
	for code, want := range map[string]string{
		kernel:                                "",
		"\n\n__attribute__((cold)) " + kernel: "code1.cl:3: it has the attribute cold",
		"\n#if 1\n#ifdef get_work_dim\n#endif\n#endif\n" + kernel: "code1.cl:3: the program treats get_work_dim as a macro",
		"constant int clfleet_job = 0;" + kernel:                  "the driver refuses a wrapper",
	} {
		got := explained(t, e, planOf(t, code, "", "1"))
		if len(got) != 1 || got[0].Kernel != "k" || !strings.Contains(got[0].Obstacle, want) || (want == "") != (got[0].Obstacle == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	files := fstest.MapFS{
		"k.cl": {Data: []byte("#include \"a.h\"\n" + kernel)},
		"a.h":  {Data: []byte("#if __OPENCL_VERSION__ > 0\n\n__attribute__((cold))\n#endif\n")},
	}
	plan := compile(t, graph.New("header").FS(files).Source("k.cl").Param("v", "").Buffer("out", "int[1]").Steps(graph.Kernel("k(out, v)", "1")).Output("out"))
	if got := explained(t, e, plan); !strings.HasPrefix(got[0].Obstacle, "a.h:3: ") {
		t.Errorf("got %q", got)
	}
}

func TestWrappersCarryAttributes(t *testing.T) {
	e := open(t, Config{})
	code, want := "__attribute__((reqd_work_group_size(SIZE * 2, 1, 1))) kernel void k(global int *out, int v) { out[get_global_id(0)] = get_local_size(0); }", int32(8)
	options := "-DSIZE=4"
	if e.info.Has("cl_intel_required_subgroup_size") && e.info.Type == opencl.TypeCPU {
		code, want = "__attribute__((intel_reqd_sub_group_size(SIZE))) kernel void k(global int *out, int v) { out[get_global_id(0)] = sub_group_reduce_add(1); }", 4
		options += " -cl-std=CL3.0"
	}
	fusedAndAlone(t, e, request(planOf(t, code, options, "8"), 3, params{"v": ints(1, 2, 3)}, nil), func(result *Result) {
		wantOutput(t, result, 0, slices.Repeat([]int32{want}, 24)...)
	})
}

// Jobs of like sizes share a launch of the largest, unless their kernel may ask for its size.
func TestAJobSeesItsOwnSizeHoweverItAsks(t *testing.T) {
	const kernel = "\nkernel void k(global int *y) { y[get_global_id(0)] = width(); }"
	sizes := []int{100, 127, 70}
	var want []int32
	for _, n := range sizes {
		want = slices.Concat(want, slices.Repeat([]int32{int32(n)}, n), make([]int32, 128-n))
	}
	e := open(t, Config{})
	for name, code := range map[string]string{
		"a name in brackets":     "int (width)(void) { return get_global_size(0); }",
		"a macro for a macro":    "#define SIZE(d) get_global_size(d)\n#define ALIAS SIZE\n#define width() ALIAS(0)",
		"a pasted comma":         "#define SECOND(a, ...) (0, ## __VA_ARGS__)\n#define width() SECOND(0, get_global_size(0))",
		"digraphs":               "int width(void) <% return get_global_size(0); %>",
		"pasting by digraphs":    "#define ASK(what) get_global_ %:%: what (0)\n#define width() ASK(size)",
		"a header used twice":    "#define NAME one\n#define ASKS 0\n#include \"twice.h\"\n#undef NAME\n#undef ASKS\n#define NAME width\n#define ASKS 1\n#include \"twice.h\"",
		"a default with an else": "#ifndef M_PI_F\n#define M_PI_F 3\n#define width() 0\n#else\n#define width() get_global_size(0)\n#endif",
	} {
		t.Run(name, func(t *testing.T) {
			files := fstest.MapFS{
				"k.cl":    {Data: []byte(code + kernel)},
				"twice.h": {Data: []byte("__attribute__((noinline)) int NAME(void) {\n#if ASKS == 0\nreturn 1;\n#else\nreturn get_global_size(0);\n#endif\n}")},
			}
			plan := compile(t, graph.New("width").FS(files).Source("k.cl").Param("n", "").Buffer("y", "int[128]").Steps(graph.Kernel("k(y)", "n")).Output("y"))
			result := mustRun(t, e, request(plan, len(sizes), params{"n": ints(sizes...)}, nil))
			// The scanner cannot follow this one, and so has to suspect a barrier.
			if name == "pasting by digraphs" && hasNoCure(t, e, drivertest.BranchBarrier) {
				wantFailure(t, result, Build, "past what clfleet can follow")
				return
			}
			wantOutput(t, result, 0, want...)
		})
	}
}

func TestAProgramTooLargeToFollowMayHaveState(t *testing.T) {
	code := "#define M0 1\n"
	for depth := range 70 {
		code += fmt.Sprintf("#define M%d M%d\n", depth+1, depth)
	}
	code += "kernel void k(global int *out, int v) { *out = v * M70; }"
	e := open(t, Config{})
	wantOutput[int32](t, mustRun(t, e, request(planOf(t, code, "", "1"), 2, params{"v": ints(1, 2)}, nil)), 0, 1, 2)
	wantFailure(t, mustRun(t, e, request(planOf(t, code, "-cl-std=CL2.0", "1"), 2, params{"v": ints(1, 2)}, nil)), Invalid, "expand too far")
}

func TestCPlusPlusIsNotTakenForC(t *testing.T) {
	unit := csource.Unit{Text: "using N = int; struct S { N n = get_global_size(0); };\nkernel void k(global int *out) { S s; *out = s.n; }"}
	if k := scanSource(unit, "-cl-std=CLC++").kernel(&graph.Node{Kernel: "k"}); !k.SeesSize || k.State != nil || k.FusionBlocker != nil {
		t.Errorf("got %+v", k)
	}
}
