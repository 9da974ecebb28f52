package worker

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// Values of very different sizes make any rounding on the way show.
var draws = must(graph.New("draws").Code(`
kernel void draw(int row, int seed, int bad, ulong nowhere, global float *x, global uint *hist) {
	if (row * 1000 + seed == bad) *(global volatile long *)nowhere = 1;
	x[0] = ldexp(1.0f + seed, (row * 7 + seed * 13) % 90 - 45) * (seed % 3 - 1);
	hist[seed % 4] = row;
}`).Param("row", "0").Param("seed", "0").Param("bad", "-1").Param("n", "1").Buffer("x", "float[n]").Buffer("hist", "uint[4]").
	Steps(graph.Kernel("draw(row, seed, bad, 8, x, hist)", "1")).
	Output("total = sum(hist)", "spread = var(x)", "level = mean(x) over seed", "best = argmax(x) over row").Build())

func drawsOf(rows, seeds int64, set ...jobs.Arg) jobs.Spec {
	return jobs.Spec{Graph: draws, Set: set, Grid: []jobs.Arg{
		jobs.Range("row", graph.Int(0), graph.Int(rows-1)), jobs.Range("seed", graph.Int(0), graph.Int(seeds-1)),
	}}
}

func (f fleet) reductions(r *jobs.Run) []jobs.Reduction { return must(r.Reductions(f.Context())) }

func TestReductionsHaveTheSameBitsHoweverTheRunGoes(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	f.worker(Config{})
	run := f.submit(drawsOf(30, 100))
	want := f.reductions(run)
	if total := must(graph.Elements[uint64](want[0].Array)); !slices.Equal(total, slices.Repeat([]uint64{25 * 435}, 4)) || want[0].Jobs != 3000 {
		t.Fatalf("the histogram of %d jobs is %v", want[0].Jobs, total)
	}
	if !slices.Equal(want[2].Shape, []int{30, 1}) || !slices.Equal(want[3].Shape, []int{100, 1}) {
		t.Fatalf("the shapes are %v and %v", want[2].Shape, want[3].Shape)
	}
	alone := must(run.Replay(f.Context(), jobs.ReplayOptions{Alone: true}))
	for d, err := range jobs.Compare(f.Context(), run, alone) {
		t.Errorf("alone: %+v, %v", d, err)
	}
	spec := drawsOf(30, 100)
	spec.Transient = true
	if got := f.reductions(f.submit(spec)); !reflect.DeepEqual(got, want) {
		t.Errorf("a transient run gives %v, not %v", got, want)
	}
}

func TestReductionsLeaveOutAJobThatCrashed(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	run := f.submit(drawsOf(5, 40, jobs.Param("bad", graph.Int(3017))))
	got := f.reductions(run)
	if total := must(graph.Elements[uint64](got[0].Array)); !slices.Equal(total, []uint64{100, 97, 100, 100}) || !slices.Equal(got[2].RowJobs, []int64{40, 40, 40, 39, 40}) {
		t.Errorf("the histogram is %v, and the rows have %v jobs", total, got[2].RowJobs)
	}
	if again := f.reductions(must(run.Replay(f.Context(), jobs.ReplayOptions{Failed: true}))); !reflect.DeepEqual(again, got) {
		t.Errorf("a replay of the failure gives %v, not %v", again, got)
	}
}

func TestAReplayOfFailuresKeepsABatchsReductionsOnce(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	g := must(graph.New("gaps").Param("a", "0").Buffer("y", "long[1]").
		Steps(graph.Fill("y = a"), graph.Let("late = 1 / (y[0] % 100)")).Output("y", "total = sum(y)").Build())
	run := f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(999))}})
	f.reductions(run)
	got := f.reductions(must(run.Replay(f.Context(), jobs.ReplayOptions{Failed: true})))[0]
	if total := must(graph.Elements[int64](got.Array))[0]; total != 499500-4500 || got.Jobs != 990 {
		t.Errorf("%d jobs sum to %d", got.Jobs, total)
	}
}

func TestInputsAreReducedWithoutAnyStep(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	g := must(graph.New("dark").Input("frame", "ushort[n]").Output("dark = mean(frame)").Build())
	frames := jobs.Input("frame", graph.ArrayOf([]uint16{1, 65535}), graph.ArrayOf([]uint16{2, 65535}))
	got := f.reductions(f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{frames}}))[0]
	if dark := must(graph.Elements[float64](got.Array)); !slices.Equal(dark, []float64{1.5, 65535}) {
		t.Errorf("the mean is %v", dark)
	}
}

func TestARunThatCannotBeReducedIsRefused(t *testing.T) {
	f := newFleet(t)
	ragged := drawsOf(2, 2)
	ragged.Each = []jobs.Arg{jobs.Range("n", graph.Int(1), graph.Int(2))}
	for want, spec := range map[string]jobs.Spec{
		"must sweep seed":       {Graph: draws},
		"seed as a grid":        {Graph: draws, Each: drawsOf(2, 2).Grid},
		"one shape in all jobs": ragged,
		"more than 1073741824":  drawsOf(2, 1<<31),
	} {
		_, err := f.Submit(f.Context(), spec)
		if _, invalid := errors.AsType[*jobs.InvalidError](err); !invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, without %q", err, want)
		}
	}
}
