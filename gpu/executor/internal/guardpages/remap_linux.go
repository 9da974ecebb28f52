//go:build amd64 || arm64

package guardpages

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CanRemap reports whether the system can move the pages of shared memory, as Linux can from 5.13.
func CanRemap() bool { return canRemap() }

var canRemap = sync.OnceValue(func() bool {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	defer unix.Munmap(pages) //nolint:errcheck // it fails only for a bad address
	return movePages(pages[size:], pages[:size]) == nil
})

// Remap makes an open window, from an offset on, the same memory as whole pages that are shared with another process.
func (z *Zone) Remap(at int64, shared []byte) error { return movePages(z.Bytes()[at:], shared) }

// UndoRemap gives the window fresh memory of its own again.
func (z *Zone) UndoRemap(at int64, shared []byte) error {
	window := z.Bytes()[at:][:len(shared)]
	if err := movePages(shared, window); err != nil {
		return err
	}
	if err := wipe(window); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	return open(window)
}

// movePages maps from's memory at to as well. The entries of the page table go along, which spares their faults.
func movePages(to, from []byte) error {
	const flags = unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED | unix.MREMAP_DONTUNMAP
	_, err := unix.MremapPtr(unsafe.Pointer(&from[0]), uintptr(len(from)), unsafe.Pointer(&to[0]), uintptr(len(from)), flags)
	return os.NewSyscallError("mremap", err)
}
