package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// memoryFolder is a file system whose files are shared memory.
const memoryFolder = "/dev/shm"

func setDirect(file *os.File, direct bool) error {
	flags := 0
	if direct {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return err
}

func allocate(file *os.File, offset, size int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), 0, offset, size))
}

func uncache(file *os.File, offset, size int64) {
	_ = unix.Fadvise(int(file.Fd()), offset, size, unix.FADV_DONTNEED) // only advice
}

// startWriting leaves less for a sync, which reports any error.
func startWriting(file *os.File, offset int64, size int) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, int64(size), unix.SYNC_FILE_RANGE_WRITE)
}

// SyncAll makes all files of a folder's file system durable, or returns errors.ErrUnsupported.
func SyncAll(folder string) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// isPrivate reports whether a path is a folder that only this user can enter.
func isPrivate(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Mode&(unix.S_IFMT|0o077) == unix.S_IFDIR && int(stat.Uid) == os.Geteuid()
}
