package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Spool is a folder with a folder for each run that has large bodies. Its Dir is empty where there is none.
type Spool struct {
	Dir    string
	prefix string // of the paths that records have for its files
}

const (
	diskPrefix   = "spool/"
	memoryPrefix = "memory/"
	// ownerFile says whose folder it is in.
	ownerFile = "owner"
	// sizeFile has the bytes of a folder that takes no more files.
	sizeFile = "size"
)

// OnDisk returns the spool in a folder.
func OnDisk(dir string) Spool { return Spool{dir, diskPrefix} }

// Path names a file of a run in a way that holds wherever the spool is mounted.
func (s Spool) Path(key, name string) string { return s.prefix + key + "/" + name }

// Has reports whether a path is one of Path.
func (s Spool) Has(path string) bool { return strings.HasPrefix(path, s.prefix) && s.prefix != "" }

// InSpool reports whether a path is in a spool of either kind.
func InSpool(path string) bool {
	return strings.HasPrefix(path, diskPrefix) || strings.HasPrefix(path, memoryPrefix)
}

// Make gives a run its folder.
func (s Spool) Make(key, owner string) error {
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := makeOwned(root, key, owner); err != nil { // no file may go into a folder that might not outlast a crash
		return errors.Join(err, root.RemoveAll(key))
	}
	return nil
}

// makeOwned makes a folder that is as open to other users as the one above, with its ownerFile.
func makeOwned(root *os.Root, name, owner string) error {
	if err := root.Mkdir(name, 0o777); err != nil {
		return err
	}
	folder, err := root.Open(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	inherit(root, name, folder)
	if err := writeIn(root, filepath.Join(name, ownerFile), []byte(owner)); err != nil {
		return err
	}
	return syncFolder(root.Open("."))
}

// in calls use with the spool's root. A spool that is not there has nothing to be done in it.
func (s Spool) in(use func(*os.Root) error) error {
	root, err := os.OpenRoot(s.Dir)
	if err == nil {
		err = errors.Join(use(root), root.Close())
	}
	if missing(err) {
		return nil
	}
	return err
}

// Remove removes a run's folder.
func (s Spool) Remove(key string) error {
	return s.in(func(root *os.Root) error { return removeFolder(root, key) })
}

// removeFolder outlasts the workers that are still adding files to a folder.
func removeFolder(root *os.Root, name string) (err error) {
	for range 16 {
		err = root.RemoveAll(name)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

// Owners returns what Make was told of each run's folder, by key.
func (s Spool) Owners() (map[string]string, error) {
	owners := map[string]string{}
	return owners, s.in(func(root *os.Root) error {
		entries, err := fs.ReadDir(root.FS(), ".")
		for _, e := range entries {
			if owner, err := root.ReadFile(filepath.Join(e.Name(), ownerFile)); err == nil {
				owners[e.Name()] = string(owner)
			}
		}
		return err
	})
}

// Used is the bytes of all runs' files.
func (s Spool) Used() (total int64, err error) {
	err = s.in(func(root *os.Root) error {
		entries, err := fs.ReadDir(root.FS(), ".")
		for _, e := range entries {
			size, final := finalSize(root, e.Name())
			if !final {
				size = folderSize(root, e.Name())
			}
			total += size
		}
		return err
	})
	return total, err
}

func finalSize(root *os.Root, key string) (int64, bool) {
	text, _ := root.ReadFile(filepath.Join(key, sizeFile))
	size, err := strconv.ParseInt(string(text), 10, 56)
	return size, err == nil
}

// folderSize leaves out what is removed while it counts.
func folderSize(root *os.Root, name string) (total int64) {
	entries, _ := fs.ReadDir(root.FS(), name)
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

// Settled reports whether a run has no folder, or Settle has been through it.
func (s Spool) Settled(key string) bool {
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return true
	}
	defer root.Close()
	_, final := finalSize(root, key)
	_, err = root.Stat(key)
	return final || err != nil
}

// Settle removes the files of a complete run that no record names, and notes the size of the rest.
func (s Spool) Settle(key string, orphan func(name string) bool) error {
	return s.in(func(root *os.Root) error {
		if err := removeOrphans(root, key, orphan); err != nil {
			return err
		}
		size := strconv.FormatInt(folderSize(root, key), 10)
		if err := writeIn(root, filepath.Join(key, sizeFile), []byte(size)); !Full(err) {
			return err
		}
		return nil
	})
}

func removeOrphans(root *os.Root, folder string, orphan func(name string) bool) error {
	entries, err := fs.ReadDir(root.FS(), filepath.ToSlash(folder))
	for _, e := range entries {
		if err == nil && orphan(e.Name()) {
			err = root.RemoveAll(filepath.Join(folder, e.Name()))
		}
	}
	return err
}
