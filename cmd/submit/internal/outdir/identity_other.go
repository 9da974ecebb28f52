//go:build !unix

package outdir

import "io/fs"

func identity(info fs.FileInfo) uint64 { return uint64(info.ModTime().UnixNano() ^ info.Size()) }
