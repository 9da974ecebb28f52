package files

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/panics"
)

// A File is a range that is being written. It is for one goroutine.
type File struct {
	root   *os.Root
	name   string
	file   *os.File
	direct *DirectWriter // nil for a file that is written through the cache
	// A file in memory is mapped instead, and nothing of it is synced or summed.
	memory *executor.Memory
	sums   summer
	at     Range
	failed error
}

// A Layout is how a new file is laid out.
type Layout struct {
	Gap, Size int64 // the bytes before the range, and the room that it needs
	// Final is set for a file that is not about to be read.
	Final bool
}

// Create makes a new file. Its folder must exist: that is how a run's submitter says that it can be used.
func (a *Access) Create(path string, l Layout) (*File, error) {
	root, name, err := a.enter(path)
	if err != nil {
		return nil, err
	}
	f := &File{root: root, name: name, at: Range{Path: path, Offset: l.Gap}}
	create := f.create
	if a.Memory.Has(path) {
		create = f.createInMemory
	}
	if err := create(l.Size); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	if l.Final && f.memory == nil {
		f.direct = NewDirectWriter(f.file, l.Gap)
	}
	return f, nil
}

func (f *File) createInMemory(size int64) error {
	f.at.Offset = executor.Margin
	file, err := makeInMemory(f.root, f.name, roomFor(size))
	if err != nil {
		return err
	}
	f.memory, err = executor.Map(file)
	if err != nil {
		return errors.Join(err, f.root.Remove(f.name))
	}
	return nil
}

func (f *File) create(size int64) (err error) {
	if disk.Of(filepath.Join(f.root.Name(), filepath.Dir(f.name))).Room() < size {
		return fmt.Errorf("%s: %w", f.root.Name(), syscall.ENOSPC)
	}
	f.file, err = createIn(f.root, f.name, os.O_EXCL)
	return err
}

// createIn makes a file that is as open to other users as its folder.
func createIn(root *os.Root, name string, flag int) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|flag, 0o666)
	if err == nil {
		inherit(root, name, file)
	}
	return file, err
}

func inherit(root *os.Root, name string, file *os.File) {
	if folder, err := root.Open(filepath.Dir(name)); err == nil {
		disk.Inherit(file, folder)
		_ = folder.Close()
	}
}

// writeIn is os.Root.WriteFile for such a file.
func writeIn(root *os.Root, name string, data []byte) error {
	file, err := createIn(root, name, os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func (f *File) Write(p []byte) (int, error) {
	switch {
	case f.failed != nil:
	case f.memory != nil:
		if copy(f.memory.Bytes()[f.at.Size:], p) < len(p) {
			f.failed = io.ErrShortWrite
		}
	case f.direct != nil:
		summing := panics.NewGroup() // while the disk takes the same bytes
		summing.Go(func() error { f.sums.add(p); return nil })
		_, err := f.direct.Write(p)
		f.failed = errors.Join(err, summing.Wait())
	default:
		f.failed = f.writeCached(p)
	}
	if f.failed != nil {
		return 0, f.failed
	}
	f.at.Size += int64(len(p))
	return len(p), nil
}

// writeCached sums each piece while it is in the processor's cache, and has the disk take it during the next.
func (f *File) writeCached(p []byte) error {
	offset := f.at.Offset + f.at.Size
	for piece := range slices.Chunk(p, BufferSize/2) {
		if _, err := f.file.WriteAt(piece, offset); err != nil {
			return err
		}
		f.sums.add(piece)
		if len(piece) == BufferSize/2 {
			startWriting(f.file, offset, len(piece))
		}
		offset += int64(len(piece))
	}
	return nil
}

// Commit closes the file. When it returns, the bytes and the file's name are on disk.
func (f *File) Commit() (Range, error) {
	if err := f.finish(); err != nil {
		f.Abandon()
		return Range{}, err
	}
	return f.at, f.root.Close()
}

func (f *File) close() error {
	if f.memory == nil {
		return f.file.Close()
	}
	f.memory.Release()
	return nil
}

// finish syncs and closes the file.
func (f *File) finish() error {
	if f.failed != nil {
		return f.failed
	}
	if f.memory != nil {
		return f.close()
	}
	if f.direct != nil {
		if err := f.direct.Close(); err != nil {
			return err
		}
	}
	// The name and the bytes each wait for the disk, and neither for the other.
	naming := panics.NewGroup()
	naming.Go(func() error { return syncFolder(f.root.Open(filepath.Dir(f.name))) })
	if err := errors.Join(f.file.Sync(), naming.Wait()); err != nil {
		return err
	}
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	f.sums.endBlock()
	f.at.Sums, f.at.Version = f.sums.sums, VersionOf(info)
	return f.close()
}

// Failed returns the error of a write, which is then the cause of whatever its caller made of it.
func (f *File) Failed() error { return f.failed }

// Abandon removes the file. What it cannot remove goes with its run.
func (f *File) Abandon() {
	_ = f.close()
	_ = f.root.Remove(f.name)
	_ = f.root.Close()
}

// Full reports whether an error is that of a disk, or a quota, with no room.
func Full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// SyncFolder makes the names in a folder durable.
func SyncFolder(path string) error { return syncFolder(os.Open(path)) }

func syncFolder(dir *os.File, err error) error {
	if err != nil {
		return err
	}
	defer dir.Close()
	if runtime.GOOS == "windows" { // which has no such call
		return nil
	}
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
	err = os.Link(file.Name(), path)
	if err != nil && !errors.Is(err, os.ErrExist) { // some file systems have no links
		err = renameOnce(file.Name(), path)
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return SyncFolder(dir)
}

// renameOnce is os.Rename that replaces no file. The new name is empty for a moment.
func renameOnce(from, to string) error {
	claim, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(claim.Close(), os.Rename(from, to))
}
