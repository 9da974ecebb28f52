package system

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clfleet/clfleet/internal/must"
)

const (
	// cannotBuild breaks mix.yaml and no other source, as a missing feature would.
	cannotBuild    = "POCL_EXTRA_BUILD_FLAGS=-Dspun=42"
	brokenCompiler = "POCL_EXTRA_BUILD_FLAGS=-no-such-flag"
	// smallFiles leaves room for a log, and not for a batch.
	smallFiles = "-f 128"
)

// limited returns the same machine with options of ulimit.
func (m *machine) limited(limit string) *machine {
	other := m.with()
	other.limit = limit
	return other
}

// apart returns the same machine with a home of its own, whose compile cache is empty.
func (m *machine) apart() (other *machine, home string) {
	home = must.Get(os.MkdirTemp(m.dir, "home"))
	return m.with("CLFLEET_HOME=" + home), home
}

// Each unfit worker starts the run alone but for a frozen good one, so that it is sure to meet the jobs.
func TestAnUnfitWorkerCostsNoJob(t *testing.T) {
	t.Parallel()
	const passes, unwell = "leaving jobs to other kinds", "the device is unwell"
	for name, test := range map[string]struct {
		start func(*machine) standing
		says  string
		heals bool
	}{
		"small":           {func(m *machine) standing { return m.worker("--device-memory", "512KiB") }, passes, false},
		"cannot build":    {func(m *machine) standing { return m.with(cannotBuild).worker() }, passes, false},
		"broken compiler": {func(m *machine) standing { return m.with(brokenCompiler).worker() }, unwell, false},
		"ulimit -f":       {func(m *machine) standing { return m.limited(smallFiles).worker() }, unwell, false},
		"cache removed": {func(m *machine) standing {
			other, home := m.apart()
			w := other.worker()
			must.Succeed(m, os.RemoveAll(filepath.Join(home, "kernels")))
			return w
		}, unwell, true},
		"no descriptors": {func(m *machine) standing {
			w := m.worker()
			must.Succeed(m, unix.Prlimit(w.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil))
			return w
		}, unwell, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := withServer(t)
			good := m.worker()
			thaw := freeze(good.Process)
			bad, l := test.start(m), load{id: "run", jobs: 40, in: 1, out: 1 << 18}
			submit := m.start("submit", m.command(l)...)
			bad.says(test.says)
			if test.heals {
				bad.says("the device is well again")
			} else if test.says == unwell {
				must.Eventually(m, "it is listed as unwell", func() bool { return strings.Contains(m.submit(0, "workers"), "unwell: ") })
			}
			thaw()
			submit.exits(0)
			must.Succeed(m, m.verifyFiles(l))
		})
	}
}

func TestALoneWorkerAndASourceThatNobodyCanBuildFail(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	m.with(cannotBuild).worker()
	if out := m.submit(1, m.command(load{id: "lone", jobs: 1e9, in: 1, out: 1})...); !strings.Contains(out, "build: mix.yaml:") {
		t.Errorf("with one worker:\n%s", out)
	}
	m.with("POCL_EXTRA_BUILD_FLAGS=-Dnowhere=42").worker()
	out := m.submit(1, m.command(load{id: "both", jobs: 1e9, in: 1, out: 1})...)
	if !strings.Contains(out, "no kind of device") || strings.Count(out, "): build: mix.yaml:") != 2 || !strings.Contains(out, "1,000,000,000 failed") {
		t.Errorf("with two classes:\n%s", out)
	}
}

func TestAHungDriverIsReplaced(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	w, l := m.worker(), load{id: "run", jobs: 10, in: 1, out: 1}
	freeze(w.executors()[0])
	submit := m.start("submit", m.command(l)...)
	w.awaitProbe("/healthz", http.StatusServiceUnavailable, "the driver hangs")
	submit.exits(0)
	must.Succeed(m, m.verifyFiles(l))
	w.awaitProbe("/healthz", http.StatusOK, "ok")
}

func TestAFrozenWorkerStoresNoTimeout(t *testing.T) {
	t.Parallel()
	m := withServer(t)
	w, l := m.worker(), load{id: "run", jobs: 1, in: 1, out: 1, spins: 2_000_000_000}
	m.submit(0, m.command(load{id: "compile", jobs: 1, in: 1, out: 1})...)
	submit := m.start("submit", m.command(l, "--timeout", "20s")...)
	w.awaitKernel()
	thaw := freezeAll(w.executors()[0], w.Process)
	submit.says("waiting: .*does not answer")
	time.Sleep(21 * time.Second)
	thaw()
	submit.exits(0)
	must.Succeed(m, m.verifyFiles(l))
}

func TestALocalRunDoesNotWaitForAWorkerThatTakesNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	w := m.worker()
	m.submit(0, m.command(endless("endless"), "--detach")...)
	w.awaitKernel()
	runs := func(id string) {
		l := load{id: id, jobs: 10, in: 1, out: 1}
		m.submit(0, m.command(l)...)
		must.Succeed(m, m.verifyFiles(l))
	}
	thaw := freeze(w.Process)
	runs("frozen")
	thaw()
	w.signal(syscall.SIGTERM)
	w.says("draining")
	runs("draining")
}

func TestAWorkerLeavesWhenIdleAndALoginNodeRunsNothing(t *testing.T) {
	t.Parallel()
	login := newMachine(t)
	login.start("worker", "--device", "none").exits(2)
	host := login.worker("--listen", freeAddress(), "--device", "none")
	l := slow("run", 20)
	submit := login.start("submit", login.command(l, "--queue", "cluster")...)
	submit.says(`waiting: no worker serves the queue "cluster"`)
	if children := len(host.executors()) + len(submit.executors()); children > 0 {
		t.Errorf("the login node has %d executors", children)
	}
	// Its jobs together take longer than it may be idle.
	node := newMachine(t).with("CLFLEET_JOIN=" + host.says(`join_file=(\S+)`))
	node.start("worker", "--queue", "cluster", "--exit-when-idle", "1s").exits(0)
	submit.exits(0)
	must.Succeed(login, login.verifyFiles(l))
}

func TestARunOutlivesARestoreOfItsServer(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	broker := m.node("broker", "")
	m = m.with("NATS_URL=" + broker.address)
	workers, l := []standing{m.worker(), m.worker()}, load{id: "run", jobs: 600, in: 1, out: 1, spins: 20_000_000}
	copyAfter := func(jobs float64, from, to string) {
		must.Eventually(m, fmt.Sprint(jobs, " jobs are done"), func() bool {
			return workers[0].scrape().sum("clfleet_jobs_total")+workers[1].scrape().sum("clfleet_jobs_total") >= jobs
		})
		broker.kill()
		must.Succeed(m, os.RemoveAll(m.path(to)))
		must.Succeed(m, os.CopyFS(m.path(to), os.DirFS(m.path(from))))
		broker.restart()
	}
	submit := m.start("submit", m.command(l)...)
	copyAfter(1, "broker", "backup")
	copyAfter(300, "backup", "broker")
	submit.exits(0)
	must.Succeed(m, m.verifyFiles(l))
}
