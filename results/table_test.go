package results

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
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
		space, to := spaceOf(rowsOf(tens("a", n)), "t.csv = z[0:k], y"), newTarget(t)
		must.Get(to.take(space, rapid.Permutation(outcomes).Draw(r, "order")...))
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
		sizes := rapid.SampledFrom([]int64{1, 2, 3})
		files := filesOf([]string{"p", "q", "r"}[:sizes.Draw(r, "files")]...)
		space := spaceOf(jobs.Spec{Each: []jobs.Arg{files}, Grid: []jobs.Arg{tens("a", sizes.Draw(r, "a")), tens("k", sizes.Draw(r, "k"))}}, "y")
		over := rapid.SampledFrom([]string{"x", "a", "k"}).Draw(r, "over")
		rest := space.Without(over)
		for row := range rest.Jobs {
			want := must.Get(space.Job(t.Context(), space.Axes()[over].FirstJobs()[row]))
			want = slices.DeleteFunc(want, func(v jobs.Given) bool { return v.Name == over })
			if got := must.Get(rest.Job(t.Context(), row)); got.String() != want.String() {
				r.Fatalf("row %d has %v, want %v", row, got, want)
			}
		}
	})
}

func TestRangesThatDifferInLengthMakeNoRows(t *testing.T) {
	space := spaceOf(rowsOf(tens("a", 1)), "t.csv = z[0:], y[0:]")
	o := success(space, 0, 1)
	o.Outputs[1] = jobs.OutputOf("y", graph.ArrayOf([]byte{1, 2, 3}))
	if _, err := newTarget(t).take(space, o); err == nil || !strings.Contains(err.Error(), "differ in length") {
		t.Errorf("got %v", err)
	}
}

func TestATableStopsAtAFailedWrite(t *testing.T) {
	reader, closed := io.Pipe()
	go func() {
		_, _ = reader.Read(make([]byte, 100)) // the header
		_ = reader.Close()
	}()
	const n = 1e9
	all := newRows(&memoryFile{}, nil)
	must.Do(all.add(0, n, nil, nil))
	err := newTable(spaceOf(rowsOf(jobs.Range("a", graph.Int(1), graph.Int(n))), "y"), all, nil).writeCSV(t.Context(), closed)
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
