package disk

import "io/fs"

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

// Unlinked returns what a new link to a file leaves alone of its version.
func (v Version) Unlinked() Version {
	v.Changed = 0
	return v
}
