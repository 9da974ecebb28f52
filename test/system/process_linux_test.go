package system

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/internal/must"
)

// scratch holds the programs, and a compile cache that all tests share.
var scratch string

func TestMain(m *testing.M) {
	if os.Args[0] == natsServer {
		s := must.Get(server.NewServer(must.Get(server.ProcessConfigFile(os.Args[1]))))
		s.ConfigureLogger()
		s.Start()
		s.WaitForShutdown()
		return
	}
	if scratch = os.Getenv(scratchVariable); scratch == "" {
		scratch = must.Get(os.MkdirTemp("", "system"))
		defer os.RemoveAll(scratch)
		must.Do(os.Setenv(scratchVariable, scratch))
		build := exec.Command("go", "build", "-o", scratch+"/", "../../cmd/submit", "../../cmd/worker")
		if out, err := build.CombinedOutput(); err != nil {
			log.Panicf("%v\n%s", err, out)
		}
	}
	m.Run()
}

// scratchVariable hands scratch to a test that is run again in a child.
const scratchVariable = "SYSTEM_TEST_SCRATCH"

// noteSources lets go test's cache see that these tests depend on the programs' sources.
var noteSources = sync.OnceValue(func() error {
	return errors.Join(filepath.WalkDir("../../cmd", stat), filepath.WalkDir("../../internal", stat), filepath.WalkDir("../../worker", stat))
})

func stat(path string, _ fs.DirEntry, err error) error {
	if err == nil {
		_, err = os.Stat(path)
	}
	return err
}

// A machine is a folder and an environment to run programs in. With no NATS_URL they use its embedded broker.
type machine struct {
	testing.TB
	dir string
	env []string
	// spool is that of the clients in this process, if any.
	spool string
	// limit is options of ulimit for the programs, if any.
	limit string
	// The programs have this user, umask and cgroup, if any.
	user          *syscall.Credential
	umask, cgroup string
	// script is what else a shell does before it becomes a program. It ends with &&.
	script string
	// ownMounts keeps later mounts from its processes. It needs brokertest.OnSmallDisk.
	ownMounts bool
}

func newMachine(t testing.TB) *machine {
	t.Helper()
	m := &machine{TB: t, dir: t.TempDir()}
	must.Succeed(m, noteSources())
	must.Succeed(m, os.CopyFS(m.dir, os.DirFS("testdata")))
	m.useHome(m.path("home"))
	m.env = append(m.env, "PATH="+os.Getenv("PATH"), "CLFLEET_DEVICE=cpu")
	if vendors, ok := os.LookupEnv("OCL_ICD_VENDORS"); ok {
		m.env = append(m.env, "OCL_ICD_VENDORS="+vendors)
	}
	return m
}

func (m *machine) useHome(home string) {
	kernels := filepath.Join(scratch, "kernels")
	must.Succeed(m, errors.Join(os.MkdirAll(home, 0o700), os.MkdirAll(kernels, 0o700), os.Symlink(kernels, filepath.Join(home, "kernels"))))
	m.env = append(m.env, "CLFLEET_HOME="+home)
	m.Cleanup(func() {
		must.Eventually(m, "the embedded broker has left", func() bool { return len(processesWith("clfleet-broker\x00"+home)) == 0 })
	})
}

// with returns the same machine with more variables.
func (m *machine) with(env ...string) *machine {
	return &machine{TB: m.TB, dir: m.dir, env: slices.Concat(m.env, env)}
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

type process struct {
	*exec.Cmd
	machine *machine
	log     string // the file with all that it printed
	ended   chan struct{}
}

// start runs submit, worker or nats-server. The process is killed when the test ends.
func (m *machine) start(program string, args ...string) *process {
	out := must.Get(os.CreateTemp(m.dir, program+"-*.log"))
	defer out.Close()
	p := &process{machine: m, log: out.Name(), ended: make(chan struct{}), Cmd: &exec.Cmd{
		Path: filepath.Join(scratch, program), Args: append([]string{program}, args...), Dir: m.dir, Env: m.env, Stdout: out, Stderr: out,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, Credential: m.user},
	}}
	if program == natsServer {
		p.Path = must.Get(os.Executable())
	}
	if m.ownMounts {
		p.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	if setup := m.setup(); setup != "" {
		p.Path, p.Args = "/bin/sh", slices.Concat([]string{"sh", "-c", setup + `exec "$@"`, "sh", p.Path}, args)
	}
	must.Do(p.Start())
	go func() {
		_ = p.Wait() // ProcessState says more
		close(p.ended)
	}()
	m.Cleanup(func() {
		outlived := p.running()
		if p.kill(); outlived && m.Failed() {
			text := p.output()
			m.Logf("%v was still running, and last said:\n%s", p.Args, text[max(len(text)-1500, 0):])
		}
	})
	return p
}

// setup is what a shell must do before it becomes one of the machine's programs.
func (m *machine) setup() (script string) {
	if m.limit != "" {
		script += "ulimit " + m.limit + " && "
	}
	if m.umask != "" {
		script += "umask " + m.umask + " && "
	}
	if m.cgroup != "" {
		script += "echo $$ >" + m.cgroup + "/cgroup.procs && "
	}
	return script + m.script
}

// signal does nothing to a process that has ended.
func (p *process) signal(s syscall.Signal) { _ = p.Process.Signal(s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) output() string { return string(must.Get(os.ReadFile(p.log))) }

// wait returns the exit code, or -1 after a signal.
func (p *process) wait() int {
	select {
	case <-p.ended:
	case <-time.After(must.Patience):
		p.signal(syscall.SIGQUIT)
		<-p.ended
	}
	return p.ProcessState.ExitCode()
}

// exits waits for an exit code, and returns the output.
func (p *process) exits(code int) string {
	p.machine.Helper()
	if got := p.wait(); got != code {
		p.machine.Fatalf("%v exited with %d, want %d:\n%s", p.Args, got, code, p.output())
	}
	return p.output()
}

// says waits for the output to match, and returns the pattern's last group.
func (p *process) says(pattern string) string {
	p.machine.Helper()
	var match []string
	must.Eventually(p.machine, fmt.Sprint(p.Args, " says ", pattern), func() bool {
		alive := p.running()
		if match = regexp.MustCompile(pattern).FindStringSubmatch(p.output()); match == nil && !alive {
			p.machine.Fatalf("%v ended without saying %s:\n%s", p.Args, pattern, p.output())
		}
		return match != nil
	})
	return match[len(match)-1]
}

// executors returns the children of a worker that hold its devices.
func (p *process) executors() (found []*os.Process) {
	for _, pid := range processesWith("clfleet-executor") {
		// The handle is taken first, so that it cannot name a later process with the same id.
		if child := must.Get(os.FindProcess(pid)); status(pid, "PPid") == float64(p.Process.Pid) {
			found = append(found, child)
		}
	}
	return found
}

func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // empty once it has ended
	return string(data)
}

// processesWith lists the processes whose command line holds some text.
func processesWith(text string) (pids []int) {
	for _, entry := range must.Get(os.ReadDir("/proc")) {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.Contains(procFile(pid, "cmdline"), text) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// status returns a number from a process's status file, or 0.
func status(pid int, field string) (n float64) {
	_, rest, _ := strings.Cut(procFile(pid, "status"), "\n"+field+":")
	_, _ = fmt.Sscan(rest, &n)
	return n
}

// submit runs a command that must end with this exit code, and returns its output.
func (m *machine) submit(code int, args ...string) string {
	m.Helper()
	return m.start("submit", args...).exits(code)
}
