package libhdf5

import (
	"errors"
	"os"
	"sync"

	"github.com/gofrs/flock"
)

var errLocked = errors.New("it is locked by its writer; wait until it is written, or else set HDF5_USE_FILE_LOCKING=FALSE")

// checkUnlocked returns an error if a writer has a file's lock.
//
// The library would hold the lock for as long as it has the file, and a writer that opens it meanwhile
// fails: that may be the end of a measurement. Here it is held for two system calls. A
// writer that comes later changes the file's version, which its readers look at.
func checkUnlocked(path string) error {
	if setting := os.Getenv("HDF5_USE_FILE_LOCKING"); setting == "FALSE" || setting == "0" {
		return nil
	}
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if free, err := lock.TryRLock(); err == nil && !free {
		return errLocked
	}
	return nil
}

// withoutLocks returns the settings that open a file without its lock. Before release 1.10.7 there are only the defaults.
var withoutLocks = sync.OnceValue(func() id {
	if c.SetLocking == nil {
		return 0
	}
	settings := c.NewSettings(*c.AccessClass)
	c.SetLocking(settings, false, true)
	return settings
})
