package executor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

// oclgrindSettings returns the variables that make Oclgrind a process's only driver.
func oclgrindSettings() ([]string, error) {
	dirs := sharedlib.CondaFolders()
	if command, err := exec.LookPath("oclgrind"); err == nil {
		prefix := filepath.Dir(filepath.Dir(command))
		dirs = append([]string{prefix + "/lib/oclgrind", prefix + "/lib", prefix + "/lib64"}, dirs...)
	}
	for _, dir := range dirs {
		library := filepath.Join(dir, "liboclgrind-rt-icd.so")
		if _, err := os.Stat(library); err == nil {
			// It would otherwise fall silent after a thousand reports, whichever jobs they were of.
			return []string{"OCL_ICD_VENDORS=" + library, "OCL_ICD_FILENAMES=", "OCLGRIND_DATA_RACES=1", "OCLGRIND_MAX_ERRORS=2147483647"}, nil
		}
	}
	return nil, errNoOclgrind
}

var errNoOclgrind = errors.New("sanitizing needs Oclgrind and its library liboclgrind-rt-icd.so; install it with `conda install -c conda-forge oclgrind`, or as root `apt-get install oclgrind`")
