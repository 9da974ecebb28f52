package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// An Access is the files that a process may open for a record: those beneath its
// spools and the folders that were shared with it, and those of its own user's run.
type Access struct {
	Disk, Memory Spool
	Shares       []string // absolute folders

	// Inputs reports whether a path is one of the run's own input files, if it is set.
	Inputs func(path string) bool
	// Results is the run's own place for results, if it has one.
	Results Results
}

// Own is the Access of paths that this process's user gave, and no record.
var Own = &Access{Inputs: func(string) bool { return true }}

// Beneath returns a path from a folder on, if it lies there.
func Beneath(folder, path string) (name string, ok bool) {
	const separator = string(filepath.Separator)
	name, ok = strings.CutPrefix(path, strings.TrimSuffix(folder, separator)+separator)
	return name, ok && folder != ""
}

// A place is a name that must not lead out of a folder.
type place struct {
	folder, name string
	// witness is a folder that has entries whenever a missing file is truly gone,
	// and not just unmounted. It is empty where this process is the file's owner.
	witness string
}

const wholeShare = "."

func (a *Access) locate(path string) (place, bool) {
	for _, spool := range []Spool{a.Disk, a.Memory} {
		if name, ok := strings.CutPrefix(path, spool.prefix); ok && spool.Dir != "" {
			run, _, _ := strings.Cut(name, "/")
			return place{spool.Dir, name, run}, true
		}
	}
	if name, ok := Beneath(a.Results.dir(), path); ok && name == filepath.Base(name) && filepath.IsLocal(name) {
		name, _ = Beneath(a.Results.Folder, path)
		return place{folder: a.Results.Folder, name: name}, true
	}
	for _, share := range a.Shares {
		if name, ok := Beneath(share, path); ok {
			return place{share, name, wholeShare}, true
		}
	}
	return place{}, false
}

// Covers reports whether a path is in one of the folders. It looks at no file.
func (a *Access) Covers(path string) bool {
	_, ok := a.locate(path)
	return ok
}

// Opening a named pipe must not wait for its writer.
const readOnly = os.O_RDONLY | syscall.O_NONBLOCK

// open returns a file, and how far its bytes have moved in it if it is a result that was placed.
func (a *Access) open(path string, version Version) (file *os.File, shift int64, err error) {
	if a.Inputs != nil && a.Inputs(path) {
		file, err = os.OpenFile(path, readOnly, 0)
		return file, 0, explain(path, err, missing(err) && (version.Mount == 0 || wouldBeHere(path, version)))
	}
	at, ok := a.locate(path)
	if !ok {
		return nil, 0, &Error{path, ErrOutOfReach, "it is in no folder that was shared"}
	}
	root, err := os.OpenRoot(at.folder)
	if err != nil {
		return nil, 0, explain(path, err, at.witness == "")
	}
	defer root.Close()
	file, err = root.OpenFile(at.name, readOnly, 0)
	if !missing(err) {
		return file, 0, explain(path, err, false)
	}
	if name, shift, ok := readNote(root, at.name); ok {
		file, err = root.OpenFile(name, readOnly, 0)
		if whole, partial := strings.CutSuffix(name, ".partial.npy"); partial && missing(err) { // a replay has completed it
			file, err = root.OpenFile(whole+".npy", readOnly, 0)
		}
		return file, shift, explain(filepath.Join(at.folder, name), err, true)
	}
	witnessed := at.witness == "" || len(namesIn(root, at.witness)) > 0
	if at.witness == wholeShare { // which may have mounts beneath it
		witnessed = witnessed && wouldBeHere(path, version)
	}
	return nil, 0, explain(path, err, witnessed)
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// explain makes an Error of a failed call. Only a file that is known to be gone counts as changed.
func explain(path string, err error, known bool) error {
	if err == nil {
		return nil
	}
	if known && missing(err) {
		return &Error{path, ErrChanged, "it is gone"}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &Error{path, ErrOutOfReach, err.Error()}
}

// ReadAt is a Source. With an empty p it only checks the file.
func (a *Access) ReadAt(path string, version Version, p []byte, offset int64) error {
	file, shift, err := a.open(path, version)
	if err != nil {
		return err
	}
	defer file.Close()
	if check(path, file, version) != nil { // which may go by what this machine remembers
		if err := checkAfresh(path, file, version); err != nil {
			return err
		}
	}
	_, err = file.ReadAt(p, shift+offset)
	if a.Disk.Has(path) || a.Results.Has(path) {
		uncacheRead(file, shift+offset, int64(len(p)))
	}
	if version != (Version{}) {
		if err := checkAfresh(path, file, version); err != nil {
			return err
		}
	}
	if errors.Is(err, io.EOF) {
		return &Error{path, ErrChanged, "it is too short"}
	}
	return explain(path, err, false)
}

// uncacheRead frees the pages of what is seldom read twice. The next file then gets them, and not fresh ones, which cost far more.
func uncacheRead(file *os.File, offset, size int64) {
	// The system frees only whole groups of pages, so a small file goes at once, when its end has been read.
	const small = 8 * Block
	if info, err := file.Stat(); err == nil && info.Size() <= small && offset+size == info.Size() {
		uncache(file, 0, info.Size())
	} else if size > Block {
		uncache(file, offset, size)
	}
}

// Name is what a person calls the file that has a path's bytes now.
func (a *Access) Name(path string) string {
	if file, _, err := a.open(path, Version{}); err == nil {
		defer file.Close()
		return filepath.Clean(file.Name())
	}
	if at, ok := a.locate(path); ok {
		return filepath.Join(at.folder, at.name)
	}
	return path
}

// enter opens the folder that confines a path, and returns the path from there.
func (a *Access) enter(path string) (*os.Root, string, error) {
	at, ok := a.locate(path)
	if !ok {
		return nil, "", &Error{path, ErrOutOfReach, "it is in no folder that was shared"}
	}
	root, err := os.OpenRoot(at.folder)
	return root, at.name, err
}

// in calls use with what enter returns. Where the folder or the file is missing, nothing is to be done.
func (a *Access) in(path string, use func(root *os.Root, name string) error) error {
	root, name, err := a.enter(path)
	if err == nil {
		err = errors.Join(use(root, name), root.Close())
	}
	if missing(err) {
		return nil
	}
	return err
}

// Remove removes a file that this process wrote.
func (a *Access) Remove(path string) error { return a.in(path, (*os.Root).Remove) }
