package files

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/disk"
)

// A file in memory is laid out as an executor maps it: with a margin, which takes no room, at each end.

// lengthInMemory is the same for files that can take each other's place.
func lengthInMemory(size int64) int64 { return 1<<bits.Len64(uint64(size-1)) + 2*executor.Margin }

// makeInMemory returns a file with room for size bytes after its margin. It may hold earlier data.
func makeInMemory(root *os.Root, name string, length, size int64) (file *os.File, err error) {
	file = takeSpare(root, name, length)
	if file == nil {
		if disk.Of(root.Name()).Room() < size {
			return nil, fmt.Errorf("%s: %w", root.Name(), syscall.ENOSPC)
		}
		file, err = root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
	}
	// Without its pages, a write through a mapping could fault.
	if err := errors.Join(file.Truncate(length), allocate(file, executor.Margin, size)); err != nil {
		return nil, errors.Join(err, file.Close(), root.Remove(name))
	}
	return file, nil
}

// CreateInMemory returns a file of the spool in memory, for an executor to put size bytes of outputs in.
func (r *Reach) CreateInMemory(path string, size int64) (*os.File, error) {
	root, name, err := r.enter(path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return makeInMemory(root, name, lengthInMemory(size), size)
}

// Map returns a range of the spool in memory with no copy, if it can. It is valid until release.
func (r *Reach) Map(at Range) (data []byte, release func(), ok bool) {
	if !r.Memory.Has(at.Path) {
		return nil, nil, false
	}
	root, name, err := r.enter(at.Path)
	if err != nil {
		return nil, nil, false
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, false
	}
	memory, err := executor.Map(file)
	if err != nil {
		return nil, nil, false
	}
	start := at.Offset - executor.Margin
	if start < 0 || at.Size > int64(len(memory.Bytes()))-start {
		memory.Release()
		return nil, nil, false
	}
	return memory.Bytes()[start:][:at.Size:at.Size], memory.Release, true
}

// Shared is memory of this process that others can map.
type Shared struct {
	at      Range
	file    string // as the system names it
	data    []byte
	release func()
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
		file, err := makeInMemory(root, key+"/"+sharedName, (size+Page-1)/Page*Page+2*executor.Margin, size)
		if err != nil {
			return err
		}
		return file.Close()
	}); err != nil {
		leave()
		return nil, fmt.Errorf("making %d bytes of shared memory: %w", size, err)
	}
	data, unmap, ok := (&Reach{Memory: s}).Map(at)
	if !ok {
		leave()
		return nil, fmt.Errorf("cannot map %d bytes of shared memory", size)
	}
	return &Shared{at, filepath.Join(s.Dir, key, sharedName), data, func() { unmap(); leave() }}, nil
}

// Bytes is valid until Release.
func (s *Shared) Bytes() []byte { return s.data }

// File returns where the Bytes lie.
func (s *Shared) File() (path string, offset int64) { return s.file, s.at.Offset }

// Release is called once.
func (s *Shared) Release() { s.release() }

// Find returns the range of data, if all of it lies in this memory.
func (s *Shared) Find(data []byte) (Range, bool) {
	offset := address(data) - address(s.data)
	if offset > uintptr(len(s.data)) || len(data) > len(s.data)-int(offset) {
		return Range{}, false
	}
	return Range{Path: s.at.Path, Offset: s.at.Offset + int64(offset), Size: int64(len(data))}, true
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }
