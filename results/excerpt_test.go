package results

import (
	"encoding/csv"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// checkExcerpt compares one with the whole table's file, and returns the columns that it leaves out.
func checkExcerpt(t rapid.TB, e Excerpt, file string) (missing []string) {
	t.Helper()
	lines := must.Get(csv.NewReader(strings.NewReader(file)).ReadAll())
	want := make([][]string, min(len(lines), 1+ExcerptRows))
	for column, name := range lines[0] {
		if !slices.Contains(e.Columns, name) {
			missing = append(missing, name)
			continue
		}
		for row := range want {
			want[row] = append(want[row], lines[row][column])
		}
	}
	got := append([][]string{e.Columns}, e.Rows...)
	if !reflect.DeepEqual(got, want) || e.MoreRows != (len(lines) > len(want)) || e.MoreColumns != (missing != nil) {
		t.Fatalf("got %+v of\n%s", e, file)
	}
	return missing
}

func TestFirstRowsAreThoseOfTheFileInAnyOrderOfOutcomes(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		var outcomes []*jobs.Outcome
		var n int64
		name := "t.csv"
		for nth, count := range rapid.SliceOfN(rapid.Int64Range(1, 12), 1, 5).Draw(r, "batches") {
			o := failure(n, count, executor.Crashed)
			outcomes, n = append(outcomes, o), n+count
			if nth > 0 && rapid.Bool().Draw(r, "fails") {
				name = "t.partial.csv"
				continue
			}
			rows := rapid.SampledFrom([]int{1, 2, ExcerptRows, ExcerptRows + 1, 30, 0}).Filter(func(n int) bool { return n > 0 || nth > 0 }).Draw(r, "rows")
			data := rapid.SliceOfN(rapid.Byte(), int(count)*(1+rows), -1).Draw(r, "data")
			o.Failure = nil
			o.Outputs = []jobs.Output{
				jobs.OutputOf("z", graph.Array{Type: graph.UChar, Shape: []int{rows}, Data: data[count:]}),
				jobs.OutputOf("y", graph.Array{Type: graph.UChar, Shape: []int{1}, Data: data[:count]}),
			}
		}
		space, to := spaceOf(rowsOf(tens("a", n)), "t.csv = z[0:k], y"), newTarget(t)
		must.Get(to.take(space, outcomes...))
		first := NewFirstRows(space.Plan, space.Plan.Tables()[0])
		for _, o := range rapid.Permutation(outcomes).Draw(r, "order") {
			must.Do(first.Put(t.Context(), o))
			if len(first.kept) > ExcerptRows+1 {
				r.Fatalf("%d jobs are kept", len(first.kept))
			}
		}
		if missing := checkExcerpt(r, must.Get(first.Excerpt(t.Context(), space)), contents(to.Dir)[name]); missing != nil {
			r.Fatalf("it lacks %v", missing)
		}
	})
}

func TestExcerptsOfWideTablesAndOfReductions(t *testing.T) {
	client, ctx, dir := newFleet(t), t.Context(), t.TempDir()
	put(filepath.Join(dir, "job.yaml"), `
code: |
  kernel void f(global ulong *wide, global float *items, global float *x, long a, long b) {
    for (int i = 0; i < 9; i++) wide[i < 8 || a != 1 ? i : 9] = ULONG_MAX - 100 * a - 10 * b - i;
    for (int i = 0; i < 8; i++) x[i] = i ? 0.1f * a + b : NAN;
    for (int i = 0; i < 27; i++) items[i] = a + i;
  }
params: {a: 0, b: 0}
buffers:
  wide: ulong[9]
  items: float[3, 9]
  x: float[8]
steps:
  - kernel: f(wide, items, x, a, b)
    global: 1
outputs:
  - each.csv = wide, x, items[0:2]
  - over.csv = max(wide) over b, mean(x) over b
  - by.csv = min(x) by b
`)
	run := must.Get(client.Submit(ctx, specIn(dir, "--each a=0..13 --grid b=5,2")))
	space := must.Get(run.Space(ctx))
	tables, out := space.Plan.Tables(), filepath.Join(dir, "out")
	must.Get(Folder{Dir: out}.Save(ctx, run, Wait{}))
	files := contents(out)

	first := NewFirstRows(space.Plan, tables[0])
	for o, err := range run.Outcomes(ctx) {
		must.Succeed(t, err)
		must.Succeed(t, first.Put(ctx, o))
	}
	reductions := must.Get(run.Reductions(ctx))
	for name, c := range map[string]struct {
		excerpt Excerpt
		missing int
	}{
		"each": {must.Get(first.Excerpt(ctx, space)), 2},
		"over": {must.Get(ReducedExcerpt(ctx, space, tables[1], reductions)), 1},
		"by":   {must.Get(ReducedExcerpt(ctx, space, tables[2], reductions)), 0},
	} {
		if missing := checkExcerpt(t, c.excerpt, files[name+".partial.csv"]); len(missing) != c.missing {
			t.Errorf("%s lacks %v", name, missing)
		}
	}
}
