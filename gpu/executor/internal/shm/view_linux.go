package shm

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// View returns a read-only segment of the pages that hold some bytes of any file,
// and takes the file over. It ends with its Release.
func (p *Pool) View(file *os.File, offset, size int64) (*Segment, error) {
	within := offset % int64(os.Getpagesize())
	window := Window{offset - within, within + size}
	mapping, err := MapWindow(file, window)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return p.add(&Segment{file: file, mapping: mapping, window: window}), nil
}

// MapWindow maps a part of a file between margins of zeros. The file may be closed afterwards.
func MapWindow(file *os.File, w Window) (Mapping, error) {
	mapping, err := mapGuarded(-1, int(w.Size)+2*Margin, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_, err = unix.MmapPtr(int(file.Fd()), w.Offset, unsafe.Pointer(&mapping[Margin]), uintptr(w.Size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		mapping.Unmap()
		return nil, os.NewSyscallError("mmap", err)
	}
	return mapping, nil
}
