package disk

import (
	"os"
	"path/filepath"
)

// BeingWritten returns the versions of the files that processes have open for writing,
// as far as /proc shows them: on Linux, for this user, and on this machine.
func BeingWritten() map[Version]bool {
	const writable = 0o200
	versions := map[Version]bool{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is sound
	for _, descriptor := range descriptors {
		if link, err := os.Lstat(descriptor); err != nil || link.Mode()&writable == 0 {
			continue
		}
		if info, err := os.Stat(descriptor); err == nil && info.Mode().IsRegular() {
			versions[VersionOf(info)] = true
		}
	}
	return versions
}
