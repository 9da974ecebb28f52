package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/sizeclass"
)

// A file in memory is laid out as an executor maps it: with a margin, which takes no room, at each end.

// roomFor rounds up to one of four sizes between powers of two, so that files can take each other's place.
func roomFor(size int64) int64 { return sizeclass.Round(size, 4, disk.Page) }

// makeInMemory returns a file with so much room between its margins. It may hold earlier data.
func makeInMemory(root *os.Root, name string, room int64) (*os.File, error) {
	length := room + 2*executor.Margin
	if spare := takeSpare(root, name, length); spare != nil {
		return spare, nil
	}
	if disk.Of(root.Name()).Room() < room {
		return nil, fmt.Errorf("%s: %w", root.Name(), syscall.ENOSPC)
	}
	file, err := root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	// Without its pages, a write through a mapping could fault.
	if err := errors.Join(file.Truncate(length), allocate(file, executor.Margin, room)); err != nil {
		return nil, errors.Join(err, file.Close(), root.Remove(name))
	}
	return file, nil
}

// CreateInMemory returns a file of the spool in memory, for an executor to put size bytes of outputs in.
func (a *Access) CreateInMemory(path string, size int64) (*os.File, error) {
	root, name, err := a.enter(path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return makeInMemory(root, name, roomFor(size))
}

// Locate returns the system's name for the file of a range of the spool in memory, if this machine has all of it.
func (a *Access) Locate(at Range) (path string, ok bool) {
	if !a.Memory.Has(at.Path) {
		return "", false
	}
	root, name, err := a.enter(at.Path)
	if err != nil {
		return "", false
	}
	defer root.Close()
	info, err := root.Lstat(name)
	return filepath.Join(root.Name(), name), err == nil && info.Mode().IsRegular() && at.Offset >= 0 && at.Size <= info.Size()-at.Offset
}

// Shared is memory of this process that others can map.
type Shared struct {
	Data    []byte // valid until Release
	File    string // as the system names it
	Offset  int64  // of the Data there
	Release func() // is called once
	path    string // as a record names the file
}

// sharedName is that of the one file in a Shared's folder. No run recycles it.
const sharedName = "shared"

// IsShared reports whether a path is that of a Shared.
func IsShared(path string) bool { return InSpool(path) && filepath.Base(path) == sharedName }

// Alloc makes shared memory in a folder of its own.
func (s Spool) Alloc(key string, size int64) (*Shared, error) {
	if s.Dir == "" || size < 1 {
		return nil, fmt.Errorf("cannot make %d bytes of shared memory on this system", size)
	}
	leave, err := s.Occupy(key)
	if err != nil {
		return nil, err
	}
	at := Range{Path: s.Path(key, sharedName), Offset: executor.Margin, Size: size}
	if err := s.in(func(root *os.Root) error {
		file, err := makeInMemory(root, key+"/"+sharedName, (size+disk.Page-1)/disk.Page*disk.Page)
		if err != nil {
			return err
		}
		return file.Close()
	}); err != nil {
		leave()
		return nil, fmt.Errorf("making %d bytes of shared memory: %w", size, err)
	}
	mapping, ok := (&Access{Memory: s}).Map(at)
	if !ok {
		leave()
		return nil, fmt.Errorf("cannot map %d bytes of shared memory", size)
	}
	return &Shared{mapping.Data, filepath.Join(s.Dir, key, sharedName), at.Offset, func() { mapping.Release(); leave() }, at.Path}, nil
}

// Find returns the range of data, if all of it lies in this memory.
func (s *Shared) Find(data []byte) (Range, bool) {
	offset := address(data) - address(s.Data)
	if offset > uintptr(len(s.Data)) || len(data) > len(s.Data)-int(offset) {
		return Range{}, false
	}
	return Range{Path: s.path, Offset: s.Offset + int64(offset), Size: int64(len(data))}, true
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }
