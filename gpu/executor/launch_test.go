package executor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// marks has each work-item add to its own element, so that one too many or too few shows.
const marks = `
#define MARK x[(get_global_id(2) * 2 + get_global_id(1)) * width + get_global_id(0)]
kernel void mark(global int *x, int width) { MARK += 1; }
kernel void sized(global int *x, int width) { MARK += get_global_size(0); }
kernel void deep(global int *x) { x[get_global_id(2)] = get_global_id(2) + get_global_size(2); }
`

// cold is an attribute that keeps the next kernel from having a wrapper.
const cold = "__attribute__((cold)) "

// marked returns n elements for each of some counts, of which so many are 1 and the others 0.
func marked(n int, counts ...int) (all []int32) {
	for _, count := range counts {
		all = slices.Concat(all, slices.Repeat([]int32{1}, count), make([]int32, n-count))
	}
	return all
}

func TestUnevenLaunchesMarkJustTheirOwnElements(t *testing.T) {
	sizes := []int{8, 64, 0, 40, 56}
	for name, c := range map[string]struct {
		code, local string
		fused       bool
	}{
		"with any local size": {marks, "", true},
		"with a local size":   {marks, "8", true},
		"with no wrapper":     {marks + "constant int clfleet_job = 0;", "", false},
	} {
		t.Run(name, func(t *testing.T) {
			// No check before the run can tell which launch is empty.
			plan := compile(t, graph.New("uneven").Code(c.code).Param("n", "").Buffer("size", "int[1]").Buffer("x", "int[64]").
				Steps(graph.Fill("size = n"), graph.Kernel("mark(x, 0)", "size[0]").WithLocal(c.local)).Output("x"))
			for _, device := range []opencl.DeviceType{opencl.TypeCPU, opencl.TypeGPU} {
				e := open(t, Config{})
				e.info.Type = device // which decides how spare work-items end
				result := mustRun(t, e, request(plan, len(sizes), params{"n": ints(sizes...)}, nil))
				if wantOutput(t, result, 0, marked(64, sizes...)...); result.Fused != c.fused {
					t.Errorf("as a %s, Fused is %v", device, result.Fused)
				}
				_ = e.Close() // its queues would count as the other's leak
			}
		})
	}
}

func TestEachJobKeepsItsOwnOffsetAndLocalSize(t *testing.T) {
	plan := compile(t, graph.New("placed").Code("kernel void k(global int *x) { x[get_global_id(0)] = get_local_size(0); }").
		Param("from", "").Param("lanes", "").Buffer("x", "int[4]").Steps(graph.Kernel("k(x)", "2").WithLocal("lanes").WithOffset("from")).Output("x"))
	result := mustRun(t, open(t, Config{}), request(plan, 4, params{"from": ints(0, 2, 0, 1), "lanes": ints(1, 1, 2, 2)}, nil))
	wantOutput[int32](t, result, 0, 1, 1, 0, 0, 0, 0, 1, 1, 2, 2, 0, 0, 0, 2, 2, 0)
}

func TestEachJobGetsAllTheLocalMemoryThatItAsksFor(t *testing.T) {
	const code = `kernel void k(local volatile int *a, local volatile int *b, int n, global int *sum) {
		for (int i = 0; i < n; i++) a[i] = 1;
		for (int i = 0; i < n; i++) b[i] = 2;
		for (int i = 0; i < n; i++) sum[0] += a[i] + b[i];
	}`
	plan := compile(t, graph.New("locals").Code(code).Param("n", "").Buffer("sum", "int[1]").
		Steps(graph.Kernel("k(local(int[n]), local(int[n]), n, sum)", "1")).Output("sum"))
	fusedAndAlone(t, open(t, Config{}), request(plan, 3, params{"n": ints(2, 1000, 1)}, nil), func(result *Result) {
		wantOutput[int32](t, result, 0, 6, 3000, 3)
	})
}

func TestUnevenJobsOfSeveralChunksKeepTheirOrder(t *testing.T) {
	plan := compile(t, graph.New("sorted").Code(marks).Param("n", "").Buffer("x", "int[32]").Steps(graph.Kernel("mark(x, 0)", "n")).Output("x"))
	sizes := make([]int, 2*threshold.HostChunkJobs+1)
	for job := range sizes {
		sizes[job] = job*7%32 + 1
	}
	req := request(plan, len(sizes), params{"n": ints(sizes...)}, nil)
	req.Batches = append(req.Batches, graph.Batch{Count: 3, Params: params{"n": ints(9)}})
	wantOutput(t, mustRun(t, open(t, Config{}), req), 0, marked(32, append(sizes, 9, 9, 9)...)...)
}

func TestAKernelInThreeDimensionsSeesNoPadding(t *testing.T) {
	const prime = 1031
	plan := compile(t, graph.New("prime").Code(marks).Param("n", "").Buffer("x", "int[4 * n]").Steps(graph.Kernel("sized(x, n)", "n, 2, 2")).Output("x"))
	wantOutput(t, mustRun(t, open(t, Config{}), request(plan, 2, params{"n": ints(prime)}, nil)), 0, slices.Repeat([]int32{prime}, 2*4*prime)...)
}

// A wrapper learns a job's depth from the launch's offset, of which PoCL may keep just 16 bits.
func TestDeepLaunchesKeepTheirWrapper(t *testing.T) {
	plan := compile(t, graph.New("deep").Code(marks).Param("n", "").Buffer("x", "int[n + 1]").Steps(graph.Kernel("deep(x[1:])", "1, 1, n")).Output("x"))
	e := open(t, Config{})
	for _, n := range []int{threshold.StackedDepthItems, threshold.StackedDepthItems + 1, 200_000} {
		want := slices.Concat([]int32{0}, series[int32](2 * n)[n:])
		for _, jobs := range []int{1, 2} {
			result := mustRun(t, e, request(plan, jobs, params{"n": ints(n)}, nil))
			if n >= threshold.WideLaunchItems && hasNoCure(t, e, drivertest.DeepLaunch) {
				wantFailure(t, result, Build, "past 16 bits")
				continue
			}
			wantOutput(t, result, 0, slices.Repeat(want, jobs)...)
		}
	}
}

// A compiler that knows a number to have 16 bits divides only those.
func TestIDsAndSizesPast16BitsAreWhole(t *testing.T) {
	const wide, far = threshold.WideLaunchItems, 200_000
	const code = `kernel void k(global const int *table, global int *x, int dim) {
		atomic_add(x, table[0] + (uint)get_global_id(dim) % 7 + (uint)get_global_offset(dim) / 3 + (uint)get_global_size(dim) / 5);
	}`
	e := open(t, Config{})
	for _, c := range []struct{ dim, table int }{{0, 1}, {0, threshold.InterleavedInputBytes/4 + 1}, {2, 1}} {
		before := strings.Repeat("1, ", c.dim)
		launch := graph.Kernel(fmt.Sprintf("k(table, x, %d)", c.dim), before+"n").WithLocal(before + "1").WithOffset(strings.Repeat("0, ", c.dim) + "from")
		plan := compile(t, graph.New("far").Code(code).Param("n", "").Param("from", "").Input("table", "int[m]").Buffer("x", "int[1]").Steps(launch).Output("x"))
		for _, size := range [][2]int{{4, wide - 1}, {4, wide}, {4, far}, {1, far}, {wide - 1, 0}, {wide, 0}, {far, 0}, {wide - 1, far}, {wide, far}} {
			n, from := size[0], size[1]
			var want int32
			for id := from; id < from+n; id++ {
				want += int32(id%7 + from/3 + n/5)
			}
			for _, jobs := range []int{1, 3} {
				result := mustRun(t, e, request(plan, jobs, params{"n": ints(n), "from": ints(from)}, inputs{"table": graph.ArrayOf(make([]int32, c.table))}))
				if f := result.Parts[0].Failure; f != nil && strings.Contains(f.Message, "may miscompile") {
					continue // this driver has no cure
				}
				if got := outputOf[int32](t, result, 0); !slices.Equal(got, slices.Repeat([]int32{want}, jobs)) {
					t.Errorf("%+v, %d from %d: got %v, want %d", c, n, from, got, want)
				}
				if worksAround(result) && c.dim == 0 && (n >= wide || from < wide) {
					t.Errorf("%+v, %d from %d is slowed for nothing", c, n, from)
				}
			}
		}
	}
}

func TestWithoutAWrapperATailMustBeAligned(t *testing.T) {
	plan := compile(t, graph.New("tails").Code(cold+"kernel void k(global const int *x, int n, global int *y) { y[0] += n ? x[0] : -1; }").
		Param("a", "").Param("passes", "1").Input("x", "int[n]").Buffer("y", "int[1]").
		Steps(graph.For("t in range(passes)", graph.Kernel("k(x[a:], n - a, y)", "1"))).Output("y"))
	const n = threshold.CachedInputBytes
	in := inputs{"x": graph.ArrayOf(series[int32](n))}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		aligned := int(e.info.Alignment) / 4
		wantOutput(t, mustRun(t, e, request(plan, 3, params{"a": ints(0, aligned, n)}, in)), 0, 0, int32(aligned), -1)
		wantFailure(t, mustRun(t, e, request(plan, 1, params{"a": ints(1)}, in)), Invalid, "x[a:] must start at a multiple of", "the attribute cold")
		// Each pass has a view of the input, and only the latest are kept.
		wantOutput(t, mustRun(t, e, request(plan, 1, params{"a": ints(aligned), "passes": ints(1100)}, in)), 0, int32(1100*aligned))
	})
}

func TestATailBesideAnImageOfItsOwnMayStartAnywhere(t *testing.T) {
	plan := compile(t, graph.New("both").Code("kernel void k(read_only image2d_t in, global int *y) { y[0] = read_imagei(in, (int2)0).x; }").
		Input("in", "image2d(int[1, 1])").Buffer("y", "int[2]").Steps(graph.Kernel("k(in, y[1:])", "1")).Output("y"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput[int32](t, mustRun(t, e, request(plan, 2, nil, inputs{"in": graph.ArrayOf([]int32{5, 6}, 1, 1)})), 0, 0, 5, 0, 6)
	})
}

func TestConstantPointersFollowSwapsOnEveryQueue(t *testing.T) {
	plan := compile(t, graph.New("constant").Code("kernel void next(constant int *from, global int *to) { to[0] = 2 * from[0] + 1; }").
		Param("n", "").Buffer("a", "int[1]").Buffer("b", "int[1]").Buffer("c", "int[1]").Steps(
		graph.Fill("a = n"),
		graph.For("t in range(n)", graph.Kernel("next(a, b)", "1"), graph.Kernel("next(a, c)", "1"), graph.Swap("a", "b")),
	).Output("a", "c"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, request(plan, 3, params{"n": ints(1, 2, 3)}, nil))
		wantOutput[int32](t, result, 0, 3, 11, 31)
		wantOutput[int32](t, result, 1, 3, 11, 31)
	})
}

func TestAWorkGroupPastTheLimitInAllIsInvalid(t *testing.T) {
	e := open(t, Config{})
	plan := compile(t, graph.New("wide").Code(marks).Param("n", "").Buffer("x", "int[2 * n]").Steps(graph.Kernel("mark(x, n)", "n, 2").WithLocal("n, 2")).Output("x"))
	wantFailure(t, mustRun(t, e, request(plan, 1, params{"n": ints(e.info.MaxWorkGroupSize)}, nil)), Invalid, "work-items is over the device's limit")
}

func TestCheckOnlyTriesTheFirstAndLastPass(t *testing.T) {
	plan := compile(t, graph.New("passes").Code(basics+"typedef struct { int a; } pair; kernel void take(pair p, global int *out) { out[0] = p.a; }").
		Param("from", "").Param("to", "").Input("p", "int[1]").Buffer("out", "int[1]").Steps(
		graph.Kernel("take(p, out)", "1"),
		graph.Kernel("narrow(out[0], out)", "1"), // which only a run can tell
		graph.For("t in range(from, to)", graph.Let("v = t"), graph.Kernel("narrow(v, out)", "1")),
		graph.For("t in range(from, 1000)", graph.Kernel("narrow(t, out)", "1")).WithUntil("out[0]"),
	).Output("out"))
	req := request(plan, 4, params{"from": ints(0, 0, -1, 5), "to": ints(math.MaxUint8+1, math.MaxUint8+2, 3, -9)}, inputs{"p": {Type: graph.Int32, Shape: []int{1}}})
	req.CheckOnly = true
	var failed []int
	for _, part := range mustRun(t, open(t, Config{}), req).Parts {
		for job := part.First; job < part.First+part.Count && part.Failure != nil; job++ {
			failed = append(failed, job)
		}
	}
	if !slices.Equal(failed, []int{1, 2}) {
		t.Errorf("the jobs %v fail", failed)
	}
}

func TestAProgramGetsOnlySoManyKindsOfWrapper(t *testing.T) {
	p := &program{wrappers: map[wrapperKey]wrapperSet{}}
	var key wrapperKey
	for ; key.shape.Offset2 < threshold.WrapperBuilds; key.shape.Offset2++ {
		if _, built := p.builtWrappers(key); built {
			t.Fatalf("kind %d needs no build", key.shape.Offset2)
		}
		p.wrappers[key] = wrapperSet{}
	}
	if set, built := p.builtWrappers(key); !built || set.refusal == "" {
		t.Errorf("one more gives %+v", set)
	}
	if set, _ := p.builtWrappers(wrapperKey{}); set.refusal != "" {
		t.Errorf("one that was built gives %+v", set)
	}
}
