package catalog

import (
	"maps"
	"path/filepath"

	"github.com/clfleet/clfleet/internal/disk"
)

// An Owner is the last command that has made an output of some name in a folder, or has tried to.
type Owner struct {
	Job      string // the name of its job file
	Manifest string // the path of that job file's, from the folder
	// Withheld means that the command did not succeed, so that the manifest and its files are an earlier one's.
	Withheld bool
}

// OwnersFile returns the path of the file that has the Owner of each of a folder's outputs.
func OwnersFile(dir string) string { return filepath.Join(dir, disk.StateFolder, "owners") }

// Own makes a command the Owner of some outputs, and forgets those that its job file had before.
// It leaves the file alone if that changes nothing. The caller must hold the folder's lock.
func Own(dir string, owner Owner, outputs []Output) error {
	var before map[string]Owner
	_ = ReadManifest(OwnersFile(dir), &before) // each command then enters its outputs anew
	now := map[string]Owner{}
	for name, other := range before {
		if other.Job != owner.Job && other.Manifest != owner.Manifest {
			now[name] = other
		}
	}
	for _, o := range outputs {
		now[o.Name] = owner
	}
	if maps.Equal(before, now) {
		return nil
	}
	return WriteManifest(OwnersFile(dir), &now)
}
