package results

import (
	"archive/zip"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// The archives in testdata are working folders of submit at commit 614ec12, and are never rewritten. It was built with
// these changes, none of which touches a format:
//
//   - LeastSpooled, LeastOwnFile and leastGroup were 256 bytes and leastFed 2,048, so that small arrays are stored as large ones are.
//   - It resolved no links, and PWD was /proc/self/cwd, so that its absolute paths hold wherever a test unpacks them.
//   - A fetch's stamp was in the year 2100, so that an input which is unpacked today has not changed since.

// unpack makes an archive the working folder, with its files' times.
func unpack(t *testing.T, name string) (dir string) {
	archive := must.Get(zip.OpenReader(filepath.Join("testdata", name)))
	defer archive.Close()
	dir = t.TempDir()
	must.Do(os.CopyFS(dir, archive))
	for _, f := range archive.File {
		must.Do(os.Chtimes(filepath.Join(dir, f.Name), f.Modified, f.Modified))
	}
	t.Chdir(dir)
	t.Setenv("PWD", "/proc/self/cwd")
	return dir
}

// openStore returns a fleet with an archive's spool, and with the messages of its store.jsonl.
func openStore(t *testing.T, name string) *jobs.Client {
	dir := unpack(t, name)
	config := jobs.Config{Server: brokertest.Server(t).URL, Home: filepath.Join(dir, "home"), Spool: filepath.Join(dir, "spool")}
	client := must.Get(jobs.Connect(t.Context(), config))
	file := must.Get(os.Open("store.jsonl"))
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var m nats.Msg
		must.Do(lines.Decode(&m))
		must.Get(client.Conn().JS.PublishMsg(t.Context(), &m))
	}
	return client
}

// opensWhole checks a store's runs against the folders in want, which the same submit wrote. It finishes those that wait.
func opensWhole(t *testing.T, client *jobs.Client, want map[string]jobs.State) {
	ctx := t.Context()
	states := map[string]jobs.State{}
	for _, s := range must.Get(client.Runs(ctx, jobs.RunFilter{})) {
		states[s.Run] = s.State
	}
	withWorker(t, client)
	if !maps.Equal(states, want) {
		t.Fatalf("the store has %v, want %v", states, want)
	}
	for id := range want {
		t.Run(id, func(t *testing.T) {
			run, files := must.Get(client.Run(ctx, id)), released(filepath.Join("want", id))
			saved, replayed := t.TempDir(), t.TempDir()
			must.Get(Folder{Dir: saved}.Save(ctx, run, Wait{}))
			wantFiles(t, saved, files)

			replay := must.Get(Folder{Dir: replayed}.Replay(ctx, run, jobs.ReplayOptions{}, Wait{})).Run
			wantResults(t, replayed, files)
			for difference, err := range jobs.Compare(ctx, run, replay) {
				t.Errorf("the replay has %+v, %v", difference, err)
			}
		})
	}
}

// released returns a folder's files with the headers that an unchanged build gives such small arrays. It pads only a large one's to a page.
func released(dir string) map[string]string {
	const page, short = 4096, 128
	files := contents(dir)
	for name, data := range files {
		if strings.HasPrefix(data, "\x93NUMPY") && strings.IndexByte(data, '\n') == page-1 {
			files[name] = data[:8] + "\x76\x00" + data[10:short-1] + data[page-1:]
		}
	}
	return files
}

// wantResults is wantFiles but for the text of failures, which names their workers.
func wantResults(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	want = maps.Clone(want)
	if _, fails := want[failedFile]; fails {
		want[failedFile] = contents(dir)[failedFile]
	}
	wantFiles(t, dir, want)
}

// The runs were made with `submit run --id ID --out want/ID` and these words. The last was stored once more, with --detach.
//
//	failures    table.yaml --each 'x=in/*.npy' --grid seed=11,1
//	stack       reduce.yaml --each x=stack.npy --grid seed=1..2
//	record      record.yaml x=record.npy
//	inplace     table.yaml --each 'x=in/*.npy' --in-place
//	unfinished  reduce.yaml --rows rows.csv --grid seed=1..2
func TestAStoreOfFormat2(t *testing.T) {
	client := openStore(t, "format2.zip")
	// The table of a stack has its jobs' indices too.
	must.Do(os.WriteFile("want/stack/by.csv", []byte("job,x_index,max_s\n0,0,3\n1,1,5\n2,2,7\n"), 0o600))
	opensWhole(t, client, map[string]jobs.State{
		"failures": jobs.Failed, "stack": jobs.Succeeded, "record": jobs.Succeeded, "inplace": jobs.Succeeded, "unfinished": jobs.Queued,
	})
	const dir = "want/failures"
	before := released(dir)
	r := must.Get(Folder{Dir: dir}.Replay(t.Context(), must.Get(client.Run(t.Context(), "failures")), jobs.ReplayOptions{Failed: true}, Wait{}))
	if r.Done != 5 || r.Failed != 1 {
		t.Errorf("the replay of failed jobs has %d done and %d failed, want 5 and 1", r.Done, r.Failed)
	}
	wantResults(t, dir, before)
}

// These runs are fed, or store pictures, and have their file names and carried columns in the root's Meta.
// They were made as those of format 2. The last was stored once more with --device none, and submit was killed as it waited.
//
//	pictures    pictures.yaml --grid 'dark=in/dark*.npy' --each 'x=in/q*.npz:a'
//	rows        pictures.yaml dark=in/dark1.npy --rows rows.csv
//	unfinished  sums.yaml --rows rows.csv
func TestAStoreOfFormat3(t *testing.T) {
	client := openStore(t, "format3.zip")
	opensWhole(t, client, map[string]jobs.State{"pictures": jobs.Succeeded, "rows": jobs.Succeeded, "unfinished": jobs.Queued})
	space := must.Get(must.Get(client.Run(t.Context(), "rows")).Space(t.Context()))
	if got, want := must.Get(space.Job(t.Context(), 1)).String(), "dark=in/dark1.npy, x=in/q2.npz:a"; got != want {
		t.Errorf("job 1 has %s, want %s", got, want)
	}
}

// The folders were made with `submit run job.yaml --update --out DIR` and these words, and reduced with reduce.yaml. They have
// p10 before p2, so natural order gives most jobs other labels. The job of p2 with the seed 11 fails, but not in reduced.
//
//	files    --each 'x=in/*.npy' --grid seed=1,11    first without p2, and then with it
//	early    the same, once, with a stamp in 2021
//	reduced  the same, once
//	stack    gain=2 --each x=stack.npy --grid seed=1..2
//	rows     --rows rows.csv
func TestAFolderOfFormat3IsUpdated(t *testing.T) {
	const files = "--each x=in/*.npy --grid seed=1,11"
	editJob := func() { put("job.yaml", string(must.Get(os.ReadFile("job.yaml")))+"options: -DEDITED\n") }
	reduce := func() { must.Do(os.Rename("reduce.yaml", "job.yaml")) }
	// The memo knows an input by its size and time, so an edit must change one.
	edit := func(name, content string) func() {
		return func() { must.Do(os.WriteFile(name, []byte(content), 0o600)) }
	}
	client := newFleet(t)
	for _, c := range []struct {
		name, dir, line string
		change          func()
		kept            int64
		stays           map[string]string // the earlier files that are not a whole run's, by their names now
	}{
		{name: "nothing changed", dir: "files", line: files, kept: 5},
		{name: "an input changed", dir: "files", line: files, change: edit("in/p10.npy", npy([]int32{7, 7})), kept: 3},
		// Nothing then says which jobs had rows in the table, so one that fails may have.
		{name: "the program changed", dir: "files", line: files, change: editJob, stays: map[string]string{"outdated/t.partial.csv": "t.partial.csv", "outdated/jobs.csv": "jobs.csv"}},
		{name: "inputs were moved there since", dir: "early", line: files},
		{name: "a reduction, which has no memo", dir: "reduced", line: files, change: reduce},
		{name: "the same rows", dir: "rows", line: "--rows rows.csv", kept: 2},
		{name: "a longer range", dir: "stack", line: "gain=2 --each x=stack.npy --grid seed=0..2", kept: 6},
		{
			name: "jobs were dropped", dir: "reduced", line: "--each x=in/p1*.npy --grid seed=1,11", change: reduce,
			stays: map[string]string{"y/p2-4.npy": "y/p2-4.npy", "y/p2-5.npy": "y/p2-5.npy"},
		},
		{
			name: "a job now fails", dir: "stack", line: "gain=2 --each x=stack.npy --grid seed=1..2", change: edit("stack.npy", npy([]int32{0, 1, 2, 3, 12, 5}, 3, 2)),
			stays: map[string]string{"outdated/y.npy": "y.npy", "outdated/t.csv": "t.csv"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := unpack(t, "updated.zip")
			if c.change != nil {
				c.change()
			}
			run := func(out string) Report {
				return must.Get(Folder{Dir: out, Update: true}.Run(t.Context(), client, specIn(dir, c.line), Wait{}))
			}
			run("whole")
			before, want := contents(c.dir), contents("whole")
			for now, earlier := range c.stays {
				want[now] = before[earlier]
			}
			r := run(c.dir)
			if r.Kept != c.kept {
				t.Errorf("%d jobs were kept, want %d", r.Kept, c.kept)
			}
			wantResults(t, c.dir, want)
			if again := run(c.dir); again.Kept != r.Done {
				t.Errorf("the next update kept %d jobs, want %d", again.Kept, r.Done)
			}
		})
	}
}

// Up to format 3, a stored run has no versions of its files, but their names say which results an update replaces.
func TestAnUpdateReplacesWhatARunOfFormat2Saved(t *testing.T) {
	client := withWorker(t, openStore(t, "format2.zip"))
	must.Get(Folder{Dir: "saved"}.Save(t.Context(), must.Get(client.Run(t.Context(), "failures")), Wait{}))
	must.Do(os.Rename("table.yaml", "job.yaml"))
	for _, dir := range []string{"whole", "saved"} {
		must.Get(Folder{Dir: dir, Update: true}.Run(t.Context(), client, specIn(".", "--each x=in/*.npy --grid seed=11,1"), Wait{}))
		wantResults(t, dir, contents("whole"))
	}
}
