package outdir

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}

// startWriteBack sends a large part of a file to the disk while the run goes on,
// which leaves less for the sync at its end. That sync reports any error.
func startWriteBack(f *os.File, offset, size int64) {
	if size >= 1<<20 {
		_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
	}
}
