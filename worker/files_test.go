package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/jobs"
)

const incrementCode = "kernel void increment(global uchar *y, global const uchar *x) { y[get_global_id(0)] = x[get_global_id(0)] + 1; }"

var increment = must.Get(graph.New("increment").Code(incrementCode).
	Input("x", "uchar[n]").Buffer("y", "uchar[n]").Steps(graph.Kernel("increment(y, x)", "n")).Output("y").Build())

// frameSize is large enough for a file of its own, and no multiple of a page.
const frameSize = 1<<20 + 1234

func frame(job int64, plus byte) []byte {
	data := make([]byte, frameSize)
	for i := range data {
		data[i] = byte(int64(i/3)+7*job) + plus
	}
	return data
}

// frames writes n frames into a new folder, and returns a run of them.
func frames(t *testing.T, n int64, placement jobs.Placement) (spec jobs.Spec, dir string) {
	dir = must.Get(filepath.EvalSymlinks(t.TempDir()))
	var each []jobs.File
	for job := range n {
		path := framePath(dir, job)
		must.Succeed(t, os.WriteFile(path, append([]byte("head"), frame(job, 0)...), 0o600))
		each = append(each, jobs.File{Path: path, Offset: 4, Like: graph.Array{Type: graph.UChar, Shape: []int{frameSize}}})
	}
	spec = jobs.Spec{Graph: increment, Each: []jobs.Arg{jobs.Files("x", each...)}, Options: jobs.Options{Placement: placement}}
	if placement != jobs.Copy {
		spec.Folder = filepath.Join(dir, "out")
	}
	return spec, dir
}

func framePath(dir string, job int64) string { return filepath.Join(dir, fmt.Sprint("frame", job)) }

// member connects to the same broker with a spool, which may be none, and a home.
func (f fleet) member(spool, home string) fleet {
	c := must.Get(jobs.Connect(f.Context(), jobs.Config{Server: f.Conn().NATS.ConnectedUrl(), Home: home, Spool: spool}))
	f.Cleanup(func() { must.Succeed(f.T, c.Close()) })
	return fleet{f.T, c}
}

// incremented checks every result of a run of frames, and returns the failures.
func (f fleet) incremented(r *jobs.Run) (failures map[int64]*jobs.Failure) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), 2*time.Minute)
	defer cancel()
	failures, settled := map[int64]*jobs.Failure{}, int64(0)
	for result, err := range r.Results(ctx) {
		must.Succeed(f.T, err)
		settled++
		if result.Failure != nil {
			failures[result.Job] = result.Failure
		} else if !bytes.Equal(result.Output("y").Data, frame(result.Job, 1)) {
			f.Fatalf("job %d is wrong", result.Job)
		}
	}
	if n, _ := r.Jobs(); settled != n {
		f.Fatalf("%d results for %d jobs", settled, n)
	}
	return failures
}

func (f fleet) allIncremented(r *jobs.Run) {
	f.Helper()
	if failures := f.incremented(r); len(failures) > 0 {
		f.Fatalf("jobs failed: %v", failures)
	}
}

func (f fleet) brokerBytes(stream string) uint64 {
	return must.Get(f.Conn().JS.Stream(f.Context(), stream)).CachedInfo().State.Bytes
}

// filesIn returns the files beneath a folder whose names start so.
func filesIn(dir, prefix string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && strings.HasPrefix(e.Name(), prefix) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestLargeBodiesGoThroughTheSpool(t *testing.T) {
	spool := t.TempDir()
	f := newFleet(t).member(spool, home)
	f.worker(Config{})
	spec, dir := frames(t, 6, jobs.Copy)
	r := f.submit(spec)
	must.Succeed(t, os.RemoveAll(dir))
	f.allIncremented(r)
	if n := f.brokerBytes("CLFLEET_DATA"); n > frameSize/8 {
		t.Errorf("the broker holds %d bytes", n)
	}

	// The worker reads for a client that has no spool, and its replay goes through the broker.
	far := must.Get(f.member("", t.TempDir()).Client.Run(t.Context(), r.ID()))
	f.allIncremented(far)
	replay := must.Get(far.Replay(t.Context(), jobs.ReplayOptions{}))
	must.Succeed(t, far.Delete(t.Context()))
	f.allIncremented(replay)
	must.Succeed(t, must.Get(runstore.Open(t.Context(), f.Conn())).Collect(t.Context()))
	if left := filesIn(spool, ""); left != nil {
		t.Errorf("a deleted run has left %v", left)
	}
}

func TestAWorkerWithAnotherSpoolKeepsNoResultToItself(t *testing.T) {
	f, own := newFleet(t).member(t.TempDir(), home), t.TempDir()
	w := f.member(own, home).worker(Config{})
	spec, _ := frames(t, 3, jobs.Copy)
	r := f.submit(spec)
	f.allIncremented(r)
	must.Succeed(t, w.Drain(t.Context()))
	f.allIncremented(r)
	if left := filesIn(own, ""); left != nil {
		t.Errorf("the worker wrote %v", left)
	}
}

func damage(t *testing.T, path string) {
	file := must.Get(os.OpenFile(path, os.O_WRONLY, 0))
	must.Get(file.WriteAt([]byte("torn"), 8192))
	must.Succeed(t, file.Close())
}

// damageKeepingTime is as cp -p.
func damageKeepingTime(t *testing.T, path string) {
	before := must.Get(os.Stat(path))
	for disk.VersionOf(must.Get(os.Stat(path))) == disk.VersionOf(before) { // the clock for files moves in steps
		damage(t, path)
		must.Succeed(t, os.Chtimes(path, time.Time{}, before.ModTime()))
	}
}

func TestADamagedSpoolGivesNoWrongResult(t *testing.T) {
	spool := t.TempDir()
	f := newFleet(t).member(spool, home)
	spec, _ := frames(t, 4, jobs.Copy)
	r := f.submit(spec)
	damage(t, filesIn(spool, "in-")[0])
	f.worker(Config{})
	failures := f.incremented(r)
	for _, failure := range failures {
		if !strings.Contains(failure.Message, "checksum") {
			t.Errorf("a job failed with %v", failure)
		}
	}
	if len(failures) != 1 {
		t.Errorf("the failures are %v, want one", failures)
	}

	result := filesIn(spool, "out-")[0]
	damage(t, result)
	var last error
	for _, err := range r.Results(t.Context()) {
		last = err
	}
	if !errors.Is(last, jobs.ErrChanged) || !strings.Contains(last.Error(), result) {
		t.Errorf("reading a torn result gave %v", last)
	}
}

func TestARunInPlaceStoresNoCopy(t *testing.T) {
	spool := t.TempDir()
	f := newFleet(t).member(spool, home)
	spec, dir := frames(t, 5, jobs.InPlace)
	f.worker(Config{Share: []string{dir}})
	r := f.submit(spec)
	f.allIncremented(r)
	if n, spooled := f.brokerBytes("CLFLEET_DATA"), append(filesIn(spool, "in-"), filesIn(spool, "out-")...); n > frameSize/8 || spooled != nil {
		t.Errorf("the broker holds %d bytes, and the spool %v", n, spooled)
	}
	if hidden := filesIn(spec.Folder, "out-"); len(hidden) != 5 {
		t.Errorf("the output folder has %v", hidden)
	}
	f.allIncremented(must.Get(r.Replay(t.Context(), jobs.ReplayOptions{})))

	damage(t, framePath(dir, 3))
	damage(t, framePath(dir, 4))
	if _, err := r.Replay(t.Context(), jobs.ReplayOptions{}); !errors.Is(err, jobs.ErrChanged) || !strings.Contains(err.Error(), framePath(dir, 3)) {
		t.Errorf("a replay of changed files gave %v", err)
	}
	must.Succeed(t, r.Delete(t.Context()))
	if left := filesIn(spec.Folder, ""); left != nil {
		t.Errorf("a deleted run has left %v", left)
	}
}

func TestOnlyTheJobsOfAChangedFileFail(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 12, jobs.InPlace)
	r := f.submit(spec)
	damage(t, framePath(dir, 5))
	must.Succeed(t, os.Remove(framePath(dir, 9)))
	damageKeepingTime(t, framePath(dir, 2))
	f.worker(Config{Share: []string{dir}})
	failures := f.incremented(r)
	for _, job := range []int64{2, 5, 9} {
		if got := failures[job]; got == nil || got.Code != executor.InputChanged || !strings.Contains(got.Message, framePath(dir, job)) {
			t.Errorf("job %d has the failure %v", job, got)
		}
	}
	if len(failures) != 3 {
		t.Errorf("the failures are %v", failures)
	}
}

func TestARepeatedSubmitOfOtherBytesIsAnotherRun(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 2, jobs.InPlace)
	spec.ID = "twice"
	f.submit(spec)
	f.submit(spec)
	damageKeepingTime(t, framePath(dir, 1))
	file := jobs.File{Path: framePath(dir, 0), Offset: 4, Like: graph.Array{Type: graph.UChar, Shape: []int{frameSize}}}
	changed := file
	changed.Path = framePath(dir, 1)
	spec.Each = []jobs.Arg{jobs.Files("x", file, changed)}
	if _, err := f.Submit(t.Context(), spec); !errors.Is(err, jobs.ErrConflict) {
		t.Errorf("the same id with other bytes gave %v", err)
	}
}

func TestACopyOfAFileThatWasReplacedIsRefused(t *testing.T) {
	spec, dir := frames(t, 2, jobs.Copy)
	damageKeepingTime(t, framePath(dir, 1))
	if _, err := newFleet(t).Submit(t.Context(), spec); err == nil || !strings.Contains(err.Error(), "changed while it was being submitted") {
		t.Errorf("the submit gave %v", err)
	}
}

func TestAChangedFileThatAllJobsShareEndsTheRunAtOnce(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 1, jobs.InPlace)
	spec.Graph, spec.Folder = must.Get(graph.New("shared").Code(incrementCode).Param("a", "").
		Input("x", "uchar[n]").Buffer("y", "uchar[1]").Steps(graph.Kernel("increment(y, x)", "1")).Output("y").Build()), ""
	spec.Set, spec.Each = spec.Each, []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(1e8))}
	r := f.submit(spec)
	damage(t, framePath(dir, 0))
	f.worker(Config{Share: []string{dir}})
	for o, err := range r.Outcomes(t.Context()) {
		if must.Succeed(t, err); o.Failure == nil || o.Failure.Code != executor.InputChanged {
			t.Fatalf("jobs from %d on have the failure %v", o.First, o.Failure)
		}
	}
}

func TestARunWaitsForAFileThatNobodyCanReach(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 4, jobs.InPlace)
	f.worker(Config{})
	r := f.submit(spec)
	must.Eventually(f, "the status names the file", func() bool {
		return strings.Contains(must.Get(r.Status(t.Context())).Waiting, "nobody can reach: "+framePath(dir, 0))
	})
	// The device is free for other runs meanwhile, and writes nothing for this one.
	f.succeeds(f.submit(squares(3, behave, 0, 0)))
	before := f.brokerBytes("CLFLEET_JOBS")
	time.Sleep(2 * lookEvery)
	if after := f.brokerBytes("CLFLEET_JOBS"); after != before {
		t.Errorf("the tickets grew from %d to %d bytes", before, after)
	}
	// A program that waits reads its own files for the worker, which sends chunks back.
	f.allIncremented(r)
}

func TestAShareThatVanishesFailsNoJob(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 3, jobs.InPlace)
	r := f.submit(spec)
	away := filepath.Join(t.TempDir(), "away")
	must.Succeed(t, errors.Join(os.Rename(dir, away), os.Mkdir(dir, 0o700))) // as an unmounted disk leaves it
	f.worker(Config{Share: []string{dir}})
	must.Eventually(f, "the run waits", func() bool { return strings.Contains(must.Get(r.Status(t.Context())).Waiting, "nobody can reach") })
	must.Succeed(t, errors.Join(os.Remove(dir), os.Rename(away, dir)))
	must.Eventually(f, "the run has succeeded", func() bool { return must.Get(r.Status(t.Context())).State == jobs.Succeeded })
	f.allIncremented(r)
}

func TestAnotherUsersRunReachesNoFileOfOurs(t *testing.T) {
	f := newFleet(t)
	spec, dir := frames(t, 2, jobs.InPlace)
	spec.Queue = "elsewhere"
	theirs := f.member("", t.TempDir()).submit(spec)
	r := must.Get(f.Client.Run(t.Context(), theirs.ID()))
	for _, run := range []*jobs.Run{r, must.Get(r.Replay(t.Context(), jobs.ReplayOptions{}))} {
		stop := must.Get(Assist(t.Context(), run, Config{Device: []string{"cpu"}}))
		must.Eventually(f, "the run waits", func() bool { return strings.Contains(must.Get(run.Status(t.Context())).Waiting, "nobody can reach") })
		stop()
	}
	must.Succeed(t, r.Delete(t.Context()))
	if _, err := os.Stat(filepath.Join(dir, "out", ".clfleet", "results-"+theirs.Fingerprint())); err != nil || r.Options().Folder != "" {
		t.Errorf("their folder was ours to use: %v", err)
	}
}

func TestOnlyTheAttemptThatWinsLeavesFiles(t *testing.T) {
	for _, placement := range []jobs.Placement{jobs.Copy, jobs.InPlace} {
		spool := t.TempDir()
		f := newFleet(t).member(spool, home)
		spec, dir := frames(t, 1, placement)
		r := f.submit(spec)
		results := func() []string { return append(filesIn(spool, "out-"), filesIn(dir, "out-")...) }

		// This attempt is slow, and wrong. It gives its ticket to a worker, and goes on.
		in := f.intake(dir)
		claim, _, err := in.Next(t.Context(), t.Context())
		must.Succeed(t, err)
		claim.Release(t.Context())
		f.worker(Config{Share: []string{dir}})
		f.allIncremented(r)
		wrong := graph.ArrayOf(frame(0, 2))
		must.Succeed(t, claim.Complete(t.Context(), &executor.Result{Parts: []executor.Part{{Count: 1, Outputs: []graph.Array{wrong}}}}))
		in.Close()
		if len(results()) != 1 {
			t.Fatalf("after a race there are %v", results())
		}

		// This one died before it could store its outcome.
		must.Succeed(t, os.WriteFile(filepath.Join(filepath.Dir(results()[0]), "out-DEAD.0"), wrong.Data, 0o600))
		must.Succeed(t, r.Fetched(t.Context()))
		if len(results()) != 1 {
			t.Errorf("after the fetch there are %v", results())
		}
		f.allIncremented(r)
	}
}

func TestRunsStoreOneCopyOfASharedInput(t *testing.T) {
	for _, spool := range []string{"", t.TempDir()} {
		f := newFleet(t).member(spool, home)
		copies := func() int { return int(f.brokerBytes("CLFLEET_DATA")/frameSize) + len(filesIn(spool, "in-")) }
		spec := jobs.Spec{Graph: increment, Set: []jobs.Arg{jobs.Input("x", graph.ArrayOf(frame(0, 0)))}}
		first, second := f.submit(spec), f.submit(spec)
		replay := must.Get(second.Replay(t.Context(), jobs.ReplayOptions{}))
		must.Succeed(t, errors.Join(first.Delete(t.Context()), second.Delete(t.Context())))
		third := f.submit(spec)
		if copies() != 1 {
			t.Errorf("the store has %d copies", copies())
		}
		f.worker(Config{})
		for _, r := range []*jobs.Run{replay, third} {
			f.allIncremented(r)
			must.Succeed(t, r.Delete(t.Context()))
		}
		if copies() != 0 {
			t.Errorf("%d copies outlast their runs", copies())
		}
	}
}

func TestALargeRunWorksInPlaceOnlyIfEveryWorkerCanReachIt(t *testing.T) {
	// No copy of the large run would fit.
	f := newFleet(t, func(o *server.Options) { o.JetStreamMaxStore = 256 << 20 })
	small, dir := frames(t, 2, jobs.InPlaceIfLarge)
	path, large := filepath.Join(dir, "stack"), small
	must.Succeed(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 600*frameSize)))
	large.Each = []jobs.Arg{jobs.Files("x", jobs.File{Path: path, Count: 600, Like: graph.Array{Type: graph.UChar, Shape: []int{frameSize}}})}

	f.worker(Config{Share: []string{dir}})
	f.worker(Config{Queue: []string{"other"}})
	r := f.submit(large)
	must.Succeed(t, r.Delete(t.Context()))
	if !r.InPlace() || f.submit(small).InPlace() {
		t.Error("the large run alone should be in place")
	}
	f.worker(Config{})
	if _, err := f.Submit(t.Context(), large); !errors.Is(err, jobs.ErrFull) {
		t.Errorf("with a worker that cannot reach its files, the run gave %v", err)
	}
}

func TestAPictureIsStoredAsItsFile(t *testing.T) {
	const height, width = 700, 1001
	g := must.Get(graph.New("draw").Code("kernel void draw(global ushort *y, int a) { y[get_global_id(0)] = get_global_id(0) * a; }").
		Param("a", "0").Buffer("y", "ushort[700, 1001]").Steps(graph.Kernel("draw(y, a)", "700 * 1001")).Output("y.png").Build())
	spool := t.TempDir()
	f := newFleet(t).member(spool, home)
	f.worker(Config{})
	r := f.submit(jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(2))}, Options: jobs.Options{ForFiles: true}})
	f.checkPictures(r, height*width)
	merged := must.Get(r.Replay(t.Context(), jobs.ReplayOptions{Failed: true}))

	for _, path := range filesIn(filepath.Join(spool, r.Fingerprint()), "out-") {
		must.Succeed(t, os.Truncate(path, 100))
	}
	if o := must.Get(r.Outcome(t.Context(), 1)); !errors.Is(o.Outputs[0].Copy(t.Context(), io.Discard), jobs.ErrChanged) {
		t.Error("a torn picture was read")
	}
	f.checkPictures(merged, height*width)
}

func (f fleet) checkPictures(r *jobs.Run, pixels int) {
	for o, err := range r.Outcomes(f.Context()) {
		must.Succeed(f.T, err)
		for nth := range o.Count {
			want := make([]uint16, pixels)
			for i := range want {
				want[i] = uint16(int64(i) * (o.First + nth))
			}
			out := o.Outputs[0].Jobs(nth, 1)
			var raw, file bytes.Buffer
			must.Succeed(f.T, errors.Join(out.Section(0, 999).Copy(f.Context(), &raw), out.Section(999, out.Size()).Copy(f.Context(), &raw)))
			encoded, ok := out.PNG()
			if !ok || !bytes.Equal(raw.Bytes(), graph.ArrayOf(want).Data) {
				f.Fatalf("job %d is wrong, or not stored as a picture", o.First+nth)
			}
			must.Succeed(f.T, encoded.Copy(f.Context(), &file))
			if last := must.Get(png.Decode(&file)).(*image.Gray16).Gray16At(1000, 699).Y; last != want[pixels-1] {
				f.Fatalf("the picture of job %d ends in %d", o.First+nth, last)
			}
		}
	}
}

func TestOnlyAWorkerWhoseSpoolFailsWarnsThatResultsGoThroughTheBroker(t *testing.T) {
	for level, spool := range map[string]string{"INFO": "", "WARN": t.TempDir()} {
		f, log := newFleet(t).member(t.TempDir(), home), &logBook{}
		cfg := jobs.Config{Server: f.Conn().NATS.ConnectedUrl(), Home: home, Spool: spool, Logger: slog.New(slog.NewTextHandler(log, nil))}
		far := must.Get(jobs.Connect(t.Context(), cfg))
		w := fleet{t, far}.worker(Config{})
		spec, _ := frames(t, 1, jobs.Copy)
		f.allIncremented(f.submit(spec))
		must.Succeed(t, w.Drain(t.Context()))
		must.Succeed(t, far.Close())
		if said := log.text.String(); !strings.Contains(said, "level="+level+` msg="the run's results must go through the broker"`) {
			t.Errorf("with the spool %q it said %q, and should at level %s", spool, said, level)
		}
	}
}
