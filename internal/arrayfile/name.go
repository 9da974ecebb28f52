package arrayfile

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/disk"
)

// hdf5Extensions are those of files that must be HDF5. Any other is known by its signature.
var hdf5Extensions = []string{".h5", ".hdf5", ".nxs"}

// SplitKey parts "data.npz:x", "data.h5:/x[2]" or "data.npy[2]" into the path and the key, which
// has the index too. Other names have no key, and nor has a file that exists as it is named in a folder.
func SplitKey(folder, name string) (path, key string) {
	exists := func(path string) bool {
		_, err := os.Stat(disk.From(folder, path))
		return err == nil
	}
	if !strings.ContainsAny(name, ":[") || exists(name) {
		return name, ""
	}
	whole, index := cutIndex(name)
	for i := strings.LastIndexByte(whole, ':'); i >= 0; i = strings.LastIndexByte(whole[:i], ':') {
		path, key = name[:i], name[i+1:]
		isPattern := strings.ContainsAny(path, "*?{") && strings.HasPrefix(key, "/")
		hasKeys := extension(path) == ".npz" || slices.Contains(hdf5Extensions, extension(path))
		if !exists(whole) && (hasKeys || isPattern || !Known(whole) && exists(path)) {
			return path, key
		}
	}
	if Known(whole) || exists(whole) || strings.ContainsAny(index, "*:,") {
		return whole, index
	}
	return name, ""
}

// JoinKey is the inverse of SplitKey.
func JoinKey(path, key string) string {
	if within, _ := cutIndex(key); within == "" {
		return path + key
	}
	return path + ":" + key
}

// SplitIndex parts a key from its index. Brackets that are no index may be part of an array's name, or of a pattern for it.
func SplitIndex(key string) (within, index string) {
	within, index = cutIndex(key)
	if _, err := parseIndex(index); err != nil && within != "" && !strings.ContainsAny(index, "*:,") {
		return key, ""
	}
	return within, index
}

// cutIndex parts a name from the brackets at its end.
func cutIndex(name string) (rest, index string) {
	if i := strings.LastIndexByte(name, '['); i >= 0 && strings.HasSuffix(name, "]") && !strings.Contains(name[i:], "/") {
		return name[:i], name[i:]
	}
	return name, ""
}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// Known reports whether a path has the extension of a format that is read.
func Known(path string) bool {
	inZarr := strings.Contains(strings.ToLower(filepath.ToSlash(path))+"/", ".zarr/")
	return inZarr || readers[extension(path)] != nil || slices.Contains(hdf5Extensions, extension(path))
}

// Stem is a slash-separated file's name without its folders and extension.
func Stem(file string) string {
	_, name := path.Split(file)
	return strings.TrimSuffix(name, path.Ext(name))
}
