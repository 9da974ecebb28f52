package reduce

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
)

// A grid grows on both of its axes. The earlier jobs' partial result, with the new jobs added, must be that of all.
func TestARenumberedPartialEqualsOneMadeAnew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		outer, inner := rapid.Int64Range(1, 4).Draw(t, "outer"), rapid.Int64Range(1, 4).Draw(t, "inner")
		some := func(n int64, label string) (kept []int64) {
			for i := range n {
				if rapid.Bool().Draw(t, label) || i == n-1 && kept == nil {
					kept = append(kept, i)
				}
			}
			return kept
		}
		oldOuter, oldInner := some(outer, "kept outer"), some(inner, "kept inner")
		over := rapid.IntRange(0, 2).Draw(t, "over")
		axisOf := func(outer, inner int64) Axis {
			return []Axis{{}, overAxis(outer, inner, inner), overAxis(inner, 1, outer)}[over]
		}
		from, to := axisOf(int64(len(oldOuter)), int64(len(oldInner))), axisOf(outer, inner)
		length := rapid.SampledFrom([]int{1, 3, blockSize/2 + 1, blockSize, blockSize + 7}).Draw(t, "length")
		addJob := func(p *Partial, number, job int64) {
			data := make([]float64, length)
			for i := range data {
				data[i] = float64((int(job)*7+i)%3) * 1e-3 // with many ties
			}
			add(p, number, 1, graph.ArrayOf(data))
		}
		earlier, merged, whole := partialOf(t, graph.Double, from, ops...), partialOf(t, graph.Double, to, ops...), partialOf(t, graph.Double, to, ops...)
		var numbers []int64
		kept := map[int64]bool{}
		for _, i := range oldOuter {
			for _, j := range oldInner {
				job := int64(-1)
				if rapid.IntRange(0, 4).Draw(t, "failed") > 0 {
					job = i*inner + j
					addJob(earlier, int64(len(numbers)), job)
				}
				numbers, kept[job] = append(numbers, job), true
			}
		}
		for job := range outer * inner {
			addJob(whole, job, job)
			if !kept[job] {
				addJob(merged, job, job)
			}
		}
		read := earlier.Empty()
		if _, ok := moveRows(from, to, numbers, true); !ok || read.Attach(reader(stored(t, earlier))) != nil {
			t.Fatal("the earlier jobs are refused")
		}
		if err := merged.AbsorbRenumbered(read, numbers); err != nil {
			t.Fatal(err)
		}
		for i, op := range ops {
			got, _ := merged.Result(i)
			if want, _ := whole.Result(i); !bytes.Equal(got.Data, want.Data) || got.Jobs != want.Jobs {
				t.Fatalf("%s differs", op)
			}
		}
	})
}

func TestJobsThatLoseTheirRowOrTheirOrderAreNotRenumbered(t *testing.T) {
	pairs := overAxis(2, 1, 2)
	for _, c := range []struct {
		numbers     []int64
		ordered, ok bool
	}{
		{[]int64{2, 3, 0, 1}, true, true},
		{[]int64{1, 0, 2, 3}, false, true},
		{[]int64{1, 0, 2, 3}, true, false},
		{[]int64{0, 2, 1, 3}, false, false},
		{[]int64{0, -1, 1, -1}, false, false},
	} {
		if _, ok := moveRows(pairs, pairs, c.numbers, c.ordered); ok != c.ok {
			t.Errorf("%+v: got %t", c, ok)
		}
	}
}
