package disk

import (
	"io/fs"
	"syscall"
)

// Of returns the space of a folder's disk. Where that cannot be learned, it has no bound.
func Of(folder string) Space {
	var stat syscall.Statfs_t
	if syscall.Statfs(folder, &stat) != nil || stat.Blocks == 0 {
		return Space{Free: unknown}
	}
	return Space{Size: int64(stat.Blocks) * stat.Frsize, Free: int64(stat.Bavail) * stat.Frsize, ID: stat.Fsid.X__val}
}

func changeOf(info fs.FileInfo) (changed int64, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ctim.Nano(), stat.Ino
}
