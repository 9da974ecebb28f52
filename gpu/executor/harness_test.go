package executor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
	"github.com/clfleet/clfleet/internal/must"
)

// A compile takes half a second, so tests share one accelerator, and keep
// compiled programs from one run of the tests to the next.
var accelerator = sync.OnceValues(func() (*opencl.Accelerator, error) {
	return opencl.OpenBest(opencl.Options{CacheDir: filepath.Join(cacheDir(), "programs")}, strings.Fields(testDevice)...)
})

var testDevice = os.Getenv("CLFLEET_TEST_DEVICE")

func cacheDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, "clfleet", "executor-tests")
}

type anyExecutor interface {
	Run(context.Context, Request) (*Result, error)
}

// open returns an executor that must hold nothing on the device once the test ends.
func open(tb testing.TB, cfg Config) *Executor {
	tb.Helper()
	acc, err := accelerator()
	must.Succeed(tb, err)
	cfg.CacheDir = cacheDir()
	e, err := New(acc, cfg)
	must.Succeed(tb, err)
	tb.Cleanup(func() {
		if err := e.Close(); err != nil {
			tb.Error(err)
		}
		acc.Trim()
		// A queue that has yet to report the end of its work is freed in the background.
		must.Eventually(tb, "all queues are freed", func() bool { return acc.Handles().Queues == 0 })
		if h := acc.Handles(); h.Events+h.Samplers+h.Images+h.Buffers > 0 {
			tb.Errorf("handles are live after Close: %+v", h)
		}
	})
	return e
}

// onEveryPath runs a test with the memory backend that the executor finds and, if that is
// another, with the device's own memory.
func onEveryPath(t *testing.T, cfg Config, test func(*testing.T, *Executor)) {
	t.Helper()
	e := open(t, cfg)
	direct := inHost(t, e)
	_ = e.Close() // its queues would count as the others' leak
	if direct {
		t.Run("in host", func(t *testing.T) { test(t, open(t, cfg)) })
	}
	t.Run("on device", func(t *testing.T) { test(t, onDevice(open(t, cfg))) })
}

func onDevice(e *Executor) *Executor {
	e.memoryBackend = e.store.Device()
	return e
}

func inHost(t tester, e *Executor) bool {
	t.Helper()
	memoryBackend, err := e.findMemoryBackend(t.Context())
	if err != nil {
		t.Fatalf("%v", err)
	}
	return reflect.TypeOf(memoryBackend) != reflect.TypeOf(e.store.Device())
}

func preset(tb testing.TB, name string) Config {
	tb.Helper()
	pool, err := streams.Preset(name)
	if err != nil {
		tb.Fatal(err)
	}
	return Config{Pool: pool}
}

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

func compile(t tester, b *graph.Builder) *graph.Plan {
	t.Helper()
	g, err := b.Build()
	if err != nil {
		t.Fatalf("%v", err)
	}
	plan, err := graph.Compile(g)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return plan
}

type (
	params = map[string][]graph.Value
	inputs = map[string]graph.Array
)

func request(plan *graph.Plan, count int, p params, in inputs) Request {
	return Request{Plan: plan, Batches: []graph.Batch{{Count: count, Params: p, Inputs: in}}}
}

func ints(values ...int) (column []graph.Value) {
	for _, v := range values {
		column = append(column, graph.Int(int64(v)))
	}
	return column
}

// series returns 0, 1, 2 and so on.
func series[T graph.Element | int](n int) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = T(i)
	}
	return values
}

func mustRun(t tester, r anyExecutor, req Request) *Result {
	t.Helper()
	result, err := r.Run(t.Context(), req)
	if err != nil {
		t.Fatalf("Run: %v", err)
	}
	t.Cleanup(result.Release)
	return result
}

// outputOf joins one output of all jobs, none of which may have failed.
func outputOf[T graph.Element](t tester, result *Result, output int) (all []T) {
	t.Helper()
	for _, part := range result.Parts {
		if part.Failure != nil {
			t.Fatalf("job %d failed: %v", part.First, part.Failure)
		}
		values, err := graph.Elements[T](part.Outputs[output])
		if err != nil {
			t.Fatalf("%v", err)
		}
		all = append(all, values...)
	}
	return all
}

func wantOutput[T graph.Element](t tester, result *Result, output int, want ...T) {
	t.Helper()
	got := outputOf[T](t, result, output)
	if len(got) != len(want) {
		t.Fatalf("output %d has %d elements, want %d", output, len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("output %d, from element %d: got %v, want %v", output, i, got[i:min(i+8, len(got))], want[i:min(i+8, len(got))])
		}
	}
}

// wantFailure checks that all jobs failed alike.
func wantFailure(t tester, result *Result, code Code, phrases ...string) Part {
	t.Helper()
	if len(result.Parts) != 1 || result.Parts[0].Failure == nil {
		t.Fatalf("got %s, want one failure with the code %s", summary(result), code)
	}
	f := result.Parts[0].Failure
	if f.Code != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(f.Message, p) }) {
		t.Fatalf("got %v, want %s with %q", f, code, phrases)
	}
	return result.Parts[0]
}

func hasNote(result *Result, phrase string) bool {
	return slices.ContainsFunc(result.Notes, func(note string) bool { return strings.Contains(note, phrase) })
}

// summary gives each part's jobs and outcome, as in "0+3 ok, 3+1 invalid".
func summary(result *Result) string {
	var parts []string
	for _, p := range result.Parts {
		code := Code("ok")
		if p.Failure != nil {
			code = p.Failure.Code
		}
		parts = append(parts, fmt.Sprintf("%d+%d %s", p.First, p.Count, code))
	}
	return strings.Join(parts, ", ")
}

// basics are the kernels that most tests share.
const basics = `
kernel void saxpy(float a, global const float *x, global const float *y, global float *out) {
	size_t i = get_global_id(0);
	out[i] = a * x[i] + y[i];
}
kernel void square(long v, global long *out) { out[0] = v * v; }
kernel void add(global int *x, int v) { x[get_global_id(0)] += v; }
kernel void poke(global int *x, long at, int v) { x[at] = v; }
kernel void narrow(uchar v, global int *out) { out[0] = v; }
kernel void divide(global int *x, int a, int b) { x[0] = a / b; x[1] = a % b; }
kernel void churn(global uint *x, ulong steps) {
	uint v = x[get_global_id(0)];
	for (ulong i = 0; i < steps; i++) v = v * v + 12345;
	x[get_global_id(0)] = v;
}
`

func saxpyPlan(t tester) *graph.Plan {
	return compile(t, graph.New("saxpy").Code(basics).Param("a", "2.0").Input("x", "float[n]").Input("y", "float[n]").
		Buffer("out", "float[n]").Steps(graph.Kernel("saxpy(a, x, y, out)", "n")).Output("out"))
}

func squarePlan(t tester) *graph.Plan {
	return compile(t, graph.New("square").Code(basics).Param("v", "3").Buffer("out", "long[1]").
		Steps(graph.Kernel("square(v, out)", "1")).Output("out"))
}

// pokePlan writes 7 to x[at].
func pokePlan(t tester) *graph.Plan {
	return compile(t, graph.New("poke").Code(basics).Param("at", "0").Param("n", "3").Buffer("other", "int[n]").Buffer("x", "int[n]").
		Steps(graph.Kernel("poke(other, 0, 1)", "1"), graph.Kernel("poke(x, at, 7)", "1")).Output("x", "other"))
}

// churnPlan takes as long as its params say.
func churnPlan(t tester) *graph.Plan {
	return compile(t, graph.New("churn").Code(basics).Param("steps", "1").Param("passes", "1").Param("n", "1").Buffer("x", "uint[n]").
		Steps(graph.For("t in range(passes)", graph.Kernel("churn(x, steps)", "n"))).Output("x"))
}
