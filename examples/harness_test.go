//go:build linux

// Package examples_test runs the examples and the guides' snippets as a user
// would, and compares their outputs with plain Go.
package examples_test

import (
	"bytes"
	"io/fs"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
)

// bin holds the programs under test.
var bin string

func TestMain(m *testing.M) {
	bin = must.Get(os.MkdirTemp("", "examples"))
	defer os.RemoveAll(bin)
	if out, err := exec.Command("go", "build", "-o", bin, "../cmd/submit", "../cmd/worker", "./search").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	m.Run()
}

// A shell is a new folder with a link to the examples, and a broker of its own.
type shell struct {
	*testing.T
	dir string
	env []string // replaces variables of the usual environment
}

func newShell(t *testing.T) shell {
	t.Parallel()
	// The test cache sees only what this process opens, and not what went into bin.
	for _, folder := range []string{"cmd", "examples", "gpu", "internal", "jobfile", "jobs", "python/src", "results", "sweep", "telemetry", "worker"} {
		must.Do(filepath.WalkDir("../"+folder, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	sh := shell{T: t, dir: t.TempDir()}
	must.Do(os.Symlink(must.Get(os.Getwd()), sh.path("examples")))
	// The broker lingers after its last client, and may still be writing to its home.
	t.Cleanup(func() { must.Retry(t, func() error { return os.RemoveAll(sh.path(".home")) }) })
	return sh
}

func (sh shell) path(name string) string { return filepath.Join(sh.dir, name) }

func (sh shell) write(name, text string) { must.Do(os.WriteFile(sh.path(name), []byte(text), 0o600)) }

func (sh shell) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(sh.Context(), "sh", "-ec", line)
	cmd.Dir = sh.dir
	cmd.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "CLFLEET_HOME="+sh.path(".home"), "NATS_URL=", "CLFLEET_SERVER=", "CLFLEET_JOIN=")
	cmd.Env = append(cmd.Env, sh.env...)
	return cmd
}

// run returns the standard output of a command line, which must succeed.
func (sh shell) run(line string) string {
	sh.Helper()
	cmd := sh.command(line)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		sh.Fatalf("%s: %v\n%s%s", line, err, out, &stderr)
	}
	return string(out)
}

// runExample runs the command at the top of a job file.
func (sh shell) runExample(jobFile string) {
	sh.Helper()
	line, _, _ := strings.Cut(strings.TrimPrefix(string(must.Get(os.ReadFile(jobFile))), "# "), "\n")
	if !bytes.Contains(must.Get(os.ReadFile("README.md")), []byte("`"+line+"`")) {
		sh.Errorf("README.md lacks the command %s", line)
	}
	sh.run(line)
}

// load reads the one array file that matches a pattern, whatever its element type.
func (sh shell) load(pattern string, rank int) (values []float64, shape []int) {
	sh.Helper()
	paths := must.Get(filepath.Glob(sh.path(pattern)))
	if len(paths) != 1 {
		sh.Fatalf("%s matches %v", pattern, paths)
	}
	in := arrayfile.Input{Type: graph.Double, Rank: rank}
	if strings.HasSuffix(pattern, ".png") && rank == 3 {
		in.Last = 4
	}
	file := must.Get(arrayfile.Open(paths[0], "", in))
	var data bytes.Buffer
	must.Get(file.WriteTo(&data))
	a := file.Array()
	a.Data = data.Bytes()
	return must.Get(graph.Elements[float64](a)), a.Shape
}

// compare fails the test if more than a share of a file's elements are off by more than the tolerance.
func (sh shell) compare(pattern string, rank int, want []float64, tolerance, share float64) {
	sh.Helper()
	got, _ := sh.load(pattern, rank)
	if len(got) != len(want) {
		sh.Fatalf("%s has %d elements, want %d", pattern, len(got), len(want))
	}
	var wrong []int
	for i := range got {
		if near := math.Abs(got[i]-want[i]) <= tolerance; !near {
			wrong = append(wrong, i)
		}
	}
	if float64(len(wrong)) > share*float64(len(want)) {
		sh.Errorf("%s: %d of %d elements are wrong; [%d] is %v, want %v", pattern, len(wrong), len(want), wrong[0], got[wrong[0]], want[wrong[0]])
	}
}

// snippets returns a page's code blocks in one language.
func snippets(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(must.Get(os.ReadFile(page)), -1) {
		blocks = append(blocks, string(match[1]))
	}
	return blocks
}
