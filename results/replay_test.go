package results

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

const copyingJob = `{inputs: {x: "int[n]"}, params: {a: 1}, outputs: [x]}`

func TestARunInPlaceOutlivesTheReplayThatCompletesItsStack(t *testing.T) {
	client, dir, ctx := newFleet(t), t.TempDir(), t.Context()
	put(filepath.Join(dir, "job.yaml"), copyingJob)
	const length = 300_000 // so that each row is a worker's file
	must.Do(os.Mkdir(filepath.Join(dir, "b"), 0o700))
	for _, name := range []string{"a.npy", "b/b.npy"} {
		put(filepath.Join(dir, name), npy(append(make([]int32, length-1), int32(name[0]))))
	}
	folder := Folder{Dir: filepath.Join(dir, "out")}
	spec := jobs.Spec{Graph: specIn(dir, "x=a.npy").Graph, Options: jobs.Options{Placement: jobs.InPlace, Folder: folder.Dir}}
	like := must.Get(specIn(dir, "x=a.npy").Sample()).Inputs["x"]
	spec.Each = []jobs.Arg{jobs.Files("x", jobs.File{Path: filepath.Join(dir, "a.npy"), Offset: 4096, Like: like}, jobs.File{Path: filepath.Join(dir, "b/b.npy"), Offset: 4096, Like: like})}
	must.Do(os.Rename(filepath.Join(dir, "b"), filepath.Join(dir, "away")))
	original := must.Get(client.Submit(ctx, spec))
	if r := must.Get(folder.Save(ctx, original, Wait{})); r.Failed != 1 {
		t.Fatalf("got %+v", r)
	}
	partial := contents(folder.Dir)
	must.Do(os.Rename(filepath.Join(dir, "away"), filepath.Join(dir, "b")))
	replay := must.Get(folder.Replay(ctx, original, jobs.ReplayOptions{Failed: true}, Wait{}))
	whole := contents(folder.Dir)
	if len(whole) != 1 || !strings.HasSuffix(whole["x.npy"], "b\x00\x00\x00") {
		t.Fatalf("the replay gave %+v", replay)
	}

	elsewhere := Folder{Dir: filepath.Join(dir, "elsewhere")}
	must.Get(elsewhere.Save(ctx, original, Wait{}))
	wantFiles(t, elsewhere.Dir, partial)
	if r := must.Get(folder.Save(ctx, original, Wait{})); r.Run.ID() != replay.Run.ID() {
		t.Errorf("its own folder got the run %s", r.Run.ID())
	}
	wantFiles(t, folder.Dir, whole)
	for d, err := range jobs.Compare(ctx, original, replay.Run) {
		if err != nil || d.Job != 1 {
			t.Errorf("got %+v, %v", d, err)
		}
	}
}
