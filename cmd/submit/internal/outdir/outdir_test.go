package outdir

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/jobs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// layout is for a graph whose y has the shape of its input, and whose z has that of the param k.
func layout(n int64, swept []string, meta runmeta.Meta, outputs ...string) *Layout {
	g := must(graph.New("test").Code("kernel void f() {}").Param("a", "1").Param("f", "1.0").Param("k", "2").
		Input("x", "uchar[n]").Buffer("y", "uchar[n]").Buffer("z", "uchar[k]").
		Steps(graph.Kernel("f(x, y, z, a, f)", "n")).Output(outputs...).Build())
	return must(NewLayout(must(graph.Compile(g)), n, swept, must(meta.Encode())))
}

func pattern(stride int64, files ...string) runmeta.Meta {
	return runmeta.Meta{Patterns: []runmeta.Pattern{{Input: "x", Files: files, Stride: stride}}}
}

// tens gives every param ten times the job's number.
func tens(_ context.Context, _ string, first int64, count int) ([]graph.Value, error) {
	values := make([]graph.Value, count)
	for i := range values {
		values[i] = graph.Int(10 * (first + int64(i)))
	}
	return values, nil
}

// blocks gives job j the outputs [j+1, j+1].
func blocks(l *Layout, first, count int64) []jobs.Output {
	var data []byte
	for job := first; job < first+count; job++ {
		data = append(data, byte(job+1), byte(job+1))
	}
	return slices.Repeat([]jobs.Output{jobs.OutputOf("y", graph.Array{Type: graph.UChar, Shape: []int{2}, Data: data})}, len(l.outputs))
}

func failure(first, count int64, code executor.Code) *jobs.Outcome {
	return &jobs.Outcome{First: first, Count: count, Failure: &jobs.Failure{Code: code, Message: "why"}}
}

func nothing(context.Context, int64) (jobinfo.Values, error) { return nil, nil }

// write fetches a run a job at a time, last job first.
func write(t Target, l *Layout, failed ...int64) (Report, error) {
	w, err := NewWriter(context.Background(), t, l, tens, nothing)
	if err != nil {
		return Report{}, err
	}
	defer w.Close()
	for job := l.jobs - 1; job >= 0; job-- {
		if slices.Contains(failed, job) {
			w.Fail(failure(job, 1, executor.Crashed))
		} else if err := w.Put(job, 1, blocks(l, job, 1)); err != nil {
			return Report{}, err
		}
	}
	return w.Commit(context.Background())
}

// contents maps each file that a user sees to what it holds.
func contents(dir string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == stateFolder {
			return fs.SkipDir
		}
		if !d.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return nil
	})
	return files
}

func npy[T graph.Element](data []T, shape ...int) string {
	a := graph.ArrayOf(data, shape...)
	return string(arrayfile.Header(a, "")) + string(a.Data)
}

func target(t *testing.T) Target {
	return Target{Dir: filepath.Join(t.TempDir(), "out"), Owners: []string{"one"}}
}

func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	if got := contents(dir); !maps.Equal(got, want) {
		t.Errorf("got the files %q\nwant %q", got, want)
	}
}

func TestLayouts(t *testing.T) {
	one, two := npy([]byte{1, 1}), npy([]byte{2, 2})
	const failure = `{"job":0,"last":0,"code":"crashed","message":"why"}` + "\n" + `{"job":1,"last":1,"code":"crashed","message":"why"}` + "\n"
	for _, c := range []struct {
		name   string
		layout *Layout
		failed []int64
		want   map[string]string
	}{
		{"no sweep", layout(1, nil, runmeta.Meta{}, "y", "z.bin"), nil, map[string]string{"y.npy": one, "z.bin": "\x01\x01"}},
		{"a sweep of one job keeps its axis", layout(1, []string{"a"}, runmeta.Meta{}, "y"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1}, 1, 2), "a.npy": npy([]int64{0}),
		}},
		{"stacked, with a float param", layout(2, []string{"x", "f"}, runmeta.Meta{}, "y"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1, 2, 2}, 2, 2), "f.npy": npy([]float64{0, 10}),
		}},
		{"a shape that depends on a swept param", layout(2, []string{"k"}, runmeta.Meta{}, "y", "z"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1, 2, 2}, 2, 2), "k.npy": npy([]int64{0, 10}),
			"z/0.npy": one, "z/1.npy": two, "jobs.csv": "job,label,k\n0,0,0\n1,1,10\n",
		}},
		{"another format", layout(2, []string{"a"}, runmeta.Meta{}, "y.bin"), nil, map[string]string{
			"y/0.bin": "\x01\x01", "y/1.bin": "\x02\x02", "jobs.csv": "job,label,a\n0,0,0\n1,1,10\n",
		}},
		{"a pattern", layout(2, []string{"x"}, pattern(1, "in/a,b.png", "=1+1.png"), "y"), nil, map[string]string{
			"y/a,b.npy": one, "y/_=1+1.npy": two, "jobs.csv": "job,label,x\n0,\"a,b\",\"in/a,b.png\"\n1,_=1+1,./=1+1.png\n",
		}},
		{"some failed", layout(3, []string{"a"}, runmeta.Meta{}, "y"), []int64{0, 1}, map[string]string{
			"y.partial.npy": npy([]byte{0, 0, 0, 0, 3, 3}, 3, 2), "a.npy": npy([]int64{0, 10, 20}), "failed.jsonl": failure,
		}},
		{"all failed", layout(2, []string{"k"}, runmeta.Meta{}, "y", "z"), []int64{0, 1}, map[string]string{"failed.jsonl": failure}},
	} {
		t.Run(c.name, func(t *testing.T) {
			to := target(t)
			must(write(to, c.layout, c.failed...))
			wantFiles(t, to.Dir, c.want)
		})
	}
}

func TestFilesDoNotDependOnBatchesOrTheirOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(1, 3), 1, 5).Draw(rt, "sizes")
		var batches [][2]int64
		var failed []int64
		var n int64
		for _, size := range sizes {
			batches = append(batches, [2]int64{n, size})
			fails := rapid.Bool().Draw(rt, "fails")
			for end := n + size; n < end; n++ {
				if fails {
					failed = append(failed, n)
				}
			}
		}
		l, to, reference := layout(n, []string{"k"}, runmeta.Meta{}, "y", "z"), target(t), target(t)
		must(write(reference, l, failed...))
		w := must(NewWriter(t.Context(), to, l, tens, nothing))
		defer w.Close()
		for _, b := range rapid.Permutation(batches).Draw(rt, "order") {
			if slices.Contains(failed, b[0]) {
				w.Fail(failure(b[0], b[1], executor.Crashed))
			} else if err := w.Put(b[0], b[1], blocks(l, b[0], b[1])); err != nil {
				rt.Fatal(err)
			}
		}
		if early := contents(to.Dir); len(early) > 0 {
			rt.Fatalf("%q appeared before the end", early)
		}
		must(w.Commit(context.Background()))
		if got, want := contents(to.Dir), contents(reference.Dir); !maps.Equal(got, want) {
			rt.Fatalf("got %q\nwant %q", got, want)
		}
	})
}

func TestOnlyTheRunsOwnFilesAreReplaced(t *testing.T) {
	for _, meta := range []runmeta.Meta{{}, pattern(1, "a.npy", "b.npy")} {
		l, first := layout(2, []string{"x"}, meta, "y"), target(t)
		other := Target{Dir: first.Dir, Owners: []string{"two"}}
		refused := func(why string, to Target) {
			t.Helper()
			before := contents(to.Dir)
			_, err := write(to, l)
			if r, ok := errors.AsType[*RefusedError](err); !ok || !r.Exists {
				t.Errorf("%s: got %v", why, err)
			}
			wantFiles(t, to.Dir, before)
		}
		must(write(first, l, 0))
		must(write(first, l, 0))
		refused("another run", other)

		// A replay completes the folder, as if nothing had failed.
		whole := target(t)
		must(write(whole, l))
		must(write(Target{Dir: first.Dir, Owners: []string{"replay", "one"}}, l))
		wantFiles(t, first.Dir, contents(whole.Dir))
		refused("the original after its replay", first)

		// No older file stays to pass for the result of a job that failed.
		partial := target(t)
		must(write(partial, l, 1))
		other.Overwrite = true
		must(write(other, l, 1))
		wantFiles(t, first.Dir, contents(partial.Dir))

		other.Overwrite = false
		must(write(other, l, 1))
		if err := os.WriteFile(filepath.Join(other.Dir, failedFile), []byte("my notes"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(filepath.Join(other.Dir, failedFile), time.Time{}, time.Now().Add(time.Hour)); err != nil {
			t.Fatal(err)
		}
		refused("a file that was edited", other)
	}
}

func TestAnInputIsNeverOverwritten(t *testing.T) {
	l, to := layout(1, nil, runmeta.Meta{}, "y"), target(t)
	must(write(to, l))
	link := filepath.Join(t.TempDir(), "input.npy")
	if err := os.Symlink(filepath.Join(to.Dir, "y.npy"), link); err != nil {
		t.Fatal(err)
	}
	to.Overwrite, to.Inputs = true, []string{link}
	if err := to.Check(l); err == nil || !strings.Contains(err.Error(), "is an input") {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatAppearsDuringTheRunIsKept(t *testing.T) {
	l, to := layout(1, nil, runmeta.Meta{}, "y"), target(t)
	w := must(NewWriter(t.Context(), to, l, tens, nothing))
	defer w.Close()
	if err := errors.Join(w.Put(0, 1, blocks(l, 0, 1)), os.WriteFile(filepath.Join(to.Dir, "y.npy"), []byte("mine"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Commit(context.Background()); err == nil {
		t.Error("the commit succeeded")
	}
	wantFiles(t, to.Dir, map[string]string{"y.npy": "mine"})
}

func TestABrokenFetchLeavesNothing(t *testing.T) {
	l, to := layout(1, nil, runmeta.Meta{}, "y"), target(t)
	killed := filepath.Join(to.Dir, stateFolder, stagePrefix+"killed")
	if err := os.MkdirAll(killed, 0o700); err != nil {
		t.Fatal(err)
	}
	w := must(NewWriter(t.Context(), to, l, tens, nothing))
	cut := blocks(l, 0, 1)
	cut[0].Shape = []int{3} // which its data cannot fill
	_ = w.Put(0, 1, cut)    // it may not have met the error yet
	if _, err := w.Commit(context.Background()); err == nil {
		t.Errorf("got %v", err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	wantFiles(t, to.Dir, nil)
	if left := must(filepath.Glob(filepath.Join(to.Dir, stateFolder, stagePrefix+"*"))); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestCancellingAHugeSweepWritesLittle(t *testing.T) {
	const n = 1e9
	l, to := layout(n, []string{"a"}, runmeta.Meta{}, "y.bin"), target(t)
	w := must(NewWriter(t.Context(), to, l, tens, nothing))
	defer w.Close()
	if err := w.Put(0, 1, blocks(l, 0, 1)); err != nil {
		t.Fatal(err)
	}
	w.Fail(failure(1, n-1, executor.Cancelled))
	if r := must(w.Commit(context.Background())); !r.NoIndex || r.Cancelled != n-1 {
		t.Errorf("got %+v", r)
	}
	wantFiles(t, to.Dir, map[string]string{
		"y/000000000.bin": "\x01\x01", failedFile: `{"job":1,"last":999999999,"code":"cancelled","message":"why"}` + "\n",
	})
}

func TestSweptParamsKeepEveryBit(t *testing.T) {
	most := graph.Uint(math.MaxUint64)
	for want, values := range map[string][]graph.Value{
		npy([]uint64{1, math.MaxUint64}):   {graph.Int(1), most},
		npy([]int64{-1, math.MaxInt64}):    {graph.Int(-1), graph.Int(math.MaxInt64)},
		npy([]float64{1, 2.5}):             {graph.Int(1), graph.Float(2.5)},
		npy([]float64{-1, math.MaxUint64}): {graph.Int(-1), most},
	} {
		l, to := layout(2, []string{"a"}, runmeta.Meta{}, "y"), target(t)
		w := must(NewWriter(t.Context(), to, l, func(context.Context, string, int64, int) ([]graph.Value, error) { return values, nil }, nothing))
		err := w.Put(0, 2, blocks(l, 0, 2))
		must(w.Commit(context.Background()))
		if got := contents(to.Dir)["a.npy"]; errors.Join(err, w.Close()) != nil || got != want {
			t.Errorf("%v became %q", values, got)
		}
	}
}

func TestLabels(t *testing.T) {
	for _, c := range []struct {
		meta runmeta.Meta
		want string
	}{
		{runmeta.Meta{}, "00 01 02 03 04 05 06 07 08 09 10"},
		{pattern(1, "in/a.png", "in/b.c.PNG", "in/-10deg.png"), "a b.c -10deg"},
		{pattern(1, "/data/a/img.npy", "/data/ab/img.npy", "/data/ab/other.npy"), "a_img ab_img other"},
		{pattern(1, "img.npy", "img.png"), "img-0 img-1"},
		{pattern(2, "a.png", "b.png"), "a-0 a-1 b-2 b-3"},
		{pattern(1, "a.png", "b.png"), "a-0 b-1 a-2 b-3"},
		{pattern(1, "../../x.png", "../x.png", `..\..\y.png`), "_.._x x _.._.._y"},
	} {
		got := strings.Fields(c.want)
		l := newLabels(c.meta.Patterns, int64(len(got)))
		for job := range got {
			got[job] = l.of(int64(job))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("got %q, want %s", got, c.want)
		}
	}
}

func TestHostileMetaGivesDistinctNamesInsideTheFolder(t *testing.T) {
	parts := rapid.SampledFrom([]string{"/", `\`, "..", ".", "a", "a_a", "-1", ".png", "\x00", "\n", "\xff", strings.Repeat("é", 200)})
	name := rapid.Map(rapid.SliceOfN(parts, 0, 6), func(p []string) string { return strings.Join(p, "") })
	rapid.Check(t, func(t *rapid.T) {
		meta := pattern(rapid.OneOf(rapid.Int64Range(-1, 3), rapid.Int64()).Draw(t, "stride"), rapid.SliceOfN(name, 0, 5).Draw(t, "files")...)
		n := rapid.Int64Range(0, 12).Draw(t, "jobs")
		l := newLabels(must(runmeta.Decode(must(meta.Encode()), n)).Patterns, n)
		seen := map[string]bool{}
		for job := range n {
			label := l.of(job)
			if seen[label] || label == "" || label[0] == '.' || len(label) > 250 || strings.ContainsAny(label, "/\\\x00\n") {
				t.Fatalf("job %d has the label %q", job, label)
			}
			seen[label] = true
		}
	})
}

func BenchmarkScalarSweep(b *testing.B) {
	const n, batch = 4 << 20, 128 << 10
	l := layout(n, []string{"a"}, runmeta.Meta{}, "y")
	rows := blocks(l, 0, batch)
	for b.Loop() {
		w := must(NewWriter(b.Context(), Target{Dir: b.TempDir(), Owners: []string{"one"}}, l, tens, nothing))
		for first := int64(0); first < n; first += batch {
			if err := w.Put(first, batch, rows); err != nil {
				b.Fatal(err)
			}
		}
		must(w.Commit(context.Background()))
		_ = w.Close()
	}
	b.ReportMetric(float64(b.N)*n/b.Elapsed().Seconds(), "jobs/s")
}
