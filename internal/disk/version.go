package disk

import (
	"io/fs"
	"time"
)

// A Version tells a file from any other, and from what it was before a write. Size and
// modification time alone do not: an archive, or a fetch, gives many files the same.
// Its times are in Unix nanoseconds. It is part of a stored format.
type Version struct {
	_msgpack       struct{} `msgpack:",as_array"` //nolint:unused // the encoder reads the tag
	Size, Modified int64
	// These are zero where the system has none.
	Changed int64
	Inode   uint64
}

// VersionOf returns a file's version.
func VersionOf(info fs.FileInfo) Version {
	v := Version{Size: info.Size(), Modified: info.ModTime().UnixNano()}
	v.Changed, v.Inode = changeOf(info)
	return v
}

// SettleTime is twice the coarsest step of a file's times, since a mount may round either way, and some more for clocks that differ.
const SettleTime = 2500 * time.Millisecond

// Coarse reports whether the file's times are whole seconds, as on Lustre. Until it is SettleTime old, a write may then leave them as they are.
func (v Version) Coarse() bool {
	return v.Changed != 0 && v.Changed%int64(time.Second) == 0 && v.Modified%int64(time.Second) == 0
}

// SettledVersionOf is VersionOf for a file that is about to be read. It waits until
// any later write would change the version, or an update could miss that for good.
func SettledVersionOf(info fs.FileInfo) Version {
	v := VersionOf(info)
	// A server whose clock is far ahead would make each of many files wait.
	if wait := time.Until(time.Unix(0, v.Changed).Add(SettleTime)); v.Coarse() && wait < 2*SettleTime {
		time.Sleep(wait)
	}
	return v
}

// Unlinked returns what a new link to a file leaves alone of its version.
func (v Version) Unlinked() Version {
	v.Changed = 0
	return v
}
