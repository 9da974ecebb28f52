package hostmemory

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/internal/must"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "limit" {
		BoundRuntime(2)
		fmt.Println(Limit(), runtime.GOMAXPROCS(0), Cores())
		return
	}
	m.Run()
}

// The cgroups are plain files, which a child sees in place of its own. Slurm lays them out so.
func TestLimitInVersion2(t *testing.T) {
	for _, c := range []struct {
		job, step, task string
		want            int64
	}{
		{job: "1073741824", step: "max", task: "max", want: 1 << 30},
		{job: "1073741824", step: "536870912", task: "max", want: 512 << 20},
		{job: "536870912", step: "max", task: "1073741824", want: 512 << 20},
		{job: "max", step: "max", task: "max", want: machineMemory()},
		{job: "1125899906842624", step: "max", task: "max", want: machineMemory()},
	} {
		dir := t.TempDir()
		err := os.CopyFS(dir, fstest.MapFS{
			"cgroup":                                {Data: []byte("0::/job_1/step_batch/task_0\n")},
			"mountinfo":                             {Data: []byte("35 24 0:30 / " + dir + "/fs rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n")},
			"fs/job_1/memory.max":                   {Data: []byte(c.job + "\n")},
			"fs/job_1/step_batch/memory.max":        {Data: []byte(c.step + "\n")},
			"fs/job_1/step_batch/task_0/memory.max": {Data: []byte(c.task + "\n")},
		})
		self, selfErr := os.Executable()
		must.Succeed(t, errors.Join(err, selfErr))
		child := exec.Command("sh", "-c", `mount --bind cgroup /proc/$$/cgroup && mount --bind mountinfo /proc/$$/mountinfo || exit 77; exec "$0" limit`, self)
		child.Dir, child.SysProcAttr = dir, &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		child.Env = append(os.Environ(), "GOMAXPROCS=12")
		output, err := child.CombinedOutput()
		if child.Process == nil || child.ProcessState.ExitCode() == 77 {
			t.Skipf("this system allows no private mounts: %v\n%s", err, output)
		}
		if got := strings.TrimSpace(string(output)); got != fmt.Sprint(c.want, min(c.want>>26, 12), 12) {
			t.Errorf("%+v: got %s (%v)", c, got, err)
		}
	}
}

func machineMemory() int64 {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // the comparison fails then
	return int64(info.Totalram) * int64(info.Unit)
}
