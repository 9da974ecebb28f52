package executor

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/must"
)

const workloads = `
kernel void affine(global const float *x, global float *out) { size_t i = get_global_id(0); out[i] = 2.0f * x[i] + 1.0f; }
kernel void orbit(global float *x, float r, int steps) {
	float v = 0.001f * get_global_id(0);
	for (int i = 0; i < steps; i++) v = fma(v, r, 0.5f);
	x[get_global_id(0)] = v;
}
kernel void labour(global const float *x, global float *out, int steps) {
	float v = x[get_global_id(0)];
	for (int i = 0; i < steps; i++) v = fma(v, 0.999f, 0.5f);
	out[get_global_id(0)] = v;
}
kernel void relax(global float *v, global int *moving, float rate) {
	float step = rate * (1 - v[get_global_id(0)]);
	v[get_global_id(0)] += step;
	if (step > 1e-3f) moving[0] = 1;
}
kernel void sum(global uint *s, int k) { atomic_add(s, get_global_id(0) * k); }
kernel void product(int n, global const float16 *matrix, global const float16 *vector, global float *out) {
	float16 sum = 0;
	for (int k = 0; k < n / 16; k++) sum += matrix[get_global_id(0) * (n / 16) + k] * vector[k];
	float4 part = sum.lo.lo + sum.lo.hi + sum.hi.lo + sum.hi.hi;
	out[get_global_id(0)] = part.x + part.y + part.z + part.w;
}`

// inShared returns count arrays of ones in shared memory.
func inShared(b *testing.B, count int, shape ...int) graph.Array {
	a := graph.Array{Type: graph.Float32, Shape: shape}
	memory, err := Alloc(a.Size() * int64(count))
	must.Succeed(b, err)
	b.Cleanup(memory.Release)
	a.Data = memory.Bytes()
	values, _ := graph.Elements[float32](a)
	for i := range values {
		values[i] = 1
	}
	return a
}

func once(b *testing.B, r anyExecutor, req Request) {
	result, err := r.Run(b.Context(), req)
	if err != nil || result.Parts[0].Failure != nil {
		b.Fatal(err, result)
	}
	result.Release()
}

// measure runs a request b.N times, with some in flight at once.
func measure(b *testing.B, r anyExecutor, req Request, inFlight int) {
	repeat := func(n int) {
		var all sync.WaitGroup
		var begun atomic.Int64
		for range inFlight {
			all.Go(func() {
				for begun.Add(1) <= int64(n) {
					once(b, r, req)
				}
			})
		}
		all.Wait()
	}
	repeat(2 * inFlight)
	b.ResetTimer()
	repeat(b.N)
	b.StopTimer()
	b.ReportMetric(float64(b.N*req.Batches[0].Count)/b.Elapsed().Seconds(), "jobs/s")
}

// benchmark keeps one process for all rounds of a benchmark.
func benchmark(b *testing.B, name string, p anyExecutor, req Request) {
	b.Run(name, func(b *testing.B) { measure(b, p, req, 1) })
}

func saxpyJobs(b *testing.B, jobs int) Request {
	return request(saxpyPlan(b), jobs, nil, inputs{"x": inShared(b, jobs, 256), "y": inShared(b, jobs, 256)})
}

func BenchmarkLoneJob(b *testing.B) {
	benchmark(b, "process", start(b, testDevice, Config{}), saxpyJobs(b, 1))
	benchmark(b, "executor", open(b, Config{}), saxpyJobs(b, 1))
}

var inProcess = flag.Bool("in-process", false, "run BenchmarkJobs without a child, for a profile")

func BenchmarkJobs(b *testing.B) {
	var p anyExecutor = start(b, testDevice, Config{})
	units := p.(*Process).Info().ComputeUnits
	if *inProcess {
		p = open(b, Config{})
	}
	benchmark(b, "sweep", p, request(squarePlan(b), 1<<18, params{"v": ints(series[int](1 << 18)...)}, nil))
	benchmark(b, "saxpy", p, saxpyJobs(b, 8192))

	chain := compile(b, graph.New("chain").Code(workloads).Input("x", "float[n]").Buffer("y", "float[n]").
		Steps(graph.For("t in range(16)", graph.Kernel("affine(x, y)", "n"), graph.Swap("x", "y"))).Output("x"))
	benchmark(b, "chain", p, request(chain, 64, nil, inputs{"x": inShared(b, 64, 16<<10)}))

	shared := compile(b, graph.New("shared").Code(workloads).Input("m", "float[n, n]").Input("v", "float[n]").Buffer("y", "float[n]").
		Steps(graph.Kernel("product(n, m, v, y)", "n")).Output("y"))
	matrix := inShared(b, 1, 4096, 4096)
	matrix.Key = "ones"
	req := request(shared, 32, nil, inputs{"m": matrix, "v": inShared(b, 32, 4096)})
	benchmark(b, "shared", p, req)
	req.Alone = true
	benchmark(b, "shared-alone", p, req)

	unfusable := compile(b, graph.New("unfusable").Code(reductions+"#ifdef get_work_dim\n#endif").Param("k", "").Input("x", "float[n]").Buffer("sums", "float[1]").
		Steps(graph.Kernel("scoped(x, k, sums)", "n").WithLocal("n")).Output("sums"))
	benchmark(b, "unfusable", p, request(unfusable, 2048, params{"k": ints(series[int](2048)...)}, inputs{"x": inShared(b, 2048, 256)}))

	relax := func(until string) Request {
		loop := graph.For("t in range(50)", graph.Fill("moving = 0"), graph.Kernel("relax(v, moving, rate)", "256")).WithUntil(until)
		plan := compile(b, graph.New("relax").Code(workloads).Param("k", "").Param("rate", "0.09 + 2e-6 * k").
			Buffer("v", "float[256]").Buffer("moving", "int[1]").Steps(loop).Output("v"))
		return request(plan, 8192, params{"k": ints(series[int](8192)...)}, nil)
	}
	benchmark(b, "passes", p, relax(""))
	benchmark(b, "until", p, relax("moving[0] == 0"))

	sizes := rand.New(rand.NewPCG(1, 2)).Perm(1 << 16)
	for name, global := range map[string]string{"one-size": "250", "ragged": "100 + k % 301"} {
		plan := compile(b, graph.New(name).Code(workloads).Param("k", "").Buffer("s", "uint[1]").Steps(graph.Kernel("sum(s, k)", global)).Output("s"))
		benchmark(b, name, p, request(plan, len(sizes), params{"k": ints(sizes...)}, nil))
	}

	narrow := compile(b, graph.New("narrow").Code(workloads).Param("k", "").Buffer("x", "float[256]").
		Steps(graph.Kernel("orbit(x, 1.0 / (k + 2), 100000)", "256")).Output("x"))
	jobs := 32 * units
	benchmark(b, "narrow", p, request(narrow, jobs, params{"k": ints(series[int](jobs)...)}, nil))

	benchmark(b, "million-passes", p, request(churnPlan(b), 1, params{"passes": ints(1e6)}, nil))
}

func BenchmarkCopies(b *testing.B) {
	const n = 64 << 20
	p := start(b, testDevice, Config{})
	x := inShared(b, 1, n)
	for name, plan := range map[string]*graph.Builder{
		"in":   graph.New("in").Input("x", "float[n]").Buffer("y", "float[1]").Steps(graph.Kernel("affine(x, y)", "1")),
		"out":  graph.New("out").Buffer("y", fmt.Sprintf("float[%d]", n)).Steps(graph.Kernel("orbit(y, 1, 1)", "1")),
		"both": graph.New("both").Input("x", "float[n]").Buffer("y", "float[n]").Steps(graph.Kernel("affine(x, y)", "n")),
	} {
		req, inFlight := request(compile(b, plan.Code(workloads).Output("y")), 1, nil, inputs{"x": x}), 1
		switch name {
		case "out":
			req.Batches[0].Inputs = nil
		case "both":
			inFlight = 3
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(4 * n) // each way
			measure(b, p, req, inFlight)
		})
	}
}

// BenchmarkOverlap reports the share of the time that kernels have the device,
// when three requests with their copies are in flight.
func BenchmarkOverlap(b *testing.B) {
	p := start(b, testDevice, Config{})
	n := p.Info().ComputeUnits << 17
	plan := compile(b, graph.New("wide").Code(workloads).Param("steps", "").Input("x", "float[n]").Buffer("y", "float[n]").
		Steps(graph.Kernel("labour(x, y, steps)", "n")).Output("y"))
	req := request(plan, 1, params{"steps": ints(1000)}, inputs{"x": inShared(b, 1, n)})
	req.Profile = true
	once(b, p, req)
	req.Batches[0].Params["steps"] = ints(int(1000 * 10 * time.Millisecond / mustRun(b, p, req).Timing.Critical))
	b.Run("10ms", func(b *testing.B) {
		w := &watched{anyExecutor: p}
		measure(b, w, req, 3)
		slices.SortFunc(w.kernels, func(a, b Span) int { return a.Start.Compare(b.Start) })
		var idle time.Duration
		first, until := w.kernels[len(w.kernels)-b.N], time.Time{}
		for _, k := range w.kernels[len(w.kernels)-b.N:] {
			if k != first {
				idle += max(k.Start.Sub(until), 0)
			}
			until = slices.MaxFunc([]time.Time{until, k.End}, time.Time.Compare)
		}
		b.ReportMetric(100-100*idle.Seconds()/until.Sub(first.Start).Seconds(), "%busy")
	})
}

// watched keeps the spans of a runner's kernels.
type watched struct {
	anyExecutor
	mu      sync.Mutex
	kernels []Span
}

func (w *watched) Run(ctx context.Context, req Request) (*Result, error) {
	result, err := w.anyExecutor.Run(ctx, req)
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.kernels = append(w.kernels, result.Spans[slices.IndexFunc(result.Spans, func(s Span) bool { return s.Name == "labour" })])
	}
	return result, err
}

func BenchmarkBranches(b *testing.B) {
	for _, steps := range []int{400_000, 2_000_000} {
		req := request(branchesPlan(b, 16, "steps"), 1, params{"steps": ints(steps)}, nil)
		for name, cfg := range map[string]Config{"one-queue": {Pool: streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1}}, "pool": {}} {
			b.Run(fmt.Sprint(steps, "-steps/", name), func(b *testing.B) {
				benchmark(b, "process", start(b, testDevice, cfg), req)
				benchmark(b, "executor", open(b, cfg), req)
			})
		}
	}
}

// BenchmarkSixGibibytes checks one array of that size, which takes as much of the host's memory twice over.
func BenchmarkSixGibibytes(b *testing.B) {
	const n = 6 << 28
	plan := compile(b, graph.New("large").Code(workloads).Input("x", "float[n]").Buffer("y", "float[n]").Steps(graph.Kernel("affine(x, y)", "n")).Output("y"))
	p, req := start(b, testDevice, Config{}), request(plan, 1, nil, inputs{"x": inShared(b, 1, n)})
	if p.Info().MaxAlloc < 4*n {
		b.Skip("the device has no array of that size")
	}
	for b.Loop() {
		result := mustRun(b, p, req)
		y, _ := graph.Elements[float32](result.Parts[0].Outputs[0])
		if len(y) != n || slices.Min(y) != 3 || slices.Max(y) != 3 {
			b.Fatal("the result is wrong")
		}
		result.Release()
	}
}

// procField returns a number from a file of a process under /proc.
func procField(b *testing.B, p *Process, file string, index int) (value float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), file))
	must.Succeed(b, err)
	fields := strings.Fields(string(text))
	if _, err := fmt.Sscan(fields[index], &value); err != nil {
		b.Fatal(err)
	}
	return value
}

// BenchmarkWaiting reports the child's use of a core during one long kernel. On
// a CPU device that includes the kernel.
func BenchmarkWaiting(b *testing.B) {
	p := start(b, testDevice, Config{})
	once(b, p, request(churnPlan(b), 1, nil, nil))
	ticks := func() float64 { // hundredths of a second, in user and in system mode
		return procField(b, p, "stat", 13) + procField(b, p, "stat", 14)
	}
	before := ticks()
	for b.Loop() {
		once(b, p, request(churnPlan(b), 1, params{"steps": ints(500e6)}, nil))
	}
	b.ReportMetric((ticks()-before)/b.Elapsed().Seconds(), "%core")
}

// BenchmarkStart is the time from nothing to a first result, with a warm compile cache.
func BenchmarkStart(b *testing.B) {
	req := request(squarePlan(b), 1, nil, nil)
	once(b, start(b, testDevice, Config{}), req)
	for b.Loop() {
		p := start(b, testDevice, Config{})
		once(b, p, req)
		b.StopTimer()
		b.ReportMetric(procField(b, p, "statm", 1)*float64(os.Getpagesize())/(1<<20), "MiB-resident")
		_ = p.Close()
		b.StartTimer()
	}
}
