package system

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Slurm's commands are stand-ins here, and the test starts the job. scripts/check-slurm has real ones.
func TestALoginNodeWithoutADeviceAsksSlurmForAWorker(t *testing.T) {
	t.Parallel()
	node := newMachine(t)
	node.check(os.Mkdir(node.path("jobs"), 0o700))
	fakes := must(filepath.Abs("../../cmd/worker/internal/slurm/testdata"))
	login := &machine{TB: t, dir: node.dir, env: []string{
		"PATH=" + fakes + ":" + os.Getenv("PATH"), "FAKE_SLURM=" + node.dir, "CLFLEET_HOME=" + node.path("home"), "OCL_ICD_VENDORS=" + t.TempDir(),
	}}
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
	login.check(login.verifyFiles(l))
	head.signal(syscall.SIGTERM)
	head.exits(0)
	if state := string(must(os.ReadFile(node.path("jobs/2/state")))); state != "CANCELLED\n" {
		t.Errorf("the other request is %s", state)
	}
}
