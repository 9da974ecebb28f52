package files

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/clfleet/clfleet/internal/disk"
)

// A Version tells a file from any other, on any machine, and from what it was before a write.
//
// Anyone can give a file a size and a modification time. Nobody can give it a time of change, and that
// and its inode number are the same for all clients of a network file system. So whoever sees all four
// may read the file. Whoever does not has either another file or a changed one, and knows which only
// if the file is on the submitter's Mount.
//
// A chmod, a rename or a new link moves the time of change too. Only the bytes could tell those from a
// write whose modification time was put back, and nobody has read them, so they count as changes.
//
// The zero Version fits any file. Formats 2 and 3 have only Size and Modified.
type Version struct {
	Size, Modified int64 // times are in Unix nanoseconds
	Changed        int64
	Inode          uint64
	Mount          uint64 // the disk.Mount of an input in place
	// Settled means that the file was seen unchanged disk.SettleTime after its last change.
	// A later write then shows on any mount, however coarse its times.
	Settled bool
}

// VersionOf returns a file's version, without its Mount.
func VersionOf(info fs.FileInfo) Version {
	v := disk.VersionOf(info)
	return Version{Size: v.Size, Modified: v.Modified, Changed: v.Changed, Inode: v.Inode}
}

// ticks are the steps in which file systems keep times, coarsest first.
var ticks = []time.Duration{time.Second, 10 * time.Millisecond, time.Millisecond, time.Microsecond, 100}

func (v Version) inSteps(tick time.Duration) bool {
	return v.Modified%int64(tick) == 0 && v.Changed%int64(tick) == 0
}

// A likeness is how far a file agrees with a Version.
type likeness int

const (
	different likeness = iota
	// similar means that the times agree, but in steps that could hide a write.
	similar
	identical
)

// compare allows for a mount that rounds times, on either side. What v lacks does not count.
func (v Version) compare(got Version) likeness {
	if v.Changed == 0 {
		got.Changed = 0
	}
	if got.Size != v.Size || v.Inode != 0 && got.Inode != v.Inode {
		return different
	}
	apart := max(time.Duration(got.Modified-v.Modified).Abs(), time.Duration(got.Changed-v.Changed).Abs())
	if apart == 0 {
		return identical
	}
	for _, tick := range ticks {
		switch {
		case apart >= tick || !v.inSteps(tick) && !got.inSteps(tick):
		case tick < time.Second || v.Settled: // the system's own clock for files moves in steps of up to 10 ms
			return identical
		default:
			return similar
		}
	}
	return different
}

// check returns nil only if an open file has a version, and ErrChanged only if it is the file that had it.
func check(path string, file *os.File, want Version) error {
	info, err := file.Stat()
	if err != nil {
		return explain(path, err, false)
	}
	got := VersionOf(info)
	if info.Mode().IsRegular() && (want == Version{} || want.compare(got) == identical) {
		return nil
	}
	mount := new(disk.Mounts).Of(filepath.Dir(path))
	if want.Mount != 0 && mount.ID != want.Mount {
		return &Error{path, ErrOutOfReach, "it is on another mount than the submitter's, and " + want.difference(got)}
	}
	if mount.InventsInodes {
		got.Inode = want.Inode
	}
	switch likeness := want.compare(got); {
	case !info.Mode().IsRegular():
		return &Error{path, ErrChanged, "it is not a regular file"}
	case likeness == identical:
		return nil
	case likeness == similar:
		return &Error{path, ErrOutOfReach, "it " + want.difference(got)}
	case got.Size != want.Size:
		return &Error{path, ErrChanged, fmt.Sprintf("it had %d bytes, and has %d", want.Size, got.Size)}
	case got.Modified == want.Modified:
		return &Error{path, ErrChanged, "it was replaced or written to after the run was submitted, or its mode, owner, name or links were changed"}
	}
	return &Error{path, ErrChanged, "it was written to after the run was submitted"}
}

func checkAfresh(path string, file *os.File, want Version) error {
	disk.Refresh(file)
	return check(path, file, want)
}

// difference says what keeps a file from being identical.
func (v Version) difference(got Version) string {
	switch {
	case got.Size != v.Size:
		return "has another size"
	case v.Inode != 0 && got.Inode != v.Inode:
		return "has another inode number"
	case v.compare(got) == similar:
		return "was written just before the run, which times in whole seconds cannot tell from just after"
	}
	return "has other times"
}

// wouldBeHere reports whether a file that is missing here is truly gone, and not just on a mount that this machine lacks.
func wouldBeHere(path string, want Version) bool {
	folder := filepath.Dir(path)
	if want.Mount == 0 {
		return hasEntries(folder) // which a bare mount point has not
	}
	return new(disk.Mounts).Of(folder).ID == want.Mount
}

func hasEntries(folder string) bool {
	dir, err := os.OpenFile(folder, readOnly, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == nil
}
