package results

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// spaceOf is for a graph whose y has the shape of its input, and whose z has that of the param k.
func spaceOf(spec jobs.Spec, outputs ...string) *jobs.Space {
	spec.Graph = must.Get(graph.New("test").Code("kernel void f() {}").Param("a", "1").Param("f", "1.0").Param("k", "2").
		Input("x", "uchar[n]").Buffer("y", "uchar[n]").Buffer("z", "uchar[k]").
		Steps(graph.Kernel("f(x, y, z, a, f)", "n")).Output(outputs...).Build())
	return must.Get(spec.Space())
}

func rowsOf(args ...jobs.Arg) jobs.Spec { return jobs.Spec{Each: args} }

// tens gives a param ten times the job's number.
func tens(name string, n int64) jobs.Arg {
	values := make([]graph.Value, n)
	for i := range values {
		values[i] = graph.Int(10 * int64(i))
	}
	return jobs.Param(name, values...)
}

func arraysOf(n int) jobs.Arg {
	return jobs.Input("x", slices.Repeat([]graph.Array{graph.ArrayOf([]byte{0, 0})}, n)...)
}

func filesOf(names ...string) jobs.Arg {
	return arraysOf(len(names)).From(jobs.Origin{Names: names, PerJob: true})
}

// success gives job j the outputs [j+1, j+1].
func success(space *jobs.Space, first, count int64) *jobs.Outcome {
	var data []byte
	for job := first; job < first+count; job++ {
		data = append(data, byte(job+1), byte(job+1))
	}
	output := jobs.OutputOf("y", graph.Array{Type: graph.UChar, Shape: []int{2}, Data: data})
	return &jobs.Outcome{First: first, Count: count, Outputs: slices.Repeat([]jobs.Output{output}, len(space.Plan.Outputs()))}
}

func failure(first, count int64, code executor.Code) *jobs.Outcome {
	return &jobs.Outcome{First: first, Count: count, Failure: &jobs.Failure{Code: code, Message: "why"}}
}

// A target is a folder, as the runs with some fingerprints see it.
type target struct {
	Folder
	runs      []string
	meanwhile func() // is called after the last outcome
}

func newTarget(t testing.TB) target {
	return target{Folder: Folder{Dir: filepath.Join(t.TempDir(), "out")}, runs: []string{"one"}}
}

func (to target) take(space *jobs.Space, outcomes ...*jobs.Outcome) (Report, error) {
	w := &writer{Folder: to.Folder, runs: to.runs}
	r, err := Wait{}.fill(context.Background(), w, space, func(visit func(*jobs.Outcome) error) error {
		for _, o := range outcomes {
			if err := visit(o); err != nil {
				return err
			}
		}
		if to.meanwhile != nil {
			to.meanwhile()
		}
		return nil
	})
	return r, errors.Join(err, w.close())
}

// write takes a job at a time, last job first.
func (to target) write(space *jobs.Space, failed ...int64) (Report, error) {
	var outcomes []*jobs.Outcome
	for job := space.Jobs - 1; job >= 0; job-- {
		if slices.Contains(failed, job) {
			outcomes = append(outcomes, failure(job, 1, executor.Crashed))
		} else {
			outcomes = append(outcomes, success(space, job, 1))
		}
	}
	return to.take(space, outcomes...)
}

func TestLayouts(t *testing.T) {
	one, two := npy([]byte{1, 1}), npy([]byte{2, 2})
	failures := func(name string) string {
		return strings.ReplaceAll(`{"job":0,"last":0,"code":"crashed","message":"why","values":{"?":0}}
{"job":1,"last":1,"code":"crashed","message":"why","values":{"?":10}}
`, "?", name)
	}
	for _, c := range []struct {
		name   string
		space  *jobs.Space
		failed []int64
		want   map[string]string
	}{
		{"no sweep", spaceOf(jobs.Spec{}, "y", "z.bin"), nil, map[string]string{"y.npy": one, "z.bin": "\x01\x01"}},
		{"a sweep of one job keeps its axis", spaceOf(rowsOf(tens("a", 1)), "y"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1}, 1, 2), "a.npy": npy([]int64{0}),
		}},
		{"stacked, with a float param", spaceOf(rowsOf(arraysOf(2), tens("f", 2)), "y"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1, 2, 2}, 2, 2), "f.npy": npy([]float64{0, 10}),
		}},
		{"a shape that depends on a swept param", spaceOf(rowsOf(tens("k", 2)), "y", "z"), nil, map[string]string{
			"y.npy": npy([]byte{1, 1, 2, 2}, 2, 2), "k.npy": npy([]int64{0, 10}),
			"z/0.npy": one, "z/1.npy": two, "jobs.csv": "job,label,k\n0,0,0\n1,1,10\n",
		}},
		{"another format", spaceOf(rowsOf(tens("a", 2)), "y.bin"), nil, map[string]string{
			"y/0.bin": "\x01\x01", "y/1.bin": "\x02\x02", "jobs.csv": "job,label,a\n0,0,0\n1,1,10\n",
		}},
		{"a pattern", spaceOf(rowsOf(filesOf("in/a,b.png", "=1+1.png")), "y"), nil, map[string]string{
			"y/a,b.npy": one, "y/_=1+1.npy": two, "jobs.csv": "job,label,x\n0,\"a,b\",\"in/a,b.png\"\n1,_=1+1,./=1+1.png\n",
		}},
		{"some failed", spaceOf(rowsOf(tens("a", 3)), "y"), []int64{0, 1}, map[string]string{
			"y.partial.npy": npy([]byte{0, 0, 0, 0, 3, 3}, 3, 2), "a.npy": npy([]int64{0, 10, 20}), "failed.jsonl": failures("a"),
		}},
		{"all failed", spaceOf(rowsOf(tens("k", 2)), "y", "z"), []int64{0, 1}, map[string]string{"failed.jsonl": failures("k")}},
	} {
		t.Run(c.name, func(t *testing.T) {
			to := newTarget(t)
			must.Get(to.write(c.space, c.failed...))
			wantFiles(t, to.Dir, c.want)
			for _, f := range must.Get(readManifest(to.Dir, newLayout(c.space).hiddenFile("manifest"))).Files {
				if must.Get(catalog.SumOf(filepath.Join(to.Dir, f.Name))) != f.Sum {
					t.Errorf("%s has another sum than its manifest says", f.Name)
				}
			}
		})
	}
}

func TestFilesDoNotDependOnBatchesOrTheirOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(1, 3), 1, 5).Draw(rt, "sizes")
		var n int64
		for _, size := range sizes {
			n += size
		}
		space, to, reference := spaceOf(rowsOf(tens("k", n)), "y", "z"), newTarget(t), newTarget(t)
		var outcomes []*jobs.Outcome
		var failed []int64
		for _, size := range sizes {
			n -= size
			o := success(space, n, size)
			if rapid.Bool().Draw(rt, "fails") {
				o = failure(n, size, executor.Crashed)
				for job := range size {
					failed = append(failed, n+job)
				}
			}
			outcomes = append(outcomes, o)
		}
		must.Get(reference.write(space, failed...))
		to.meanwhile = func() { wantFiles(t, to.Dir, nil) }
		must.Get(to.take(space, rapid.Permutation(outcomes).Draw(rt, "order")...))
		if got, want := contents(to.Dir), contents(reference.Dir); !maps.Equal(got, want) {
			rt.Fatalf("got %q\nwant %q", got, want)
		}
	})
}

func TestOnlyTheRunsOwnFilesAreReplaced(t *testing.T) {
	for result, x := range map[string]jobs.Arg{"y.npy": arraysOf(2), "y/b.npy": filesOf("a.npy", "b.npy")} {
		space, first := spaceOf(rowsOf(x), "y"), newTarget(t)
		other := target{Folder: first.Folder, runs: []string{"two"}}
		refused := func(why string, to target) {
			t.Helper()
			before := contents(to.Dir)
			_, err := to.write(space)
			if r, ok := errors.AsType[*RefusedError](err); !ok || !r.Exists {
				t.Errorf("%s: got %v", why, err)
			}
			wantFiles(t, to.Dir, before)
		}
		must.Get(first.write(space, 0))
		must.Get(first.write(space, 0))
		refused("another run", other)

		// A replay completes the folder, as if nothing had failed.
		whole := newTarget(t)
		must.Get(whole.write(space))
		must.Get(target{Folder: first.Folder, runs: []string{"replay", "one"}}.write(space))
		wantFiles(t, first.Dir, contents(whole.Dir))
		refused("the original after its replay", first)

		// No older file stays to pass for the result of a job that failed, and none is lost.
		some := newTarget(t)
		must.Get(some.write(space, 1))
		other.Overwrite = true
		must.Get(other.write(space, 1))
		want := contents(some.Dir)
		want["outdated/"+result] = contents(whole.Dir)[result]
		wantFiles(t, first.Dir, want)

		other.Overwrite = false
		must.Get(other.write(space, 1))
		wantFiles(t, first.Dir, want)
		must.Get(other.write(space))
		wantFiles(t, first.Dir, contents(whole.Dir))
		must.Do(os.WriteFile(filepath.Join(other.Dir, result), []byte("my notes"), 0o600))
		must.Do(os.Chtimes(filepath.Join(other.Dir, result), time.Time{}, time.Now().Add(time.Hour)))
		refused("a file that was edited", other)
	}
}

func TestAFileIsReplacedThoughOnlyItsLastByteDiffers(t *testing.T) {
	for _, size := range []int{1000, threshold.WriteSectionBytes + 1} {
		data, to := make([]byte, size), newTarget(t)
		to.Overwrite = true
		space := spaceOf(jobs.Spec{Set: []jobs.Arg{jobs.Input("x", graph.ArrayOf(data))}}, "y")
		for last := range byte(2) {
			data[size-1] = last
			must.Get(to.take(space, &jobs.Outcome{Count: 1, Outputs: []jobs.Output{jobs.OutputOf("y", graph.ArrayOf(data))}}))
			if contents(to.Dir)["y.npy"] != npy(data) {
				t.Errorf("the file of %d bytes is wrong", size)
			}
			// Without the manifest's checksums, only the bytes can tell.
			must.Do(os.Remove(filepath.Join(to.Dir, newLayout(space).hiddenFile("manifest"))))
		}
	}
}

func TestNoOutdatedFileReplacesAnother(t *testing.T) {
	space, to := spaceOf(rowsOf(tens("a", 3)), "y"), newTarget(t)
	to.Overwrite = true
	stacks := map[string]string{}
	for i, name := range []string{"outdated/y.npy", "outdated/y.partial.npy", "outdated/2/y.partial.npy", "y.partial.npy"} {
		to.runs = []string{name}
		must.Get(to.write(space, [][]int64{nil, {0}, {0, 1}, {0, 2}}[i]...))
		stacks[name] = contents(to.Dir)[filepath.Base(name)]
	}
	got := contents(to.Dir)
	maps.DeleteFunc(got, func(name, _ string) bool { return !strings.HasPrefix(filepath.Base(name), "y.") })
	// Job 1 has a result again, so the stack that was kept for it has gone.
	if delete(stacks, "outdated/y.partial.npy"); !maps.Equal(got, stacks) {
		t.Errorf("got %q\nwant %q", got, stacks)
	}
}

func TestARunWithoutAResultLeavesOthersFilesAlone(t *testing.T) {
	space, to := spaceOf(rowsOf(filesOf("a.npy", "b.npy")), "y"), newTarget(t)
	put(filepath.Join(to.Dir, "y/a.npy"), "mine")
	to.Overwrite = true
	for _, outcomes := range [][]*jobs.Outcome{{failure(0, 2, executor.Build)}, {success(space, 0, 1), failure(1, 1, executor.Cancelled)}, {success(space, 0, 1)}} {
		if r := must.Get(to.take(space, outcomes...)); r.Files != nil {
			t.Errorf("it wrote %q", r.Files)
		}
		wantFiles(t, to.Dir, map[string]string{"y/a.npy": "mine"})
	}
}

func TestAnInputIsNeverOverwritten(t *testing.T) {
	space, to := spaceOf(jobs.Spec{}, "y"), newTarget(t)
	must.Get(to.write(space))
	link := filepath.Join(t.TempDir(), "input.npy")
	must.Do(os.Symlink(filepath.Join(to.Dir, "y.npy"), link))
	to.Overwrite, to.Inputs = true, []string{link}
	if _, err := to.write(space); err == nil || !strings.Contains(err.Error(), "is an input") {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatAppearsDuringTheRunIsKept(t *testing.T) {
	to := newTarget(t)
	to.meanwhile = func() { put(filepath.Join(to.Dir, "y.npy"), "mine") }
	if _, err := to.write(spaceOf(jobs.Spec{}, "y")); err == nil {
		t.Error("the commit succeeded")
	}
	wantFiles(t, to.Dir, map[string]string{"y.npy": "mine"})
}

func TestABrokenFetchLeavesNothing(t *testing.T) {
	space, to := spaceOf(jobs.Spec{}, "y"), newTarget(t)
	must.Do(os.MkdirAll(filepath.Join(to.Dir, disk.StateFolder, draftPrefix+"killed"), 0o700))
	cut := success(space, 0, 1)
	cut.Outputs[0].Shape = []int{3} // which its data cannot fill
	if _, err := to.take(space, cut); err == nil {
		t.Error("the commit succeeded")
	}
	wantFiles(t, to.Dir, nil)
	if left := must.Get(filepath.Glob(filepath.Join(to.Dir, disk.StateFolder, draftPrefix+"*"))); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestCancellingAHugeSweepWritesLittle(t *testing.T) {
	const n = 1e9
	space, to := spaceOf(rowsOf(jobs.Range("a", graph.Int(1), graph.Int(n))), "y.bin"), newTarget(t)
	if r := must.Get(to.take(space, success(space, 0, 1), failure(1, n-1, executor.Cancelled))); r.Cancelled != n-1 {
		t.Errorf("got %+v", r)
	}
	wantFiles(t, to.Dir, map[string]string{
		"y/000000000.bin": "\x01\x01", failedFile: `{"job":1,"last":999999999,"code":"cancelled","message":"why","values":{"a":2}}` + "\n",
	})
}

// npyOfTexts is a .npy file of NumPy's type <U20.
func npyOfTexts(texts ...string) string {
	var characters []rune
	for _, text := range texts {
		characters = append(characters, []rune(text+strings.Repeat("\x00", 20-len(text)))...)
	}
	return string(arrayfile.Header(graph.Array{Type: graph.Record, ItemSize: 80, Shape: []int{len(texts)}}, "'<U20'")) + string(graph.ArrayOf(characters).Data)
}

func TestSweptParamsKeepEveryBit(t *testing.T) {
	most := graph.Uint(math.MaxUint64)
	for want, values := range map[string][]graph.Value{
		npy([]uint64{1, math.MaxUint64}):                                 {graph.Int(1), most},
		npy([]int64{-1, math.MaxInt64}):                                  {graph.Int(-1), graph.Int(math.MaxInt64)},
		npy([]float64{1, 2.5}):                                           {graph.Int(1), graph.Float(2.5)},
		npy([]float64{-1, 1 << 63}):                                      {graph.Int(-1), graph.Uint(1 << 63)},
		npyOfTexts("-9223372036854775808", "-1", "18446744073709551615"): {graph.Int(math.MinInt64), graph.Int(-1), most},
	} {
		to := newTarget(t)
		must.Get(to.write(spaceOf(rowsOf(jobs.Param("a", values...)), "y")))
		if got := contents(to.Dir)["a.npy"]; got != want {
			t.Errorf("%v became %q", values, got)
		}
	}
}

func TestLabels(t *testing.T) {
	twice := []jobs.Arg{tens("a", 2)}
	for want, spec := range map[string]jobs.Spec{
		"00 01 02 03 04 05 06 07 08 09 10": rowsOf(tens("a", 11)),
		"a b.c -10deg":                     rowsOf(filesOf("in/a.png", "in/b.c.PNG", "in/-10deg.png")),
		"a_img ab_img other":               rowsOf(filesOf("/data/a/img.npy", "/data/ab/img.npy", "/data/ab/other.npy")),
		"img-0 img-1":                      rowsOf(filesOf("img.npy", "img.png")),
		"a-0 a-1 b-2 b-3":                  {Each: []jobs.Arg{filesOf("a.png", "b.png")}, Grid: twice},
		"a-0 b-1 a-2 b-3":                  {Each: twice, Grid: []jobs.Arg{filesOf("a.png", "b.png")}},
		"_.._x x _.._.._y":                 rowsOf(filesOf("../../x.png", "../x.png", `..\..\y.png`)),
	} {
		space := spaceOf(spec, "y")
		var got []string
		for job := range space.Jobs {
			got = append(got, newLabels(space).of(job))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestHostileNamesGiveDistinctLabelsInsideTheFolder(t *testing.T) {
	parts := rapid.SampledFrom([]string{"/", `\`, "..", ".", "a", "a_a", "-1", ".png", "\x00", "\n", "\xff", strings.Repeat("é", 200)})
	name := rapid.Map(rapid.SliceOfN(parts, 0, 6), func(p []string) string { return strings.Join(p, "") })
	rapid.Check(t, func(t *rapid.T) {
		files, grid := filesOf(rapid.SliceOfN(name, 1, 5).Draw(t, "files")...), tens("a", rapid.Int64Range(1, 3).Draw(t, "grid"))
		space := spaceOf(jobs.Spec{Grid: rapid.Permutation([]jobs.Arg{files, grid}).Draw(t, "order")}, "y")
		l, seen := newLabels(space), map[string]bool{}
		for job := range space.Jobs {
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
	space := spaceOf(rowsOf(jobs.Range("a", graph.Int(1), graph.Int(n))), "y")
	var outcomes []*jobs.Outcome
	for first := int64(0); first < n; first += batch {
		outcomes = append(outcomes, success(space, first, batch))
	}
	for b.Loop() {
		must.Get(newTarget(b).take(space, outcomes...))
	}
	b.ReportMetric(float64(b.N)*n/b.Elapsed().Seconds(), "jobs/s")
}
