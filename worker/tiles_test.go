package worker

import (
	"errors"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func TestGoProgramsGetWholeArraysOfTiles(t *testing.T) {
	f := newFleet(t)
	f.worker(Config{})
	shift := must.Get(graph.New("shift").Input("x", "int[n]").Buffer("y", "int[n]").Tiles("n", "1").Steps(graph.Copy("y[1:n] = x[0:n-1]")).Output("y").Build())
	spec := jobs.Spec{Graph: shift, Options: jobs.Options{Tile: map[string]int{"n": 2}}}
	long, short := graph.ArrayOf([]int32{1, 2, 3, 4, 5}), graph.ArrayOf([]int32{6, 7, 8})
	want := [][]int32{{0, 1, 2, 3, 4}, {0, 6, 7}}
	y := func(r jobs.Result) []int32 { return must.Get(graph.Elements[int32](r.Output("y"))) }

	if got := y(must.Get(f.Program(spec).Future(t.Context(), jobs.Input("x", long)).Wait(t.Context()))); !slices.Equal(got, want[0]) {
		t.Errorf("the future gave %v", got)
	}
	if _, err := f.Open(t.Context(), spec); !errors.As(err, new(*jobs.InvalidError)) {
		t.Errorf("opening a run with tiles gave %v", err)
	}

	spec.Each = []jobs.Arg{jobs.Input("x", short, long)}
	run := must.Get(f.Submit(t.Context(), spec))
	got := make([][]int32, 2)
	for result, err := range run.Results(t.Context()) {
		got[1-must.Get(result, err).Job] = y(result)
	}
	if tiles, _ := run.Jobs(); tiles != 2+3 || !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("%d tiles gave %v", tiles, got)
	}
}

func TestAChunkCacheLastsWhileItsRunUsesIt(t *testing.T) {
	var caches chunkCaches
	first := caches.acquire("run", 100, 1000)
	caches.trim(0)
	second := caches.acquire("run", 100, 1000)
	if first != second {
		t.Error("a cache was dropped while a batch had it")
	}
	caches.release(first)
	caches.release(second)
	if caches.trim(0); len(caches.byRun) > 0 {
		t.Error("a cache outlived its run")
	}
}
