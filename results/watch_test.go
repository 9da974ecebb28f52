package results

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

func watcherIn(dir, each string) *sweep.Watcher {
	return sweep.NewWatcher(dir, must.Get(graph.Compile(must.Get(jobfile.LoadIn(dir, "job.yaml")))), []sweep.Assignment{{Mode: sweep.Each, Text: each}})
}

const watchedJob = `{inputs: {x: "int[2]"}, outputs: [x.bin, "t.csv = x", "total = sum(x)"]}`

func TestAWatchRunsEachNewFileOnce(t *testing.T) {
	const frames = 4
	client, dir := newFleet(t), t.TempDir()
	out := filepath.Join(dir, "out")
	put(filepath.Join(dir, "job.yaml"), watchedJob)
	add := func(n int64) { put(filepath.Join(dir, fmt.Sprintf("f%d.npy", n)), npy([]int32{int32(n), 10})) }
	add(1)
	stop := make(chan struct{})
	var runs []string
	last := must.Get(Folder{Dir: out}.Watch(t.Context(), client, Watch{Jobs: watcherIn(dir, "x=f*.npy"), Stop: stop, Updated: func(r Report) error {
		n := r.Jobs
		runs = append(runs, r.Run.Fingerprint())
		if total := contents(out)["total.npy"]; r.Kept != n-1 || total != npy([]int64{n * (n + 1) / 2, 10 * n}) {
			return fmt.Errorf("%d of %d jobs were kept, and their sum is %q", r.Kept, n, total)
		}
		if n == frames {
			close(stop)
		} else {
			add(n + 1)
		}
		return nil
	}}, Wait{}))
	if stored := must.Get(client.Runs(t.Context(), jobs.RunFilter{})); last.Done != frames || len(stored) != 1 {
		t.Errorf("%d jobs are done, and %d runs are stored", last.Done, len(stored))
	}

	// Each earlier run still speaks for its job's file, and for nothing else.
	must.Do(pruneLedger(out, runs[:frames-1]))
	if ledger := string(must.Get(os.ReadFile(filepath.Join(out, ledgerFile)))); strings.Count(ledger, "\n") != frames+1 {
		t.Errorf("the ledger is\n%s", ledger)
	}
	put(filepath.Join(dir, "f2.npy"), npy([]int32{7, 7}))
	if r := must.Get(Folder{Dir: out, Update: true}.Run(t.Context(), client, specIn(dir, "--each x=f*.npy"), Wait{})); r.Done != frames {
		t.Errorf("%d jobs are done", r.Done)
	}
}

func TestAnIdleWatchEndsAsItsLastUpdateWould(t *testing.T) {
	client, dir := newFleet(t), t.TempDir()
	put(filepath.Join(dir, "job.yaml"), watchedJob)
	watch := func() (Report, error) {
		return Folder{Dir: filepath.Join(dir, "out")}.Watch(t.Context(), client, Watch{Jobs: watcherIn(dir, "x=f*.npy"), ExitWhenIdle: time.Millisecond}, Wait{})
	}
	wantInvalid := func(text string, done int64) {
		r, err := watch()
		if _, invalid := errors.AsType[*jobs.InvalidError](err); !invalid || !strings.Contains(err.Error(), text) || r.Done != done {
			t.Errorf("got %v with %d jobs done; want %q with %d", err, r.Done, text, done)
		}
	}
	wantInvalid("matches no files", 0)
	put(filepath.Join(dir, "f1.npy"), npy([]int32{1, 2}))
	put(filepath.Join(dir, "f2.npy"), npy([]int32{1, 2})[:30])
	wantInvalid("f2.npy", 1)
	put(filepath.Join(dir, "f2.npy"), npy([]int32{1, 2}))
	if r, err := watch(); err != nil || r.Done != 2 || r.Kept != 1 {
		t.Errorf("got %v, with %d jobs done and %d kept", err, r.Done, r.Kept)
	}
}

func TestAWatchFollowsAnotherFolder(t *testing.T) {
	client := newFleet(t)
	for _, outputs := range []string{"y", "y.tif"} {
		p := newPipeline(t, client, "", outputs)
		p.first("--each n=1..1")
		stop := make(chan struct{})
		must.Get(Folder{Dir: filepath.Join(p.dir, "out")}.Watch(t.Context(), client, Watch{Jobs: watcherIn(p.dir, "x=first/out:y"), Stop: stop, Updated: func(r Report) error {
			if r.Kept != r.Jobs-1 {
				return fmt.Errorf("%d of %d jobs were kept", r.Kept, r.Jobs)
			}
			if r.Jobs == 3 {
				close(stop)
			} else {
				p.first(fmt.Sprintf("--each n=1..%d", r.Jobs+1))
			}
			return nil
		}}, Wait{}))
		if got := column(contents(filepath.Join(p.dir, "out"))["t.csv"], "x_0", 1); got != "10; 20; 30" {
			t.Errorf("of %s, got %s", outputs, got)
		}
	}
}
