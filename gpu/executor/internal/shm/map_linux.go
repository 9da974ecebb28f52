package shm

import (
	"os"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

func create(size int, private bool) (*os.File, Mapping, error) {
	if private {
		mapping, err := mapGuarded(-1, size+2*Margin, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err == nil && size >= hugePage {
			_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // only a hint
		}
		return nil, mapping, err
	}
	fd, err := unix.MemfdCreate("clfleet", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "shared memory")
	mapping, err := sealAndMap(file, size+2*Margin)
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, mapping, nil
}

// sealAndMap fixes a file's size, since a child that could shrink it could make its parent fault.
func sealAndMap(file *os.File, size int) (Mapping, error) {
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return nil, err
	}
	return Map(file, true)
}

// Map maps a segment's file. The file may be closed afterwards.
func Map(file *os.File, writable bool) (Mapping, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	protection := unix.PROT_READ
	if writable {
		protection |= unix.PROT_WRITE
	}
	return mapGuarded(int(file.Fd()), int(info.Size()), protection, unix.MAP_SHARED)
}

func mapGuarded(fd, size, protection, flags int) (Mapping, error) {
	mapping, err := unix.Mmap(fd, 0, size, protection, flags)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	page := os.Getpagesize()
	for _, edge := range [][]byte{mapping[:page], mapping[(size-1)/page*page:]} {
		if err := unix.Mprotect(edge, unix.PROT_NONE); err != nil {
			Mapping(mapping).Unmap()
			return nil, os.NewSyscallError("mprotect", err)
		}
	}
	return mapping, nil
}

// Unmap gives the address range back.
func (m Mapping) Unmap() { _ = unix.Munmap(m) }
