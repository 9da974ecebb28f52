package executor

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/opencl/opencltest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

func TestUnwrittenOutputIsZero(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, n := range []int{5, 5000, (1<<20)/4 + 1} {
			for _, jobs := range []int{1, 3} {
				dirty := compile(t, graph.New("dirty").Code(basics).Buffer("other", fmt.Sprintf("int[%d]", n)).Buffer("x", fmt.Sprintf("int[%d]", n)).
					Steps(graph.Fill("x = -1"), graph.Fill("other = -1")).Output("x", "other"))
				mustRun(t, e, request(dirty, jobs, nil, nil)).Release()
				want := make([]int32, n)
				want[2] = 7
				wantOutput(t, mustRun(t, e, request(pokePlan(t), jobs, params{"at": ints(2), "n": ints(n)}, nil)), 0, slices.Repeat(want, jobs)...)
			}
		}
	})
}

func TestEveryJobStartsFromTheOriginalInput(t *testing.T) {
	plan := compile(t, graph.New("add").Code(basics).Param("v", "").Input("x", "int[n]").Steps(graph.Kernel("add(x, v)", "n").WithLocal("1")).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, n := range []int{3, 5000, 60_001 * 2} {
			x := graph.ArrayOf(series[int32](n))
			x.Key = fmt.Sprint("series", n)
			var want []int32
			for i := range 3 * n {
				want = append(want, int32(i%n+1+i/n))
			}
			for range 2 {
				wantOutput(t, mustRun(t, e, request(plan, 3, params{"v": ints(1, 2, 3)}, inputs{"x": x})), 0, want...)
				wantOutput(t, mustRun(t, e, request(plan, 1, params{"v": ints(1)}, inputs{"x": x})), 0, want[:n]...)
			}
			if got, _ := graph.Elements[int32](x); !slices.Equal(got, series[int32](n)) {
				t.Error("the caller's array has changed")
			}
		}
	})
}

func TestSharedInputsStayOnTheDeviceWithinABound(t *testing.T) {
	const n = 1 << 18
	e := open(t, Config{MemoryLimit: 7 * 4 * n})
	onDevice(e)
	use := func(key string) {
		x := graph.ArrayOf(slices.Repeat([]float32{float32(len(key))}, n))
		x.Key = key
		wantOutput(t, mustRun(t, e, request(saxpyPlan(t), 2, nil, inputs{"x": x, "y": x})), 0, slices.Repeat([]float32{3 * float32(len(key))}, 2*n)...)
	}
	for _, key := range []string{"a", "a", "bb", "a", ""} {
		use(key)
	}
	if s := e.Status().Statistics.Resident; s.Uploads != 3 || s.Arrays != 2 {
		t.Errorf("want an upload for each key and one for the request without: %+v", s)
	}
	for _, key := range []string{"ccc", "dddd", "eeeee", "a"} {
		use(key)
	}
	if s := e.Status().Statistics.Resident; s.Uploads != 7 || s.Arrays != 3 {
		t.Errorf("want the oldest dropped: %+v", s)
	}
}

func TestEachJobsArrayIsAligned(t *testing.T) {
	plan := compile(t, graph.New("align").Code(`kernel void k(global const uchar *x, global int *out) { out[0] = (size_t)x % 128; out[1] = x[0]; }`).
		Input("x", "uchar[n]").Buffer("out", "int[2]").Steps(graph.Kernel("k(x, out)", "1")).Output("out"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		if e.info.Platform == "rusticl" && !inHost(t, e) {
			t.Skip("this driver's own buffers are less aligned than it says")
		}
		for _, n := range []int{129, 4 * threshold.SharedInputBytes, 4*threshold.SharedInputBytes + 1} {
			x := graph.ArrayOf(series[uint8](3*n + 1)[1:], n)
			wantOutput(t, mustRun(t, e, request(plan, 3, nil, inputs{"x": x})), 0, 0, 1, 0, int32(uint8(n+1)), 0, int32(uint8(2*n+1)))
		}
	})
}

func TestRequestsShrinkToFitTheDevice(t *testing.T) {
	const limit, n, jobs = 3 << 20, 1 << 16, 40
	onEveryPath(t, Config{MemoryLimit: limit}, func(t *testing.T, e *Executor) {
		want := make([]int32, n)
		want[0] = 7
		wantOutput(t, mustRun(t, e, request(pokePlan(t), jobs, params{"n": ints(n)}, nil)), 0, slices.Repeat(want, jobs)...)
		result := mustRun(t, e, request(pokePlan(t), 3, params{"n": ints(1, 1<<40, 1)}, nil))
		if got := summary(result); got != "0+1 ok, 1+1 out_of_memory, 2+1 ok" {
			t.Fatal(got)
		}
		wantFailure(t, &Result{Parts: result.Parts[1:2]}, OutOfMemory, "8.0 TiB", "3.0 MiB")
		// Its outputs fit, but not with their guards.
		wantFailure(t, mustRun(t, e, request(pokePlan(t), 1, params{"n": ints(limit / 8)}, nil)), OutOfMemory, "3145728 bytes")
	})
}

func TestChunksShrinkWhenTheDriverRefusesMemory(t *testing.T) {
	acc := opencltest.Open(t, opencl.Options{MemoryLimit: 4 << 20, CacheDir: filepath.Join(cacheDir(), "programs")})
	e, err := New(acc, Config{CacheDir: cacheDir()})
	must.Succeed(t, err)
	defer e.Close()
	onDevice(e)
	const n, jobs = 1 << 16, 24
	want := make([]int32, n)
	want[0] = 7
	wantOutput(t, mustRun(t, e, request(pokePlan(t), jobs, params{"n": ints(n)}, nil)), 0, slices.Repeat(want, jobs)...)
	wantFailure(t, mustRun(t, e, request(pokePlan(t), 1, params{"n": ints(1 << 20)}, nil)), OutOfMemory, "8.0 MiB")
}
