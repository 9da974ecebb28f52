package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
)

// Refusal tells whether confinement is why an executor found no device, and then
// returns an error that says what to allow. Loaders pass over a driver that fails
// without a word, so it has to try: finds starts an executor that may also read
// the given folder, runs no job, and reports whether the device is there.
func Refusal(finds func(readable string) bool) error {
	if Version() == 0 || !finds("/") {
		return nil
	}
	for _, library := range readRegistry().libraries {
		for dir := filepath.Dir(library); dir != "/" && !inSystem(dir); dir = filepath.Dir(dir) {
			if finds(dir) {
				return fmt.Errorf("the driver %s needs files under %s, which executors may not read. "+
					"Allow those files, or the folder if jobs may read all of it: --driver-path %[2]s", library, dir)
			}
		}
	}
	return errors.New("a driver needs files outside its own folders, which executors may not read. " +
		"Find them with `strace -f -e status=failed worker devices 2>&1 | grep EACCES`, and allow each with --driver-path")
}
