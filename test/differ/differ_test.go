package differ

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/opencl/opencltest"
	"github.com/clfleet/clfleet/internal/must"
)

var (
	seedFlag     = flag.Int("seed", 0, "the first case")
	casesFlag    = flag.Int("cases", 0, "how many cases to run (default: the quick set)")
	failuresFlag = flag.Int("failures", 1, "stop after so many cases have differed")
	shrinkFlag   = flag.Duration("shrink", 30*time.Second, "how long to shrink each of them")
	slowFlag     = flag.Duration("slow", 5*time.Second, "log the cases that take longer")
	keepFlag     = flag.String("keep", "", "a folder for the files of shrunk cases, or of the only one")
	homeFlag     = flag.String("home", "", "a CLFLEET_HOME to use, which keeps compiled kernels for the next time")
	commandsFlag = flag.String("commands", "", "a folder with submit and worker (default: build them)")
	pythonFlag   = flag.String("python", cmp.Or(os.Getenv("PYTHON"), "../../bin/python/bin/python"), "a Python with NumPy")
)

func TestProductAgreesWithReference(t *testing.T) {
	aims := newAims()
	cases, home := *casesFlag, cmp.Or(*homeFlag, t.TempDir())
	if cases == 0 {
		cases = aims.quickCases()
		// PoCL would compile each kernel again for each size of work-group, which takes minutes in all.
		t.Setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
	}
	t.Setenv("POCL_CACHE_DIR", filepath.Join(home, "reference"))
	if _, err := exec.LookPath(*pythonFlag); err != nil {
		t.Fatalf("%v: run `make bin/python/bin/python`, or name a Python with NumPy in -python or PYTHON", err)
	}
	reference := newDevice(opencltest.Open(t, opencl.Options{}))
	product := newFleet(t, commands(t), home)

	used, endings, failures := usage{}, map[ending]int{}, 0
	for seed := *seedFlag; seed < *seedFlag+cases; seed++ {
		began := time.Now()
		a := generate(reference, seed, aims)
		solved := time.Now()
		if cases == 1 {
			t.Log(describe(t, a.testCase, seed))
		}
		used.add(a)
		endings[a.ending()]++
		found := a.compare(product.run(a.testCase))
		if time.Since(began) > *slowFlag {
			t.Logf("case %d (%s %s) took %.2f s, of which the reference %.2f s", seed, a.route, aims.of(seed).threshold, time.Since(began).Seconds(), solved.Sub(began).Seconds())
		}
		if found == nil {
			continue
		}
		small, found := shrink(a.testCase, found, time.Now().Add(*shrinkFlag), func(c *testCase) *difference {
			if smaller := solve(reference, c); smaller != nil {
				return smaller.compare(product.run(c))
			}
			return nil
		})
		t.Errorf("%s: %s\n%s", found.kind, found.detail, describe(t, small, seed))
		if failures++; failures == *failuresFlag {
			return
		}
	}
	t.Logf("cases %d to %d on %s: %d differ; the reference had %v; %d calls were direct",
		*seedFlag, *seedFlag+cases-1, reference.Name(), failures, endings, product.directCalls)
	if *seedFlag == 0 && cases >= aims.quickCases() {
		used.requireAll(t)
		if product.directCalls == 0 {
			t.Error("no call went straight to its worker")
		}
	}
}

// describe returns what a person needs to run a case again.
func describe(t *testing.T, c *testCase, seed int) string {
	dir := t.TempDir()
	if *keepFlag != "" {
		dir = filepath.Join(*keepFlag, fmt.Sprint(seed))
	}
	line := strings.Join(c.commandLine(c.writeFiles(workspace{dir: dir})), " ")
	route := c.route.String()
	if c.route.language == python {
		route += ", by " + c.pythonMethod()
	}
	return fmt.Sprintf("# -seed %d -cases 1 runs this case again, and -keep DIR keeps its files\n# through %s\n# submit %.1000s\n%s", seed, route, line, c.yaml())
}

// commands returns the folder with submit and worker.
func commands(t *testing.T) string {
	if *commandsFlag != "" {
		return must.Get(filepath.Abs(*commandsFlag))
	}
	// Looking at the sources that this package does not import lets go test's cache see that it depends on them.
	for _, folder := range []string{"cmd", "gpu", "internal", "worker", "python/src"} {
		must.Do(filepath.WalkDir("../../"+folder, func(path string, _ fs.DirEntry, err error) error {
			if err == nil {
				_, err = os.Stat(path)
			}
			return err
		}))
	}
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir+"/", "../../cmd/submit", "../../cmd/worker").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
}
