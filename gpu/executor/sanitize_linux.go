package executor

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// oclgrindSettings returns the variables that make Oclgrind a process's only driver.
func oclgrindSettings() ([]string, error) {
	command, err := exec.LookPath("oclgrind")
	if err != nil {
		return nil, errNoOclgrind
	}
	prefix := filepath.Dir(filepath.Dir(command))
	for _, dir := range []string{"lib/oclgrind", "lib", "lib64"} {
		library := filepath.Join(prefix, dir, "liboclgrind-rt-icd.so")
		if _, err := os.Stat(library); err == nil {
			// It would otherwise fall silent after a thousand reports, whichever jobs they were of.
			return []string{"OCL_ICD_VENDORS=" + library, "OCL_ICD_FILENAMES=", "OCLGRIND_DATA_RACES=1", "OCLGRIND_MAX_ERRORS=2147483647"}, nil
		}
	}
	return nil, errNoOclgrind
}

var errNoOclgrind = errors.New("sanitizing needs Oclgrind and its library liboclgrind-rt-icd.so; on Debian or Ubuntu: sudo apt-get install oclgrind")
