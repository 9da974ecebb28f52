package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	groupBits  = 0o070
	groupWrite = 0o020
	otherWrite = 0o002
)

// Inherit gives a new file or folder the group and the permissions of the folder that has it, whatever
// the umask, if other users may write in that. A file system that has no permissions stays as it is.
func Inherit(file *os.File, folder fs.FileInfo) {
	mode := folder.Mode() & (fs.ModePerm | fs.ModeSetgid | fs.ModeSticky)
	if mode&(groupWrite|otherWrite) == 0 {
		return
	}
	info, err := file.Stat()
	if err != nil {
		return
	}
	if groupOf(info) != groupOf(folder) && file.Chown(-1, groupOf(folder)) != nil {
		mode &^= groupBits &^ info.Mode() // another group gains nothing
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
func InheritInGroup(path string) {
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil || folder.Mode()&fs.ModeSetgid == 0 {
		return
	}
	if file, err := os.Open(path); err == nil {
		Inherit(file, folder)
		_ = file.Close()
	}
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
