package differ

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// A route is one way to have the product run a case.
type route struct {
	language  language
	placement placement
	run       func(f *fleet, ctx context.Context, c *testCase, dir string) results
	// expect turns the reference's answer into what run should return.
	expect func(*answer) results
}

type language string

const (
	shell  language = "submit"
	golang language = "Go"
	python language = "Python"
)

type placement string

const (
	copied    placement = "copied"
	inPlace   placement = "in place"
	transient placement = "transient"
	// A watch copies its files, and ends once they are idle.
	watched placement = "watched"
	// A direct call is transient, and is repeated so that it can go straight to its connection's own worker.
	direct placement = "direct"
)

// routes lists those of submit twice, since only they make a whole output folder.
var routes = []*route{
	{shell, watched, (*fleet).runSubmit, expectFolder},
	{shell, copied, (*fleet).runSubmit, expectFolder},
	{shell, inPlace, (*fleet).runSubmit, expectFolder},
	{shell, inPlace, (*fleet).runSubmit, expectFolder},
	{golang, copied, (*fleet).runGo, expectGo},
	{golang, inPlace, (*fleet).runGo, expectGo},
	{golang, transient, (*fleet).runGo, expectGo},
	{python, copied, (*fleet).runPython, expectPython},
	{python, inPlace, (*fleet).runPython, expectPython},
	{python, transient, (*fleet).runPython, expectPython},
	{python, direct, (*fleet).runDirect, expectPython},
}

func (r *route) String() string { return fmt.Sprintf("%s, %s", r.language, r.placement) }

// A fleet is a broker, a worker and a Python process, which serve one case after another.
type fleet struct {
	t        *testing.T
	commands string // the folder with submit and worker
	home     string
	cases    string // the folder that the worker shares
	client   *jobs.Client
	worker   *process
	python   *pythonDriver
	runs     int

	lone        *pythonDriver // has a broker to itself, and so a worker of its own
	loneClient  *jobs.Client
	directCalls int
}

func newFleet(t *testing.T, commands, home string) *fleet {
	f := &fleet{t: t, commands: commands, home: home, cases: t.TempDir()}
	submitPath = filepath.Join(commands, "submit")
	for _, variable := range []string{"NATS_URL", "CLFLEET_SERVER", "CLFLEET_JOIN"} {
		t.Setenv(variable, "")
	}
	t.Setenv("CLFLEET_HOME", home)
	t.Setenv("CLFLEET_DEVICE", strings.Join(strings.Fields(os.Getenv("CLFLEET_TEST_DEVICE")), ","))
	f.client = must.Get(jobs.Connect(t.Context(), jobs.Config{Home: home}))
	t.Cleanup(func() {
		f.stop()
		must.Do(f.client.Close())
	})
	f.startWorker()
	return f
}

func (f *fleet) startWorker() {
	ctx := f.t.Context()
	before, _, err := f.client.Fleet(ctx)
	must.Do(err)
	// It would go by itself if this process were killed.
	f.worker = start(exec.Command(filepath.Join(f.commands, "worker"), "--share", f.cases, "--exit-when-idle", "10m", "--log-level", "warn"))
	must.Eventually(f.t, "the worker serves", func() bool {
		if f.worker.hasEnded() {
			f.t.Fatalf("the worker did not start:\n%s", f.worker.log.String())
		}
		serving, _, err := f.client.Fleet(ctx)
		must.Do(err)
		return hasNewWorker(serving, before)
	})
}

func hasNewWorker(now, before []jobs.WorkerInfo) bool {
	known := map[string]bool{}
	for _, w := range before {
		known[w.ID] = true
	}
	return len(filtered(now, func(w jobs.WorkerInfo) bool { return !known[w.ID] })) > 0
}

func (f *fleet) stop() {
	if f.python != nil {
		f.python.stop()
		f.python = nil
	}
	if f.lone != nil {
		f.lone.stop()
		must.Do(f.loneClient.Close())
		f.lone = nil
	}
	f.worker.stop()
}

// patience is how long a case may take before it counts as a hang.
const patience = 3 * time.Minute

// run takes a case along its route. After a crash it starts afresh, so that the next case is not blamed.
func (f *fleet) run(c *testCase) (got results) {
	f.runs++
	dir := filepath.Join(f.cases, fmt.Sprint(f.runs))
	defer func() { must.Do(os.RemoveAll(dir)) }()
	ctx, cancel := context.WithTimeout(f.worker.alive, patience)
	defer cancel()
	func() {
		defer func() {
			if raised := recover(); raised != nil {
				got = results{ending: crashed, message: fmt.Sprint("panic: ", raised)}
			}
		}()
		got = c.route.run(f, ctx, c, dir)
	}()
	if ctx.Err() == nil && got.ending != crashed {
		return got
	}
	f.stop()
	got = results{ending: crashed, message: got.message + "\nThe worker said:\n" + f.worker.log.String()}
	for _, status := range must.Get(f.client.Runs(f.t.Context(), jobs.RunFilter{})) {
		f.delete(status.Run)
	}
	f.startWorker()
	return got
}

// runID names the run of the case in hand.
func (f *fleet) runID() string { return fmt.Sprintf("differ-%d-%d", os.Getpid(), f.runs) }

// delete frees a run, if there is one.
func (f *fleet) delete(id string) {
	run, err := f.client.Run(f.t.Context(), id)
	if err == nil {
		err = run.Delete(f.t.Context())
	}
	if !errors.Is(err, jobs.ErrNotFound) && !errors.Is(err, jobs.ErrDeleted) {
		must.Do(err)
	}
}

// A process is a command that runs beside the test.
type process struct {
	cmd   *exec.Cmd
	log   strings.Builder // may be read once it has ended
	alive context.Context
}

func start(cmd *exec.Cmd) *process {
	alive, ended := context.WithCancel(context.Background())
	p := &process{cmd: cmd, alive: alive}
	cmd.Stderr, cmd.WaitDelay = &p.log, time.Second
	must.Do(cmd.Start())
	go func() {
		_ = cmd.Wait() // its log says more
		ended()
	}()
	return p
}

func (p *process) hasEnded() bool { return p.alive.Err() != nil }

func (p *process) stop() {
	_ = p.cmd.Process.Signal(os.Interrupt) // it may have ended
	select {
	case <-p.alive.Done():
	case <-time.After(5 * time.Second):
		_ = p.cmd.Process.Kill()
		<-p.alive.Done()
	}
}
