//go:build unix

package outdir

import (
	"io/fs"
	"syscall"
)

// identity is the same for all names of one file, and seldom for two files.
func identity(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }
