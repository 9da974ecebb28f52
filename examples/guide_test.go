//go:build linux

package examples_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// TestGuide types all of docs/guide.md, from the top. Its machines are folders,
// its port is one on loopback, and scripts stand in for scp and Slurm.
func TestGuide(t *testing.T) {
	gpu1 := newShell(t)
	gpu2 := shell{T: t, dir: t.TempDir()}
	must.Do(os.MkdirAll(gpu1.path("slurm/jobs"), 0o700))
	path := []string{bin, must.Get(filepath.Abs("testdata/guide")), must.Get(filepath.Abs("../cmd/worker/internal/slurm/testdata")), os.Getenv("PATH")}
	for _, machine := range []*shell{&gpu1, &gpu2} {
		machine.env = []string{
			"PATH=" + strings.Join(path, ":"), "CLFLEET_HOME=" + machine.path(".local/state/clfleet"),
			"GPU1=" + gpu1.dir, "FAKE_SLURM=" + gpu1.path("slurm"),
		}
	}

	page := string(must.Get(os.ReadFile("../docs/guide.md")))
	page = strings.ReplaceAll(page, "--listen :4222", "--listen "+freeAddress())
	for _, section := range strings.Split(page, "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		passed := t.Run(title, func(t *testing.T) {
			gpu1.T, gpu2.T = t, t
			followSection(section, gpu1, gpu2)
		})
		if !passed {
			return // the later sections need this one's files
		}
	}
}

// codeBlock matches a file or some commands, and the text block that follows if the guide shows what they print.
var codeBlock = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?")

// followSection saves a section's files and runs its commands.
func followSection(section string, gpu1, gpu2 shell) {
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		language, text, shown := block[1], block[2], block[3]
		firstLine, _, _ := strings.Cut(text, "\n")
		switch {
		case language == "text":
			gpu1.Fatalf("no commands come just before this output:\n%s", text)
		case language != "sh":
			gpu1.write(strings.TrimPrefix(firstLine, "# "), text)
		case firstLine == "# On gpu2:":
			gpu2.enter(text, shown)
		case strings.HasPrefix(text, "submit get night"):
			gpu1.startSlurmJob()
			gpu1.enter(text, shown)
		default:
			gpu1.enter(text, shown)
		}
	}
}

// findLines looks for each line that is shown among those printed, in order. In them, … is any text.
func findLines(printed, shown string) error {
	pattern := strings.NewReplacer("…", ".*", "\n", "\n(.*\n)*").Replace(regexp.QuoteMeta(shown))
	if !regexp.MustCompile("(?m)^" + pattern).MatchString(printed) {
		return fmt.Errorf("the commands print\n%sand the guide says\n%s", printed, shown)
	}
	return nil
}

// enter runs a block of commands, which must print what is shown. It leaves a worker at their end running.
func (sh shell) enter(commands, shown string) {
	sh.Helper()
	before, flags, hasWorker := strings.Cut("\n"+commands, "\nworker ")
	printed := sh.run("exec 2>&1" + before)
	if !hasWorker {
		must.Succeed(sh, findLines(printed, shown))
		return
	}
	logged := sh.start("exec worker " + flags)
	must.Retry(sh, func() error { return findLines(logged(), shown) })
}

// start runs a command until the test ends. The function gives its log so far.
func (sh shell) start(line string) func() string {
	log := must.Get(os.Create(filepath.Join(sh.TempDir(), "log")))
	defer log.Close()
	logged := func() string { return string(must.Get(os.ReadFile(log.Name()))) }
	cmd := sh.command(line)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = must.Patience
	must.Succeed(sh, cmd.Start())
	sh.Cleanup(func() {
		if err := cmd.Wait(); !cmd.ProcessState.Success() {
			sh.Errorf("%s: %v\n%s", line, err, logged())
		}
	})
	return logged
}

// startSlurmJob does what a node would with the first request.
func (sh shell) startSlurmJob() {
	must.Retry(sh, func() error {
		_, err := os.Stat(sh.path("slurm/jobs/1"))
		return err
	})
	sh.write("slurm/jobs/1/state", "RUNNING\n")
	sh.start("exec sh slurm/jobs/1/script")
}

func freeAddress() string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}
