package executor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// The system's loader is hidden behind a file of its name, which is damaged or offers no device.
func TestAConfinedExecutorUsesTheLoaderOfACondaEnvironment(t *testing.T) {
	environment, hiding := t.TempDir(), t.TempDir()
	install := func(library, as string) {
		t.Helper()
		found, _ := filepath.Glob(library)
		if found == nil {
			t.Fatalf("there is no %s", library)
		}
		content, err := os.ReadFile(found[0])
		if err == nil {
			err = os.MkdirAll(filepath.Dir(as), 0o700)
		}
		if err == nil {
			err = os.WriteFile(as, content, 0o600)
		}
		must.Succeed(t, err)
	}
	install(os.DevNull, environment+"/conda-meta/history")
	install("/usr/lib/*/libOpenCL.so.1", environment+"/lib/libOpenCL.so.1")
	t.Setenv("CONDA_PREFIX", environment)
	t.Setenv("LD_LIBRARY_PATH", hiding+":"+os.Getenv("LD_LIBRARY_PATH"))
	for _, other := range []string{os.DevNull, "/usr/lib/*/libz.so.1"} {
		install(other, hiding+"/libOpenCL.so.1")
		wantOutput[int64](t, mustRun(t, start(t, testDevice, Config{}), request(squarePlan(t), 1, nil, nil)), 0, 9)
	}
}
