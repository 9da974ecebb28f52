package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/disk"
)

// Results is where workers write the results of a run in place: a hidden folder
// of the run's own, within its output folder. The zero Results is nowhere.
type Results struct {
	Folder string // absolute
	Key    string
}

const resultsPrefix = "results-"

func (r Results) dir() string {
	if r.Folder == "" {
		return ""
	}
	return filepath.Join(r.Folder, disk.StateFolder, resultsPrefix+r.Key)
}

// Path names a file of results.
func (r Results) Path(name string) string { return filepath.Join(r.dir(), name) }

// Has reports whether a path is one of Path.
func (r Results) Has(path string) bool {
	return r.Folder != "" && path == r.Path(filepath.Base(path)) && filepath.Dir(path) == r.dir()
}

// Make makes the hidden folder, and those above it.
func (r Results) Make() error {
	if r.Folder == "" {
		return nil
	}
	if err := disk.MkdirInState(r.Folder, filepath.Base(r.dir())); err != nil {
		return err
	}
	return errors.Join(SyncFolder(filepath.Dir(r.dir())), SyncFolder(r.Folder), SyncParent(r.Folder))
}

// SyncParent makes a folder's own name durable, where this user may read the folder above.
func SyncParent(path string) error {
	if err := SyncFolder(filepath.Join(path, "..")); !errors.Is(err, os.ErrPermission) {
		return err
	}
	return nil
}

// inResults calls use with the hidden folder's name in a root, if this process can reach it.
func (a *Access) inResults(results Results, use func(root *os.Root, dir string) error) error {
	if results.Folder == "" {
		return nil
	}
	err := a.in(results.Path("file"), func(root *os.Root, name string) error { return use(root, filepath.Dir(name)) })
	if errors.Is(err, ErrOutOfReach) {
		return nil
	}
	return err
}

// RemoveResults removes the hidden folder. Results that were placed stay where they are.
func (a *Access) RemoveResults(results Results) error { return a.inResults(results, removeFolder) }

// RemoveOrphans removes the files in the hidden folder that no record names.
func (a *Access) RemoveOrphans(results Results, orphan func(name string) bool) error {
	return a.inResults(results, func(root *os.Root, dir string) error { return removeOrphans(root, dir, orphan) })
}

// A Move says that the bytes of a file of results are now in another file of the output folder too.
type Move struct {
	Path  string
	Name  string // of the other file, from the output folder
	Shift int64  // how much further on they are there
}

// noteSuffix ends the name of a note that stands in for a file of results, and says where its bytes went.
const noteSuffix = ".moved"

// Place replaces files of the run's own results with notes, so that their bytes are on disk only once.
func (a *Access) Place(moves []Move) error {
	return a.inResults(a.Results, func(root *os.Root, dir string) error {
		for _, m := range moves {
			if !a.Results.Has(m.Path) {
				return fmt.Errorf("%s is not a result of this run", m.Path)
			}
			note := fmt.Appendf(nil, "%d %s", m.Shift, filepath.ToSlash(m.Name))
			if err := writeIn(root, filepath.Join(dir, filepath.Base(m.Path)+noteSuffix), note); err != nil {
				return err
			}
		}
		if err := SyncAll(a.Results.Folder); errors.Is(err, errors.ErrUnsupported) {
			return nil // the notes might not outlast a crash, so the files stay
		} else if err != nil {
			return err
		}
		for _, m := range moves {
			if err := root.RemoveAll(filepath.Join(dir, filepath.Base(m.Path))); err != nil {
				return err
			}
		}
		return nil
	})
}

// readNote returns the name, in the same root, of the file that has a placed result's bytes.
func readNote(root *os.Root, result string) (name string, shift int64, ok bool) {
	dir := filepath.Dir(result)
	if !strings.HasPrefix(filepath.Base(dir), resultsPrefix) {
		return "", 0, false
	}
	file, err := root.OpenFile(result+noteSuffix, readOnly, 0)
	if err != nil {
		return "", 0, false
	}
	defer file.Close()
	note := make([]byte, disk.Page)
	n, _ := file.Read(note) // what cannot be read does not parse
	number, name, _ := strings.Cut(string(note[:n]), " ")
	shift, err = strconv.ParseInt(number, 10, 56)
	return filepath.Join(dir, "..", "..", name), shift, err == nil && filepath.IsLocal(name)
}

// Link gives a file of the run's own results a second name, if it is as its worker left it.
func (a *Access) Link(result Range, to string) bool {
	if !a.Results.Has(result.Path) {
		return false
	}
	info, err := os.Lstat(result.Path)
	return err == nil && info.Mode().IsRegular() && result.Version.compare(VersionOf(info)) == identical && os.Link(result.Path, to) == nil
}
