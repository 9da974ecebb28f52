package worker

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// Cutting a file short ends the executor, so this needs a CPU device, as reading in place does.
func TestAFileThatChangesUnderAKernelFailsItsJobAlone(t *testing.T) {
	for name, change := range map[string]func(*testing.T, string){
		"written to": damage,
		"cut short":  func(t *testing.T, path string) { check(t, os.Truncate(path, 100)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			spec, dir := frames(t, 6, jobs.InPlace)
			const victim = 4
			var once sync.Once
			cfg := meddling(func(_ context.Context, _ Executor, req executor.Request) error {
				if last := req.First + int64(len(req.Batches)) - 1; req.Plan.Graph().Name == increment.Name && req.First <= victim && victim <= last {
					once.Do(func() { change(t, framePath(dir, victim)) })
				}
				return nil
			})
			cfg.Share, cfg.Device = []string{dir}, []string{"cpu"}
			f.worker(cfg)
			failures := f.incremented(f.submit(spec))
			if got := failures[victim]; len(failures) != 1 || got == nil || got.Code != executor.InputChanged || !strings.Contains(got.Message, framePath(dir, victim)) {
				t.Errorf("the failures are %v", failures)
			}
		})
	}
}

func TestFilesInPlaceServeSeveralJobsAndReadsPastTheirEnds(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 3, jobs.InPlace)
	const code = `kernel void pick(global uchar *y, global const uchar *x, int n, int at) {
		volatile uchar seen = x[-60000] + x[n + 60000];
		y[0] = x[at];
	}`
	spec.Graph = must(graph.New("pick").Code(code).Param("at", "").Input("x", "uchar[n]").Buffer("y", "uchar[1]").
		Steps(graph.Kernel("pick(y, x, n, at)", "1")).Output("y").Build())
	const places = 5
	spec.Grid = []jobs.Arg{jobs.Range("at", graph.Int(frameSize-places), graph.Int(frameSize-1))}
	var aligned []jobs.File // as those with a head are not
	for job := range int64(3) {
		check(t, os.WriteFile(framePath(dir, job), frame(job, 0), 0o600))
		aligned = append(aligned, jobs.File{Path: framePath(dir, job), Like: graph.Array{Type: graph.UChar, Shape: []int{frameSize}}})
	}
	spec.Each = []jobs.Arg{jobs.Files("x", aligned...)}
	f.worker(Config{Share: []string{dir}})
	for result, err := range f.submit(spec).Results(t.Context()) {
		if check(t, err); result.Failure != nil {
			t.Fatalf("job %d: %v", result.Job, result.Failure)
		}
		want := frame(result.Job/places, 0)[frameSize-places+result.Job%places]
		if got := result.Output("y").Data[0]; got != want {
			t.Errorf("job %d has %d, want %d", result.Job, got, want)
		}
	}
}
