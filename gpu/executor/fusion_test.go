package executor

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor/internal/drivertest"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Each new local size costs PoCL a compile, so by default the properties run a
// few cases from one seed. -rapid.checks and -rapid.seed ask for more.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "40")
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// witness writes down what every work-item function tells each work-item, in a
// function of its own.
const witness = `
#define FIELDS 24
#define ASK(d) \
	*out++ = get_global_id(d); *out++ = get_global_size(d); *out++ = get_global_offset(d); \
	*out++ = get_group_id(d); *out++ = get_num_groups(d); *out++ = get_local_id(d); *out++ = get_local_size(d);
#define PLACE(d) (get_global_id(d) - get_global_offset(d))
void testify(global long *out) {
	ASK(0) ASK(1) ASK(2)
	*out = get_work_dim();
}
kernel void witness(global long *out, global const int *table, long seed, float scale) {
	size_t i = (PLACE(2) * get_global_size(1) + PLACE(1)) * get_global_size(0) + PLACE(0);
	out += i * FIELDS;
	testify(out);
	out[22] = seed + table[i];
	out[23] = as_int(scale * (float)i);
}`

// testimony is what witness must write, by the OpenCL specification.
func testimony(dims int, global, local, offset [3]int, seed int64, scale float32) (want []int64) {
	for i := range global[0] * global[1] * global[2] {
		for d, id := range [3]int{i % global[0], i / global[0] % global[1], i / global[0] / global[1]} {
			for _, v := range []int{id + offset[d], global[d], offset[d], id / local[d], global[d] / local[d], id % local[d], local[d]} {
				want = append(want, int64(v))
			}
		}
		want = append(want, int64(dims), seed+int64(i), int64(int32(math.Float32bits(scale*float32(i)))))
	}
	return want
}

func TestFusedJobsEqualLoneJobs(t *testing.T) {
	locals := [][3]int{1: {3, 1, 1}, 2: {2, 3, 1}, 3: {2, 1, 3}}
	tables := [][]int32{series[int32](1 << 10), series[int32](threshold.InterleavedInputBytes/4 + 1)} // the second interleaves the jobs
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		offsets := []int{1, 5, 70000}
		if hasNoCure(t, e, drivertest.FarOffset) {
			offsets = offsets[:2]
		}
		rapid.Check(t, func(t *rapid.T) {
			dims := rapid.IntRange(1, 3).Draw(t, "dims")
			global, local, offset := [3]int{1, 1, 1}, [3]int{1, 1, 1}, [3]int{}
			shifted, single := rapid.Bool().Draw(t, "shifted"), rapid.IntRange(0, 3).Draw(t, "single") == 3
			if !single {
				local = locals[dims]
			}
			for d := range dims {
				if !single {
					global[d] = local[d] * rapid.IntRange(1, 4).Draw(t, "groups")
				}
				if shifted {
					offset[d] = rapid.SampledFrom(offsets).Draw(t, "offset")
				}
			}
			jobs := rapid.IntRange(2, 9).Draw(t, "jobs")
			if single && rapid.Bool().Draw(t, "crowded") {
				jobs += 128 * e.info.ComputeUnits // enough to share work-groups
			}
			list := func(sizes [3]int) string { return formatSizes(sizes, dims) }
			plan := compile(t, graph.New("witness").Code(witness).Param("seed", "").Param("scale", "1.0").Input("table", "int[n]").
				Buffer("out", fmt.Sprintf("long[%d]", 24*global[0]*global[1]*global[2])).
				Steps(graph.Kernel("witness(out, table, seed, scale)", list(global)).WithLocal(list(local)).WithOffset(list(offset))).Output("out"))

			seed, scale := rapid.Int64Range(-1<<60, 1<<60).Draw(t, "seed"), rapid.Float32Range(1, 1e6).Draw(t, "scale")
			columns := params{}
			var want []int64
			for job := range jobs {
				seed, scale := seed+int64(job), scale+float32(job)
				columns["seed"], columns["scale"] = append(columns["seed"], graph.Int(seed)), append(columns["scale"], graph.Float(float64(scale)))
				want = append(want, testimony(dims, global, local, offset, seed, scale)...)
			}
			req := request(plan, jobs, columns, inputs{"table": graph.ArrayOf(tables[rapid.IntRange(0, 1).Draw(t, "table")])})
			fused := mustRun(t, e, req)
			if !fused.Fused {
				t.Fatalf("not fused: %s", summary(fused))
			}
			req.Alone = true
			alone := mustRun(t, e, req)
			wantOutput(t, fused, 0, want...)
			if wantOutput(t, alone, 0, want...); alone.Fused || alone.Launches != int64(jobs) {
				t.Fatalf("Alone made %d launches", alone.Launches)
			}
		})
	})
}

const reductions = `
void reduce(global const float *x, float k, local float *part, global float *sums) {
	size_t me = get_local_id(0);
	part[me] = x[get_global_id(0)] / k;
	for (size_t step = 1; step < get_local_size(0); step *= 2) {
		barrier(CLK_LOCAL_MEM_FENCE);
		if (me % (2 * step) == 0 && me + step < get_local_size(0)) part[me] += part[me + step];
	}
	if (me == 0) sums[get_group_id(0)] = part[0];
}
kernel void scoped(global const float *x, float k, global float *sums) { local float part[256]; reduce(x, k, part, sums); }
kernel void passed(global const float *x, float k, global float *sums, local float *part) { reduce(x, k, part, sums); }
kernel __attribute__((reqd_work_group_size(8, 1, 1))) void fixed(global int *x, int v) { x[get_global_id(0)] = v * get_local_size(0); }
kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }
`

func TestReductionsKeepTheirBits(t *testing.T) {
	const jobs, n = 1000, 1024
	x := graph.ArrayOf(series[float32](n))
	onEveryPath(t, preset(t, "high-throughput"), func(t *testing.T, e *Executor) {
		for call, shared := range map[string]bool{"scoped(x, k + 3, sums)": passes(t, e, drivertest.CalledLocal), "passed(x, k + 3, sums, local(float[256]))": true} {
			plan := compile(t, graph.New("reduce").Code(reductions).Param("k", "").Input("x", "float[n]").Buffer("sums", "float[64]").
				Steps(graph.Kernel(call, "n"), graph.Kernel("twice(sums)", "64")).Output("sums"))
			req := request(plan, jobs, params{"k": ints(series[int](jobs)...)}, inputs{"x": x})
			together := mustRun(t, e, req)
			if !together.Fused || together.Launches > jobs+jobs/10 || shared != (together.Launches < jobs) || !shared && together.Queues < 2 {
				t.Errorf("%s: %d launches on %d queues", call, together.Launches, together.Queues)
			}
			if !hasNote(together, "has no local size; chose") {
				t.Errorf("notes: %q", together.Notes)
			}
			req.Alone = true
			sums := outputOf[float32](t, mustRun(t, e, req), 0)
			wantOutput(t, together, 0, sums...)
			var total float64
			for _, sum := range sums[64*4:][:64] {
				total += float64(sum)
			}
			if want := float64(n*(n-1)) / 7; math.Abs(total/want-1) > 1e-5 {
				t.Errorf("job 4 sums to %v, want %v", total, want)
			}
		}
	})
}

func TestRequiredWorkGroupSize(t *testing.T) {
	e := open(t, Config{})
	plan := func(step graph.Step) *graph.Plan {
		return compile(t, graph.New("fixed").Code(reductions).Param("v", "").Buffer("x", "int[16]").Steps(step).Output("x"))
	}
	v := params{"v": ints(1, 2)}
	wantOutput(t, mustRun(t, e, request(plan(graph.Kernel("fixed(x, v)", "16")), 2, v, nil)), 0,
		slices.Concat(slices.Repeat([]int32{8}, 16), slices.Repeat([]int32{16}, 16))...)
	wantFailure(t, mustRun(t, e, request(plan(graph.Kernel("fixed(x, v)", "16").WithLocal("4")), 2, v, nil)), Invalid, "requires the local size 8")
	wantFailure(t, mustRun(t, e, request(plan(graph.Kernel("fixed(x, v)", "12")), 2, v, nil)), Invalid, "12", "8", "roundup")
}

func TestWhatCannotBeWrappedStillRuns(t *testing.T) {
	e := open(t, Config{})
	for name, code := range map[string]string{
		"a clash with the wrapper": "constant int clfleet_job = 0;",
		"its own work-item macro":  "#ifndef get_work_dim\n#define get_work_dim() 9\n#endif",
	} {
		plan := compile(t, graph.New("odd").Code(code+"\nkernel void k(global int *x, int v) { x[0] = v + get_global_id(2); }").
			Param("v", "").Buffer("x", "int[1]").Steps(graph.Kernel("k(x, v)", "1")).Output("x"))
		result := mustRun(t, e, request(plan, 3, params{"v": ints(4, 5, 6)}, nil))
		if wantOutput[int32](t, result, 0, 4, 5, 6); result.Fused {
			t.Errorf("%s: fused", name)
		}
	}
}

func TestLaunchThatChangesWithEachPass(t *testing.T) {
	plan := compile(t, graph.New("bulge").Code(basics).Param("v", "").Buffer("x", "int[2]").
		Steps(graph.For("t in range(3)", graph.Kernel("add(x, v)", "1 + t % 2").WithLocal("1"))).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput[int32](t, mustRun(t, e, request(plan, 2, params{"v": ints(1, 10)}, nil)), 0, 3, 1, 30, 10)
	})
}

func TestJobsShareALargeInput(t *testing.T) {
	const rows, columns, jobs = 512, 1024, 5
	plan := compile(t, graph.New("rows").Code(`kernel void pick(global const int *m, int n, int k, global int *y) { y[get_global_id(0)] = m[get_global_id(0) * n + k]; }`).
		Param("k", "").Input("m", "int[h, w]").Buffer("y", "int[h]").Steps(graph.Kernel("pick(m, w, k, y)", "h")).Output("y"))
	var want []int32
	for i := range int32(rows * jobs) {
		want = append(want, i%rows*columns+i/rows)
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		req := request(plan, jobs, params{"k": ints(series[int](jobs)...)}, inputs{"m": graph.ArrayOf(series[int32](rows*columns), rows, columns)})
		fusedAndAlone(t, e, req, func(result *Result) { wantOutput(t, result, 0, want...) })
	})
}

func TestLinearIDsOfOpenCL2(t *testing.T) {
	plan := compile(t, graph.New("linear").Options("-cl-std=CL3.0").
		Code(`kernel void k(global int *x, int v) { x[get_global_linear_id()] = v + 10 * get_local_linear_id() + get_enqueued_local_size(2); }`).
		Param("v", "").Buffer("x", "int[4]").Steps(graph.Kernel("k(x, v)", "2, 2").WithLocal("1, 2").WithOffset("5, 7")).Output("x"))
	result := mustRun(t, open(t, Config{}), request(plan, 2, params{"v": ints(0, 100)}, nil))
	if wantOutput[int32](t, result, 0, 1, 1, 11, 11, 101, 101, 111, 111); !result.Fused {
		t.Error("not fused")
	}
}

func TestSweepIsInOrderAcrossChunksAndBatches(t *testing.T) {
	const jobs = 150_000
	want := make([]int64, jobs)
	for v := range want {
		want[v] = int64(v) * int64(v)
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		req := request(squarePlan(t), jobs, params{"v": ints(series[int](jobs)...)}, nil)
		req.Batches = append(req.Batches, graph.Batch{}, graph.Batch{Count: 2})
		result := mustRun(t, e, req)
		if wantOutput(t, result, 0, append(want, 9, 9)...); result.Launches > jobs/200 || summary(result) != "0+150000 ok, 150000+2 ok" {
			t.Errorf("%d launches, %s", result.Launches, summary(result))
		}
	})
}
