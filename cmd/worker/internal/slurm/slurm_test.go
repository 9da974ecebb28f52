package slurm

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// A cluster is a real broker, and the stand-ins for Slurm's commands that testdata has.
type cluster struct {
	*testing.T
	dir    string
	client *jobs.Client
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{T: t, dir: t.TempDir(), client: must.Get(jobs.Connect(t.Context(), jobs.Config(brokertest.Server(t).Config())))}
	t.Cleanup(func() { must.Do(c.client.Close()) })
	must.Do(os.Mkdir(filepath.Join(c.dir, "jobs"), 0o700))
	t.Setenv("FAKE_SLURM", c.dir)
	t.Setenv("PATH", must.Get(filepath.Abs("testdata"))+":"+os.Getenv("PATH"))
	t.Setenv("SQUEUE_PARTITION", "mine") // a habit of the user's, which must hide no request
	return c
}

// start returns a function that ends the allocator as a kill would.
func (c *cluster) start(queue string) (a *Allocator, kill func()) {
	a = must.Get(Start(c.client, Config{
		Workers: 3, Options: []string{"--gpus=1"}, Queues: []string{queue}, Command: []string{"worker"},
		Logs: filepath.Join(c.dir, "logs"), Round: 20 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	}))
	kill = sync.OnceFunc(func() { broker.Unsubscribe(a.subscriptions...); a.stop(); a.loop.Wait() })
	c.Cleanup(kill)
	return a, kill
}

func (c *cluster) submit(queue string, n int64) *jobs.Run {
	g := must.Get(graph.New("from-the-run").Param("a", "1").Code("kernel void f(global long *y, long a) { *y = a; }").
		Buffer("y", "long[1]").Steps(graph.Kernel("f(y, a)", "1")).Output("y").Build())
	spec := jobs.Spec{Graph: g, Each: []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(n))}}
	spec.Queue = queue
	return must.Get(c.client.Submit(c.Context(), spec))
}

func (c *cluster) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.dir, name)) // empty until it is written
	return string(text)
}

// write replaces a file at once, since the commands may be reading it.
func (c *cluster) write(name, text string) {
	draft := filepath.Join(c.dir, "draft")
	must.Do(os.WriteFile(draft, []byte(text+"\n"), 0o600))
	must.Do(os.Rename(draft, filepath.Join(c.dir, name)))
}

func (c *cluster) await(want string, got func() string, matches func(got, want string) bool) {
	c.Helper()
	must.Retry(c, func() error {
		if now := got(); !matches(now, want) {
			return fmt.Errorf("got %q, want %q", now, want)
		}
		return nil
	})
}

func (c *cluster) states() string {
	var all string
	for i := range must.Get(os.ReadDir(filepath.Join(c.dir, "jobs"))) {
		all += c.read(fmt.Sprintf("jobs/%d/state", i+1))
	}
	return strings.Join(strings.Fields(all), " ")
}

func (c *cluster) awaitStates(want string) {
	c.Helper()
	c.await(want, c.states, func(got, want string) bool { return got == want })
}

func (c *cluster) awaitReason(run *jobs.Run, part string) {
	c.Helper()
	c.await(part, func() string { return must.Get(run.Status(c.Context())).Waiting }, strings.Contains)
}

func (c *cluster) calls(command string) int { return strings.Count(c.read("calls"), command) }

// awaitRounds returns when so many more rounds have begun.
func (c *cluster) awaitRounds(n int) {
	c.Helper()
	want := c.calls("squeue") + n
	c.await("more rounds", func() string { return c.read("calls") }, func(string, string) bool { return c.calls("squeue") >= want })
}

func TestRequestsFollowTheWaitingJobs(t *testing.T) {
	c := newCluster(t)
	a, _ := c.start("gpu")
	elsewhere := c.submit("other", 100)
	small := c.submit("gpu", 2)
	c.awaitReason(small, "Slurm has started 0 of at most 3 workers, with 2 pending (1: Resources, 2: Resources)")
	if s := must.Get(elsewhere.Status(t.Context())); s.Slurm != "" || elsewhere.Served(t.Context()) || !small.Served(t.Context()) {
		t.Errorf("Slurm is asked for the wrong queue: %+v", s)
	}
	want := "--parsable\n--job-name=" + a.name + "\n--no-requeue\n--output=" + c.dir + "/logs/%j.log\n--gpus=1\n" + script([]string{"worker"})
	if got := c.read("jobs/1/options") + c.read("jobs/1/script"); got != want {
		t.Errorf("sbatch got\n%s\nwant\n%s", got, want)
	}

	large := c.submit("gpu", 100)
	c.awaitStates("PENDING PENDING PENDING")
	must.Do(large.Delete(t.Context()))
	c.awaitStates("PENDING PENDING CANCELLED")
	c.write("jobs/2/state", "RUNNING")
	must.Do(small.Cancel(t.Context()))
	c.awaitStates("CANCELLED RUNNING CANCELLED")

	c.write("logs/2.log", "idle; draining")
	c.write("jobs/2/state", "COMPLETED")
	c.await("", func() string { return c.read("logs/2.log") }, strings.EqualFold)
}

func TestARestartFindsItsOwnRequests(t *testing.T) {
	c := newCluster(t)
	run := c.submit("gpu", 100)
	_, kill := c.start("gpu")
	c.awaitReason(run, "3 pending")
	kill()
	c.write("jobs/1/state", "RUNNING")

	c.start("other") // with nothing to do, it would cancel any that it took for its own
	a, _ := c.start("gpu")
	c.awaitReason(run, "started 1 of at most 3 workers, with 2 pending")
	c.awaitRounds(3)
	c.awaitStates("RUNNING PENDING PENDING")
	must.Do(a.Stop(t.Context()))
	c.awaitStates("CANCELLED CANCELLED CANCELLED")
}

func TestARefusalIsShownAndWaitedOut(t *testing.T) {
	c := newCluster(t)
	c.write("refusal", "sbatch: error: Batch job submission failed: Invalid account")
	run := c.submit("gpu", 100)
	began := time.Now()
	c.start("gpu")
	c.await("five tries", func() string { return "" }, func(string, string) bool { return c.calls("sbatch") >= 5 })
	if took, least := time.Since(began), (40+80+160+320)*time.Millisecond; took < least {
		t.Errorf("five tries came within %v, and the waits between them are %v", took, least)
	}
	c.awaitReason(run, "as sbatch failed: Batch job submission failed: Invalid account")
	must.Do(os.Remove(filepath.Join(c.dir, "refusal")))
	c.awaitReason(run, "3 pending")
	if s := must.Get(run.Status(t.Context())); strings.Contains(s.Slurm, "failed") {
		t.Errorf("the refusal is still shown: %s", s.Slurm)
	}
}

func TestADeadWorkersErrorIsShownAndOnlyOneFollowsIt(t *testing.T) {
	c := newCluster(t)
	run := c.submit("gpu", 1)
	c.start("gpu")
	c.awaitStates("PENDING")
	c.write("logs/1.log", "time=now level=INFO\nworker: no OpenCL device:\n  install a driver")
	c.write("jobs/1/state", "FAILED")
	c.awaitReason(run, "Slurm job 1 ended (FAILED), and "+c.dir+"/logs/1.log says: worker: no OpenCL device: install a driver")
	c.submit("gpu", 100)
	c.awaitStates("FAILED PENDING")
	c.awaitRounds(5)
	c.awaitStates("FAILED PENDING")

	c.write("jobs/2/state", "FAILED")
	c.awaitReason(run, "backing off for 80ms, as Slurm job 2 ended (FAILED), and left no log")
	c.awaitStates("FAILED FAILED PENDING")
	c.write("jobs/3/state", "COMPLETED")
	c.awaitReason(run, "backing off for 160ms, as Slurm job 3 ended (COMPLETED) before any job did")
}

func TestNothingIsAskedForWhileSlurmsQueueIsUnknown(t *testing.T) {
	c := newCluster(t)
	c.write("outage", "")
	run := c.submit("gpu", 1)
	c.start("gpu")
	c.awaitReason(run, "squeue failed: slurm_load_jobs error: Unable to contact slurm controller")
	c.awaitRounds(3)
	if n := c.calls("sbatch"); n > 0 {
		t.Errorf("sbatch ran %d times", n)
	}
	must.Do(os.Remove(filepath.Join(c.dir, "outage")))
	c.awaitStates("PENDING")
}

func TestStopCancelsARequestThatWasUnderWay(t *testing.T) {
	c := newCluster(t)
	c.write("busy", "")
	run := c.submit("gpu", 100)
	a, _ := c.start("gpu")
	c.await("sbatch", func() string { return c.read("calls") }, strings.Contains)
	var stopping sync.WaitGroup
	stopping.Go(func() { must.Do(a.Stop(t.Context())) })
	c.await("", func() string { return must.Get(run.Status(t.Context())).Slurm }, strings.EqualFold)
	must.Do(os.Remove(filepath.Join(c.dir, "busy")))
	stopping.Wait()
	c.awaitStates("CANCELLED")
}
