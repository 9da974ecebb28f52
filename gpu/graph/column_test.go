package graph_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
)

func TestRepeatedValuesAreAsIfWrittenOut(t *testing.T) {
	value := rapid.SampledFrom([]graph.Value{graph.Int(1), graph.Int(2), graph.Int(0), graph.Float(0.5), graph.Uint(1 << 63), {}})
	rapid.Check(t, func(t *rapid.T) {
		p := plan(builder().Param("k", "").Steps(graph.Kernel("one(a, k)", rapid.SampledFrom([]string{"1", "k"}).Draw(t, "size"))).Output("a"))
		values := rapid.SliceOfN(value, 2, 5).Draw(t, "values")
		repeat := graph.Repeat{Each: rapid.IntRange(1, 4).Draw(t, "each")}
		repeat.Skip = rapid.IntRange(0, repeat.Each-1).Draw(t, "skip")
		column := make([]graph.Value, rapid.IntRange(2, 40).Draw(t, "jobs"))
		for job := range column {
			column[job] = values[(job+repeat.Skip)/repeat.Each%len(values)]
		}
		repeated := sweepOf("k", column)
		repeated.Params["k"], repeated.Repeats = values, map[string]graph.Repeat{"k": repeat}

		// This lists each job's error, and the values that the others pass on.
		describe := func(b graph.Batch) (all []string, passed []graph.Value) {
			for g := range p.Groups(b) {
				if g.Err != nil {
					all = append(all, slices.Repeat([]string{g.Err.Error()}, g.Count)...)
					continue
				}
				all = append(all, make([]string, g.Count)...)
				jobs := make([]graph.Job, g.Count)
				for i := range jobs {
					jobs[i] = graph.Job{Group: &g, Index: g.First + i}
				}
				env := p.NewEnv()
				env.Bind(jobs)
				for i := range jobs {
					env.Focus(i)
					v, err := env.Eval(p.Nodes()[0].Args[1].Values[0])
					if err != nil || v != column[g.First+i] {
						t.Fatalf("job %d passes %v, %v", g.First+i, v, err)
					}
					passed = append(passed, v)
				}
			}
			return all, passed
		}
		gotErrors, got := describe(repeated)
		wantErrors, want := describe(sweepOf("k", column))
		if !slices.Equal(gotErrors, wantErrors) || !slices.Equal(got, want) {
			t.Fatalf("got %q and %v, want %q and %v", gotErrors, got, wantErrors, want)
		}
	})
}

func TestOnlyAParamThatKernelsAloneGetIsUnchecked(t *testing.T) {
	p := plan(builder().Param("passed", "1").Param("sum", "1").Param("size", "1").Param("base", "1").Param("derived", "1 / base").
		Steps(graph.Kernel("one(a, passed, sum + 1, derived)", "size")).Output("a"))
	for name, want := range map[string]bool{"passed": false, "derived": false, "sum": true, "size": true, "base": true, "n": true} {
		if got := p.Checks(name); got != want {
			t.Errorf("Checks(%q) is %t", name, got)
		}
	}
}
