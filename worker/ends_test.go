package worker

import (
	"os"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func TestFilesInPlaceServeSeveralJobsAndReadsPastTheirEnds(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 3, jobs.InPlace)
	const code = `kernel void pick(global uchar *y, global const uchar *x, int n, int at) {
		volatile uchar seen = x[-60000] + x[n + 60000];
		y[0] = x[at];
	}`
	spec.Graph = must.Get(graph.New("pick").Code(code).Param("at", "").Input("x", "uchar[n]").Buffer("y", "uchar[1]").
		Steps(graph.Kernel("pick(y, x, n, at)", "1")).Output("y").Build())
	const places = 5
	spec.Grid = []jobs.Arg{jobs.Range("at", graph.Int(frameSize-places), graph.Int(frameSize-1))}
	var aligned []jobs.File // as those with a head are not
	for job := range int64(3) {
		must.Succeed(t, os.WriteFile(framePath(dir, job), frame(job, 0), 0o600))
		aligned = append(aligned, jobs.File{Path: framePath(dir, job), Like: graph.Array{Type: graph.UChar, Shape: []int{frameSize}}})
	}
	spec.Each = []jobs.Arg{jobs.Files("x", aligned...)}
	f.worker(Config{Share: []string{dir}})
	for result, err := range f.submit(spec).Results(t.Context()) {
		if must.Succeed(t, err); result.Failure != nil {
			t.Fatalf("job %d: %v", result.Job, result.Failure)
		}
		want := frame(result.Job/places, 0)[frameSize-places+result.Job%places]
		if got := result.Output("y").Data[0]; got != want {
			t.Errorf("job %d has %d, want %d", result.Job, got, want)
		}
	}
}
