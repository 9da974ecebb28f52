package executor

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// Jobs that differ, in any order, take few launches.
func TestUnevenJobsShareLaunches(t *testing.T) {
	const jobs = 400
	const code = basics + `
		kernel void count(global int *x) { atomic_inc(x); }
		kernel void size(global int *x) { if (get_global_id(0) == 0) x[0] = get_global_size(0); }`
	n := rand.New(rand.NewPCG(1, 2)).Perm(jobs)
	for i := range n {
		n[i]++
	}
	base := func(length string, steps ...graph.Step) *graph.Builder {
		return graph.New("uneven").Code(code).Param("n", "").Buffer("x", "int["+length+"]").Buffer("out", "int[1]").
			Steps(steps...).Steps(graph.Copy("out = x[0:1]")).Output("out")
	}
	for name, c := range map[string]struct {
		graph    *graph.Builder
		launches int64
		want     func(n int) int
	}{
		"launch sizes":    {base("1", graph.Kernel("count(x)", "n")), 8, func(n int) int { return n }},
		"in a plane":      {base("1", graph.Kernel("count(x)", "n % 13 + 1, n % 7 + 1, 2")), 8, func(n int) int { return (n%13 + 1) * (n%7 + 1) * 2 }},
		"seen sizes":      {base("1", graph.Kernel("size(x)", "n % 5 + 300")), 8, func(n int) int { return n%5 + 300 }},
		"array lengths":   {base("n", graph.Kernel("add(x, n)", "n")), 8, func(n int) int { return n }},
		"fill indices":    {base("512", graph.Fill("x[n % 2] = n"), graph.Kernel("add(x, 1)", "512")), 4, func(n int) int { return 1 + n*(1-n%2) }},
		"passes":          {base("1", graph.For("t in range(n % 9)", graph.Kernel("add(x, 1)", "1"))), 16, func(n int) int { return n % 9 }},
		"until":           {base("1", graph.For("t in range(99)", graph.Kernel("add(x, 50)", "1")).WithUntil("x[0] >= n")), 16, func(n int) int { return (n + 49) / 50 * 50 }},
		"sizes from data": {base("1", graph.Fill("x = n"), graph.Kernel("count(x)", "x[0]")), 8, func(n int) int { return 2 * n }},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
				result := mustRun(t, e, request(compile(t, c.graph), jobs, params{"n": ints(n...)}, nil))
				for job, got := range outputOf[int32](t, result, 0) {
					if int(got) != c.want(n[job]) {
						t.Fatalf("n = %d gives %d", n[job], got)
					}
				}
				if result.Launches > c.launches {
					t.Errorf("%d launches", result.Launches)
				}
			})
		})
	}
}

// Enough chunks go by for the host to hand their copies to a kernel.
func TestALongSweepOfSmallArrays(t *testing.T) {
	const jobs = 300_000
	plan := compile(t, graph.New("long").Code(basics).Param("v", "").Input("x", "int[3]").Steps(graph.Fill("x[1] = v"), graph.Kernel("add(x, 1)", "3")).Output("x"))
	want := series[int32](3 * jobs)
	for i := range want {
		want[i]++
		if i%3 == 1 {
			want[i] = int32(i/3 + 1)
		}
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput(t, mustRun(t, e, request(plan, jobs, params{"v": ints(series[int](jobs)...)}, inputs{"x": graph.ArrayOf(series[int32](3*jobs), 3)})), 0, want...)
	})
}

func TestPrimeSizesGetLargeGroups(t *testing.T) {
	const code = `
		kernel void line(global int *x) { x[get_global_id(0)] = get_global_size(0); }
		kernel void plane(global int *x) { x[get_global_id(1) * get_global_size(0) + get_global_id(0)] = get_global_size(1); }`
	e := open(t, Config{})
	for _, c := range []struct {
		step       graph.Step
		n, written int
	}{{graph.Kernel("line(x)", "10007"), 10007, 10007}, {graph.Kernel("plane(x)", "1009, 13"), 1009 * 13, 13}} {
		plan := compile(t, graph.New("prime").Code(code).Param("n", "").Buffer("x", "int[n]").Steps(c.step).Output("x"))
		for _, jobs := range []int{1, 3} {
			wantOutput(t, mustRun(t, e, request(plan, jobs, params{"n": ints(c.n)}, nil)), 0, slices.Repeat([]int32{int32(c.written)}, jobs*c.n)...)
		}
		ref, err := e.programs.Get(t.Context(), programKey{plan: plan.Hash()}, 0, nil)
		must.Succeed(t, err)
		for key := range ref.Value().wrappers {
			if key.shape.Mask == fuse.Exact {
				t.Errorf("%s was launched without padding", c.step.Text.Text)
			}
		}
		ref.Release()
	}
}

func TestJobsWithImagesOfTheirOwnShareTheRest(t *testing.T) {
	const jobs = 40
	plan := compile(t, graph.New("own").Code(imaging+basics).Input("in", "image2d(uchar[h, w, 4])").Buffer("out", "image2d(uchar[h, w, 4])").Buffer("flat", "uchar[h, w, 4]").
		Steps(graph.Kernel("flip(in, out)", "w, h"), graph.Copy("flat = out"), graph.Kernel("add(bytes(flat), 0)", "1")).Output("out", "flat"))
	pixels := series[uint8](4 * jobs)
	want := slices.Clone(pixels)
	for pixel := range slices.Chunk(want, 4) {
		slices.Reverse(pixel)
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		req := request(plan, jobs, nil, inputs{"in": graph.ArrayOf(pixels, 1, 1, 4)})
		result := mustRun(t, e, req)
		wantOutput(t, result, 0, want...)
		wantOutput(t, result, 1, want...)
		if result.Launches != jobs+1 {
			t.Errorf("%d launches", result.Launches)
		}
	})
}
