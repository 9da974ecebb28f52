package outdir

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

func TestATableDoesNotDependOnBatches(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		var outcomes []*jobs.Outcome
		var want strings.Builder
		var n int64
		name := "t.csv"
		for nth, count := range rapid.SliceOfN(rapid.SampledFrom([]int64{1, 1, 2, 7, 7, threshold.TableBlockJobs + 1}), 1, 4).Draw(r, "batches") {
			rows := rapid.IntRange(0, 3).Draw(r, "rows")
			o := failure(n, count, executor.Cancelled)
			outcomes, n = append(outcomes, o), n+count
			if nth > 0 && rapid.Bool().Draw(r, "fails") {
				name = "t.partial.csv"
				continue
			}
			var items, singles []byte
			for job := o.First; job < n; job++ {
				singles = append(singles, byte(job))
				for row := range rows {
					items = append(items, byte(job)+byte(row))
					fmt.Fprintf(&want, "%d,%d,%d,%d\n", job, 10*job, byte(job)+byte(row), byte(job))
				}
			}
			o.Failure = nil
			o.Outputs = []jobs.Output{
				jobs.OutputOf("z", graph.Array{Type: graph.UChar, Shape: []int{rows}, Data: items}),
				jobs.OutputOf("y", graph.Array{Type: graph.UChar, Shape: []int{1}, Data: singles}),
			}
		}
		to := target(t)
		w := must(NewWriter(t.Context(), to, layout(n, []string{"a"}, runmeta.Meta{}, "t.csv = z[0:k], y"), tens, nothing))
		defer w.Close()
		for _, o := range rapid.Permutation(outcomes).Draw(r, "order") {
			must(0, w.Take(o))
		}
		must(w.Commit(t.Context()))
		if got := contents(to.Dir)[name]; got != "job,a,z,y\n"+want.String() {
			r.Fatalf("%s has %.200q", name, got)
		}
	})
}

func TestFloatsReadBackExactly(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		kind := rapid.SampledFrom([]graph.Type{graph.Half, graph.Float32, graph.Double}).Draw(r, "type")
		element := rapid.SliceOfN(rapid.Byte(), 8, 8).Draw(r, "bytes")
		text, want := string(appendNumber(nil, kind, element)), kind.Get(element).Float()
		got, err := strconv.ParseFloat(text, 8*max(4, kind.Size()))
		same := math.Float64bits(got) == math.Float64bits(want) || math.IsNaN(got) && math.IsNaN(want)
		if err != nil || !same || !strings.ContainsAny(text, ".en") {
			r.Fatalf("%v is written as %s", want, text)
		}
	})
}

func TestRowsTakeTheValuesOfTheirFirstJob(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		sizes := rapid.SampledFrom([]int64{1, 3, 100, 5000})
		axis := reduce.Axis{Len: sizes.Draw(r, "len"), Repeat: sizes.Draw(r, "repeat")}
		first := rapid.Int64Range(0, 6000).Draw(r, "first")
		for i, v := range must(acrossRows(tens, axis)(t.Context(), "a", first, 50)) {
			if want := graph.Int(10 * axis.FirstJob(first+int64(i))); v != want {
				r.Fatalf("row %d has %v, want %v", first+int64(i), v, want)
			}
		}
	})
}

func TestATableStopsAtAFailedWrite(t *testing.T) {
	reader, closed := io.Pipe()
	_ = reader.Close()
	err := inOrder(closed, math.MaxInt, func(_ int, text *rowText) error {
		text.addRow([]byte("row"), nil, nil, 0, 0)
		return nil
	})
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
