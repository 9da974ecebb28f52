package system

import (
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// loginNode returns a machine with the same home, no device, and stand-ins for Slurm's commands. scripts/check-slurm has real ones.
func (m *machine) loginNode() *machine {
	must.Succeed(m, os.Mkdir(m.path("jobs"), 0o700))
	fakes := must.Get(filepath.Abs("../../cmd/worker/internal/slurm/testdata"))
	return &machine{TB: m.TB, dir: m.dir, env: []string{
		"PATH=" + fakes + ":" + os.Getenv("PATH"), "FAKE_SLURM=" + m.dir, "CLFLEET_HOME=" + m.path("home"), "OCL_ICD_VENDORS=" + m.TempDir(),
	}}
}

func (m *machine) slurmState(job string) string {
	state, _ := os.ReadFile(m.path("jobs/" + job + "/state")) // empty until it is asked for
	return strings.TrimSpace(string(state))
}

func TestALoginNodeWithoutADeviceAsksSlurmForAWorker(t *testing.T) {
	t.Parallel()
	node := newMachine(t)
	login := node.loginNode()
	settings := []string{"CLFLEET_LISTEN=" + freeAddress(), "CLFLEET_SLURM_WORKERS=2"}
	head := login.with(settings...).start("worker", "--device", "cpu", "--exit-when-idle", "1s")
	head.says("asking Slurm")
	l := slow("run", 4)
	submit := login.start("submit", login.command(l)...)
	submit.says(`waiting: no worker serves the queue "default"; Slurm has started 0 of at most 2 workers, with 2 pending`)
	if list := login.submit(0, "status"); !strings.Contains(list, "with 2 pending") {
		t.Errorf("the status is\n%s", list)
	}

	job := exec.CommandContext(t.Context(), "sh", node.path("jobs/1/script"))
	job.Env = node.with(settings...).env // sbatch passes on every variable
	if output, err := job.CombinedOutput(); err != nil {
		t.Fatalf("the job: %v\n%s", err, output)
	}
	submit.exits(0)
	must.Succeed(login, login.verifyFiles(l))
	head.signal(syscall.SIGTERM)
	head.exits(0)
	if state := node.slurmState("2"); state != "CANCELLED" {
		t.Errorf("the other request is %s", state)
	}
}

func TestRequestsAreCancelledWhenTheTerminalGoes(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) { // the tests are under nohup, which children inherit unless there is a handler
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	for name, c := range map[string]struct {
		script  string
		signals []syscall.Signal
	}{
		"it closes":           {signals: []syscall.Signal{syscall.SIGHUP, syscall.SIGHUP}},
		"Ctrl-C ends the tee": {script: "mkfifo pipe && { grep -q asked pipe & } && exec 2>pipe && ", signals: []syscall.Signal{syscall.SIGINT}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			login := newMachine(t).loginNode()
			login.submit(0, login.command(slow("run", 1), "--detach")...)
			login.script = c.script
			head := login.start("worker", "--listen", freeAddress(), "--slurm-workers", "1")
			login.script = ""
			must.Eventually(login, "a request is pending", func() bool { return strings.Contains(login.submit(0, "status"), "1 pending") })
			for _, s := range c.signals {
				head.signal(s)
			}
			head.exits(0)
			if state := login.slurmState("1"); state != "CANCELLED" {
				t.Errorf("the request is %s", state)
			}
		})
	}
}

func TestAWorkerUnderNohupOutlastsItsTerminal(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script = "trap '' HUP && "
	w, l := m.worker("--queue", "kept"), slow("run", 1)
	w.signal(syscall.SIGHUP)
	m.submit(0, m.command(l, "--queue", "kept")...)
	w.awaitProbe("/readyz", http.StatusOK, "ok")
}

// It would otherwise hold its node, with a result that it cannot store, until the time limit.
func TestABusyWorkerLeavesWhenTheLoginNodeIsGone(t *testing.T) {
	t.Parallel()
	m, l := newMachine(t), slow("run", 1)
	head := m.worker("--device", "none", "--listen", freeAddress())
	w := m.with("CLFLEET_JOIN="+m.path("home/join.json")).worker("--exit-when-idle", "15s")
	release := w.hold(l)
	head.kill()
	release()
	m.mustSay(w.exits(3), "has been away for 15s")
	m.fetch(l)
}
