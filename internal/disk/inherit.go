package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	groupBits  = 0o070
	otherBits  = 0o007
	groupWrite = 0o020
	otherWrite = 0o002
)

// Inherit gives a new file or folder the group and the permissions of the folder that has it, whatever
// the umask, if other users may write in that. A file system that has no permissions stays as it is.
func Inherit(file, folder *os.File) {
	above, err := folder.Stat()
	if err != nil || above.Mode()&(groupWrite|otherWrite) == 0 {
		return
	}
	info, err := file.Stat()
	if err != nil {
		return
	}
	mode := above.Mode() & (fs.ModePerm | fs.ModeSetgid | fs.ModeSticky)
	// The members of any other group are just others to the folder.
	otherGroup := groupOf(info) != groupOf(above) && file.Chown(-1, groupOf(above)) != nil
	switch list := readACL(folder, accessACL); {
	case readACL(folder, defaultACL) != nil: // which the system has used in place of the umask
		return
	case list != nil: // the mode's group bits then only bound the list, and the group itself may have less
		if otherGroup {
			list.setGroup(mode & otherBits)
		}
		if list.give(file) != nil {
			return
		}
	case otherGroup:
		mode = mode&^groupBits | mode&otherBits<<3
	}
	if !info.IsDir() {
		if mode&fs.ModeSticky != 0 { // there users may not change each other's files
			mode &^= groupWrite | otherWrite
		}
		mode &= 0o666
	}
	_ = file.Chmod(mode)
}

// InheritInGroup is Inherit for the user's own outputs. They follow the umask, except in a group's folder: one that is setgid.
func InheritInGroup(path string) { inheritFrom(filepath.Dir(path), path) }

func inheritFrom(dir, path string) {
	if info, err := os.Stat(dir); err != nil || info.Mode()&fs.ModeSetgid == 0 {
		return
	}
	if info, err := os.Lstat(path); err != nil || info.Mode()&fs.ModeSymlink != 0 { // its target is not in the folder
		return
	}
	folder, err := os.Open(dir)
	if err != nil {
		return
	}
	defer folder.Close()
	if file, err := os.Open(path); err == nil {
		Inherit(file, folder)
		_ = file.Close()
	}
}

// MkdirInState makes a folder in the StateFolder of an output folder. It goes by the
// output folder, which may have been opened or closed since the StateFolder was made.
func MkdirInState(dir, name string) error {
	state := filepath.Join(dir, StateFolder)
	if err := MkdirAll(state); err != nil {
		return err
	}
	InheritInGroup(state)
	if err := os.MkdirAll(filepath.Join(state, name), 0o777); err != nil {
		return err
	}
	inheritFrom(dir, filepath.Join(state, name))
	return nil
}

// MkdirAll is os.MkdirAll with InheritInGroup for each folder that it makes.
func MkdirAll(path string) error {
	path = filepath.Clean(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return os.MkdirAll(path, 0o777)
	}
	if err := MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	InheritInGroup(path)
	return nil
}
