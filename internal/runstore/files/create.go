package files

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// A File is a range that is being written. It is for one goroutine.
type File struct {
	root   *os.Root
	name   string
	file   *os.File
	out    io.Writer
	direct *DirectWriter // nil in memory, where nothing is synced or summed
	sums   summer
	at     Range
	failed error
}

// Create makes a new file for size bytes, which start after a gap. The file's
// folder must exist: that is how a run's submitter says that it can be used.
func (r *Reach) Create(path string, gap, size int64) (*File, error) {
	root, name, err := r.enter(path)
	if err != nil {
		return nil, err
	}
	f := &File{root: root, name: name, at: Range{Path: path, Offset: gap, Size: size}}
	if err := f.create(r.Memory.Has(path)); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return f, nil
}

func (f *File) create(inMemory bool) (err error) {
	if inMemory {
		f.file = takeSpare(f.root, f.name, f.at.Size)
	}
	if f.file == nil {
		if Room(filepath.Join(f.root.Name(), filepath.Dir(f.name))) < f.at.Size {
			return fmt.Errorf("%s: %w", f.root.Name(), syscall.ENOSPC)
		}
		f.file, err = f.root.OpenFile(f.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if inMemory {
		f.out = f.file
	} else {
		f.direct = NewDirectWriter(f.file, f.at.Offset)
		f.out = f.direct
	}
	return err
}

func (f *File) Write(p []byte) (int, error) {
	if f.direct != nil {
		f.sums.add(p)
	}
	n, err := f.out.Write(p)
	if err != nil {
		f.failed = err
	}
	return n, err
}

// Commit closes the file. When it returns, the bytes and the file's name are on disk.
func (f *File) Commit() (Range, error) {
	err := f.failed
	if err == nil && f.direct != nil {
		err = f.sync()
	}
	if err == nil {
		err = f.file.Close()
	}
	if err != nil {
		f.Abandon()
		return Range{}, err
	}
	return f.at, f.root.Close()
}

func (f *File) sync() error {
	if err := f.direct.Close(); err != nil {
		return err
	}
	if err := f.file.Sync(); err != nil {
		return err
	}
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	f.sums.endBlock()
	f.at.Sums, f.at.Stamp = f.sums.sums, StampOf(info)
	return SyncFolder(filepath.Join(f.root.Name(), filepath.Dir(f.name)))
}

// Failed returns the error of a write, which is then the cause of whatever its caller made of it.
func (f *File) Failed() error { return f.failed }

// Abandon removes the file. What it cannot remove goes with its run.
func (f *File) Abandon() {
	_ = f.file.Close()
	_ = f.root.Remove(f.name)
	_ = f.root.Close()
}

// Full reports whether an error is that of a disk, or a quota, with no room.
func Full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// SyncFolder makes the names in a folder durable.
func SyncFolder(path string) error {
	if runtime.GOOS == "windows" { // which has no such call
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network file systems refuse this, having nothing to flush.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// WriteOnce makes a private file, whole or not at all, unless there is one.
func WriteOnce(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return SyncFolder(dir)
}
