package catalog

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// A Zarr array is a folder, and a reader takes a chunk that it lacks for one that was left empty. So the
// ledger and the manifest count it as one file, which is only ever moved, replaced and removed as a whole.

// IsZarr reports whether an output's path is that of a Zarr array.
func IsZarr(path string) bool { return filepath.Ext(path) == ".zarr" }

// zarrInfo describes a folder as a file with the bytes of all those in it, and their latest times.
type zarrInfo struct {
	fs.FileInfo
	version disk.Version // whose Inode is a hash of the files
}

func (z zarrInfo) Size() int64        { return z.version.Size }
func (z zarrInfo) ModTime() time.Time { return time.Unix(0, z.version.Modified) }
func (z zarrInfo) Mode() fs.FileMode  { return z.FileInfo.Mode().Perm() }
func (z zarrInfo) IsDir() bool        { return false }

// Lstat is os.Lstat for the output folder's files.
func Lstat(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() || !IsZarr(path) {
		return info, err
	}
	names, err := PartsOf(path)
	if err != nil {
		return nil, err
	}
	var all disk.Version
	hash := fnv.New64a()
	for _, name := range names {
		part, err := os.Lstat(filepath.Join(path, name))
		if err != nil {
			return nil, err
		}
		v := disk.VersionOf(part)
		all.Size, all.Modified, all.Changed = all.Size+v.Size, max(all.Modified, v.Modified), max(all.Changed, v.Changed)
		_, _ = fmt.Fprintln(hash, name, v.Unlinked()) // a hash takes every write
	}
	all.Inode = hash.Sum64()
	return zarrInfo{info, all}, nil
}

// VersionOf is disk.VersionOf for what Lstat returns.
func VersionOf(info fs.FileInfo) disk.Version {
	if z, ok := info.(zarrInfo); ok {
		return z.version
	}
	return disk.VersionOf(info)
}

// PartsOf lists the files under a Zarr array, in order. Any other file has one part, with an empty name.
func PartsOf(path string) (names []string, _ error) {
	if !IsZarr(path) {
		return []string{""}, nil
	}
	err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	return names, err
}

// WithPart adds a file to the sum of a folder, in any order.
func WithPart(all files.Sum, name string, part files.Sum) files.Sum {
	var named files.Sum
	_, _ = named.Write([]byte(name)) // a sum takes every write
	return files.Sum{CRC: all.CRC + named.Then(part).CRC, Bytes: all.Bytes + part.Bytes}
}

// SumOf reads a file, or all those of a Zarr array.
func SumOf(path string) (all files.Sum, _ error) {
	names, err := PartsOf(path)
	if err != nil {
		return all, err
	}
	for _, name := range names {
		part, err := sumOfPart(filepath.Join(path, name))
		if err != nil {
			return all, err
		}
		all = WithPart(all, name, part)
	}
	return all, nil
}
