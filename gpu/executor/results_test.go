package executor

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

const tallies = `
kernel void tally(int v, long outside, global int *hist, global short *small, global float *x) {
	hist[v % 5] += v;
	small[0] = -v;
	x[0] = v * 0.5f;
	if (outside) hist[outside] = 1;
}
kernel void list(int n, global int *pairs, global int *count) {
	for (int i = 0; i < min(n, 4); i++) pairs[2 * i] = n, pairs[2 * i + 1] = i;
	count[0] = n;
}
kernel void gather(global const int *from, constant int *table, global int *to) { to[0] += from[0] + 100 * table[0]; }
kernel void wide(global int4 *x) { x[0] = 1; }
`

func reductionOf[T graph.Element](t tester, result *Result, reduction int) []T {
	t.Helper()
	if result.Reduced == nil {
		return nil
	}
	r, err := result.Reduced.Result(reduction)
	if err != nil {
		t.Fatalf("%v", err)
	}
	values, _ := graph.Elements[T](r.Array)
	return values
}

func TestReductionsHoldEachJobThatSucceededOnce(t *testing.T) {
	plan := compile(t, graph.New("tally").Code(tallies).Param("v", "").Param("outside", "0").Param("divisor", "1").
		Buffer("hist", "int[5]").Buffer("small", "short[1]").Buffer("x", "float[1]").
		Steps(graph.Kernel("tally(v, outside, hist, small, x)", "1"), graph.Let("late = small[0] / divisor")).
		Output("h = sum(hist)", "s = sum(small)", "total = sum(x)", "best = argmax(x)"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		rapid.Check(t, func(t *rapid.T) {
			jobs := rapid.SampledFrom([]int{1, 2, 60, 3000}).Draw(t, "jobs")
			outliers, divisors := make([]int, jobs), slices.Repeat([]int{1}, jobs)
			for _, job := range rapid.SliceOfN(rapid.IntRange(0, jobs-1), 0, 3).Draw(t, "invalid") {
				divisors[job] = 0
			}
			if jobs <= threshold.SuspectJobs && rapid.Bool().Draw(t, "outside") {
				outliers[rapid.IntRange(0, jobs-1).Draw(t, "guilty")] = 6
			}
			req := request(plan, jobs, params{"v": ints(series[int](jobs)...), "outside": ints(outliers...), "divisor": ints(divisors...)}, nil)
			req.First = 1000
			result := mustRun(t, e, req)

			hist, sum, best := make([]int64, 5), int64(0), int64(-1)
			for job := range int64(jobs) {
				if divisors[job] != 0 && outliers[job] == 0 {
					hist[job%5] += job
					sum, best = sum+job, 1000+job
				}
			}
			if best < 0 {
				if result.Reduced != nil {
					t.Fatalf("%s have reductions", summary(result))
				}
				return
			}
			got := slices.Concat(reductionOf[int64](t, result, 0), reductionOf[int64](t, result, 1), reductionOf[int64](t, result, 3))
			if want := slices.Concat(hist, []int64{-sum, best}); !slices.Equal(got, want) || reductionOf[float64](t, result, 2)[0] != float64(sum)/2 {
				t.Fatalf("%s give %v, not %v", summary(result), got, want)
			}
		})
	})
}

func TestARangeKeepsWhatEachJobHasCounted(t *testing.T) {
	plan := compile(t, graph.New("list").Code(tallies).Param("n", "").Input("given", "int[4]").
		Buffer("pairs", "int[4, 2]").Buffer("count", "int[1]").Steps(graph.Kernel("list(n, pairs, count)", "1")).
		Output("count", "pairs = pairs[0:count[0]]", "rest = given[count[0]:]", "total = sum(count)"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		rapid.Check(t, func(t *rapid.T) {
			counts := rapid.SliceOfN(rapid.IntRange(0, 5), 1, 300).Draw(t, "counts")
			req := request(plan, len(counts), params{"n": ints(counts...)}, inputs{"given": graph.ArrayOf(series[int32](4))})
			result := mustRun(t, e, req)
			var total int64
			for _, part := range result.Parts {
				n := counts[part.First]
				if slices.ContainsFunc(counts[part.First:][:part.Count], func(other int) bool { return other != n }) || (part.Failure != nil) != (n == 5) {
					t.Fatalf("%v give %s", counts, summary(result))
				}
				if part.Failure != nil {
					wantFailure(t, &Result{Parts: []Part{part}}, Invalid, "pairs[0:5]")
					continue
				}
				total += int64(n * part.Count)
				var pairs []int32
				for i := range n {
					pairs = append(pairs, int32(n), int32(i))
				}
				one := &Result{Parts: []Part{part}}
				wantOutput(t, one, 1, slices.Repeat(pairs, part.Count)...)
				wantOutput(t, one, 2, slices.Repeat(series[int32](4)[n:], part.Count)...)
				if !slices.Equal(part.Outputs[1].Shape, []int{n, 2}) {
					t.Fatalf("%d pairs have the shape %v", n, part.Outputs[1].Shape)
				}
			}
			if got := reductionOf[int64](t, result, 0); total > 0 && got[0] != total {
				t.Fatalf("the sum is %v, not %d", got, total)
			}
		})
	})
}

func TestARangeMayStartInsideABuffer(t *testing.T) {
	plan := compile(t, graph.New("middle").Param("from", "").Buffer("x", "short[4, 2]").Steps(graph.Fill("x[i] = i for i")).Output("x = x[from:3]"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput[int16](t, mustRun(t, e, request(plan, 2, params{"from": ints(1, 2)}, nil)), 0, 2, 3, 4, 5, 4, 5)
	})
}

func TestAnArgumentMayStartInsideItsArray(t *testing.T) {
	plan := compile(t, graph.New("tails").Code(tallies).Param("a", "").Input("x", "int[n]").Input("table", "int[3]").Buffer("y", "int[3]").
		Steps(graph.For("i in range(3)", graph.Kernel("gather(x[a + i:], table[i:], y[i:])", "1"))).Output("y"))
	in := inputs{"x": graph.ArrayOf(series[int32](9000)), "table": graph.ArrayOf([]int32{7, 8, 9})}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, alone := range []bool{false, true} {
			req := request(plan, 3, params{"a": ints(0, 1, 33)}, in)
			req.Alone = alone
			wantOutput[int32](t, mustRun(t, e, req), 0, 700, 801, 902, 701, 802, 903, 733, 834, 935)
		}
		wantFailure(t, mustRun(t, e, request(plan, 1, params{"a": ints(9001)}, in)), Invalid, "9001:9000")
		askew := compile(t, graph.New("askew").Code(tallies).Buffer("x", "int[8]").Steps(graph.Kernel("wide(x[1:])", "1")).Output("x"))
		wantFailure(t, mustRun(t, e, request(askew, 1, nil, nil)), Invalid, "not a multiple of the type's 16")
	})
}

func TestEveryIntegerTypeIsSummedWithItsSign(t *testing.T) {
	const jobs = 7
	for element, extreme := range map[string]int64{
		"char": math.MinInt8, "uchar": math.MaxUint8, "short": math.MinInt16, "ushort": math.MaxUint16, "int": math.MinInt32, "uint": math.MaxUint32,
	} {
		plan := compile(t, graph.New("types").Buffer("x", element+"[2]").Steps(graph.Fill(fmt.Sprint("x[1] = ", extreme))).Output("level = mean(x)"))
		onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
			req := request(plan, jobs, nil, nil)
			if got := reductionOf[float64](t, mustRun(t, e, req), 0); !slices.Equal(got, []float64{0, float64(extreme)}) {
				t.Errorf("the mean of %ss is %v", element, got)
			}
		})
	}
}

func TestSumsOnBothSidesOfEveryThreshold(t *testing.T) {
	const block, onDevice = threshold.ReduceBlockElements, threshold.DeviceReduceBytes / 4
	plan := compile(t, graph.New("histogram").Code("kernel void count(global uint *x, int v) { x[get_global_id(0)] = get_global_id(0) + v; }").
		Param("n", "").Param("v", "").Buffer("x", "uint[n]").Steps(graph.Kernel("count(x, v)", "n")).Output("total = sum(x)"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, size := range [][2]int{{block, 10}, {block + 1, 10}, {1024, 129}, {onDevice/2 - 1, 2}, {onDevice / 2, 2}, {threshold.ReducePageElements + 1, 3}} {
			n, jobs := size[0], size[1]
			req := request(plan, jobs, params{"n": ints(n), "v": ints(series[int](jobs)...)}, nil)
			want := series[uint64](n)
			for i := range want {
				want[i] = uint64(jobs*i + jobs*(jobs-1)/2)
			}
			if !slices.Equal(reductionOf[uint64](t, mustRun(t, e, req), 0), want) {
				t.Errorf("the sum of %d arrays of %d is wrong", jobs, n)
			}
		}
	})
}
