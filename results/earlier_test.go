package results

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// A lab is a folder with a job file, whose commands all write to out.
type lab struct {
	*testing.T
	client   *jobs.Client
	dir, out string
}

func newLab(t *testing.T, job string) lab {
	dir := t.TempDir()
	put(filepath.Join(dir, "job.yaml"), job)
	return lab{t, newFleet(t), dir, filepath.Join(dir, "out")}
}

func (l lab) update(line string) (Report, error) {
	return Folder{Dir: l.out, Update: true}.Run(l.Context(), l.client, specIn(l.dir, line), Wait{})
}

func TestAStackThatWasLeftOverIsNoResultOfLaterJobs(t *testing.T) {
	l := newLab(t, `{params: {a: 1, n: 1}, buffers: {y: "int[n]"}, steps: [fill: y = a], outputs: [y]}`)
	must.Get(l.update("n=2 --grid a=1,2"))
	must.Get(l.update("--grid n=2,3 --grid a=50,60"))
	must.Get(l.update("n=2 --grid a=50,60"))
	if got := contents(l.out)["y.npy"]; got != npy([]int32{50, 50, 60, 60}, 2, 2) {
		t.Errorf("got %q", got)
	}
}

func TestFetchingAnUpdateAgainLosesNoneOfWhatItKept(t *testing.T) {
	l := newLab(t, `{params: {a: 1}, buffers: {y: "int[1]"}, steps: [fill: y = a], outputs: [y, total = sum(y)]}`)
	must.Get(l.update("--grid a=1..3"))
	run := must.Get(l.update("--grid a=1..4")).Run
	for _, name := range []string{"y.npy", newLayout(must.Get(run.Space(t.Context()))).hiddenFile("manifest")} {
		must.Do(os.Remove(filepath.Join(l.out, name)))
		before := contents(l.out)
		must.Get(Folder{Dir: l.out}.Save(t.Context(), run, Wait{}))
		wantFiles(t, l.out, before)
	}
}

func TestAReductionThatCannotBeMadeLeavesTheEarlierOne(t *testing.T) {
	l := newLab(t, `{inputs: {x: "long[n]"}, outputs: [total = sum(x)]}`)
	put(filepath.Join(l.dir, "x1.npy"), npy([]int64{math.MaxInt64}))
	must.Get(l.update("--each x=x*.npy"))
	before := contents(l.out)

	put(filepath.Join(l.dir, "x2.npy"), npy([]int64{1, 2}))
	_, err := l.update("--each x=x*.npy")
	if _, invalid := errors.AsType[*jobs.InvalidError](err); !invalid {
		t.Errorf("with another shape: %v", err)
	}
	put(filepath.Join(l.dir, "x2.npy"), npy([]int64{1}))
	if must.Get(l.update("--each x=x*.npy")).Unreduced == nil {
		t.Error("the sum fits")
	}
	wantFiles(t, l.out, before)

	put(filepath.Join(l.dir, "x3.npy"), npy([]int64{-2}))
	if r := must.Get(l.update("--each x=x*.npy")); r.Kept != 2 || contents(l.out)["total.npy"] != npy([]int64{math.MaxInt64 - 1}) {
		t.Errorf("%d are kept, and the files are %q", r.Kept, contents(l.out))
	}
}

func TestOverwriteLeavesFilesOfOtherNames(t *testing.T) {
	to := newTarget(t)
	must.Get(to.write(spaceOf(jobs.Spec{Set: []jobs.Arg{arraysOf(1)}, Each: []jobs.Arg{tens("a", 10)}}, "y.bin")))
	to.runs, to.Overwrite = []string{"two"}, true
	must.Get(to.write(spaceOf(jobs.Spec{Set: []jobs.Arg{arraysOf(1)}, Each: []jobs.Arg{tens("a", 11)}}, "y.bin")))
	if got := contents(to.Dir); got["y/9.bin"] == "" || got["y/09.bin"] == "" {
		t.Errorf("got %q", got)
	}
}

func TestAnEditIsKeptThoughItLeavesTheTime(t *testing.T) {
	space, to := spaceOf(rowsOf(arraysOf(2)), "y"), newTarget(t)
	must.Get(to.write(space))
	path := filepath.Join(to.Dir, "y.npy")
	written := must.Get(os.Stat(path)).ModTime()
	put(path, "my notes")
	must.Do(os.Chtimes(path, time.Time{}, written))
	if _, err := to.write(space); err == nil || contents(to.Dir)["y.npy"] != "my notes" {
		t.Errorf("got %v, and %q", err, contents(to.Dir))
	}
}

func TestOurOwnNamesGiveWayToTheUsers(t *testing.T) {
	l := newLab(t, `{params: {a: 1, job: 0}, buffers: {y: "uint[1]"}, steps: [fill: y = a, fill: "y = 6 / y[0]"], outputs: [a = y, outdated.bin = y, jobs.csv = y]}`)
	must.Get(l.update("--each a=1,2 --each job=5,6"))
	put(filepath.Join(l.dir, "job.yaml"), strings.Replace(contents(l.dir)["job.yaml"], "y = a", "y = a - 1", 1))
	must.Get(l.update("--each a=1,2 --each job=5,6"))
	got := contents(l.out)
	for name, want := range map[string]string{
		"a_.npy":                   npy([]int64{1, 2}),
		"jobs_.csv":                "job_,label,a,job\n0,0,1,5\n1,1,2,6\n",
		"outdated_/jobs.csv":       "job_,a,job,y\n0,1,5,6\n1,2,6,3\n",
		"outdated_/outdated/0.bin": "\x06\x00\x00\x00",
	} {
		if got[name] != want {
			t.Errorf("%s has %q, want %q", name, got[name], want)
		}
	}
}

func TestReplacingTheIndexOfAnotherJobFileIsNoted(t *testing.T) {
	l := newLab(t, "")
	for _, step := range []struct {
		output, values string
		noted          bool
	}{
		{"p", "1,2", false},
		{"p", "1,2,3", false},
		{"q", "1,2,3", false}, // the file serves both
		{"p", "1,2", true},
		{"q", "1,2,3", true},
		{"q", "4", false},
	} {
		put(filepath.Join(l.dir, "job.yaml"), `{params: {a: 1}, buffers: {y: "int[1]"}, steps: [fill: y = a], outputs: [`+step.output+`.bin = y]}`)
		var notes string
		must.Get(Folder{Dir: l.out, Update: true}.Run(t.Context(), l.client, specIn(l.dir, "--each a="+step.values), Wait{Note: func(note string) { notes += note + "\n" }}))
		if strings.Contains(notes, "jobs.csv no longer describes") != step.noted {
			t.Errorf("%s of %s: got the notes %q", step.output, step.values, notes)
		}
	}
}

func TestAReplayOutlivesItsOriginal(t *testing.T) {
	l := newLab(t, `{params: {a: 1}, buffers: {y: "int[1]"}, steps: [fill: y = a], outputs: [y]}`)
	spec := specIn(l.dir, "--each a=1,2")
	spec.ID, spec.Queue = "first", "nobody"
	original := must.Get(l.client.Submit(t.Context(), spec))
	if r := must.Get(Folder{Dir: l.out}.SaveNow(t.Context(), original, Wait{})); r.Unfinished != 2 {
		t.Errorf("got %+v", r)
	}
	must.Do(original.Cancel(t.Context()))
	replay := must.Get(Folder{Dir: l.out}.Replay(t.Context(), original, jobs.ReplayOptions{Failed: true, Queue: jobs.DefaultQueue}, Wait{})).Run
	must.Do(original.Delete(t.Context()))
	for range 2 {
		if runs := must.Get(lineage(t.Context(), replay)); len(runs) != 1 {
			t.Errorf("its lineage is %q", runs)
		}
		must.Get(l.client.Submit(t.Context(), spec)) // the id is used again
	}
}
