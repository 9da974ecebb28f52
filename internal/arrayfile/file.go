// Package arrayfile reads and writes the array files that users have: .npy,
// .npz, HDF5, TIFF, .png and raw .bin.
//
// Reading takes two steps. Open checks a file's header and keeps nothing open,
// so a hundred thousand files can be checked before any is sent. WriteTo then
// streams the elements as a kernel wants them: in the input's type,
// little-endian and in C order.
package arrayfile

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
)

// Limits on what a file may claim. Each is checked against the header alone.
const (
	maxHeaderBytes   = 1 << 20  // of a .npy header
	maxNesting       = 32       // of the lists and tuples in it
	maxRank          = 64       // as in NumPy
	maxRecordBytes   = 16 << 20 // of one structured item
	maxInflatedBytes = 16 << 30 // of a compressed array in a .npz
	maxDecodedBytes  = 1 << 30  // of a PNG, or of the part of a TIFF or dataset that is decoded at once
)

// Input is the declared array that a file is read for.
type Input struct {
	Name string // also the key to look for in a .npz or HDF5 file
	Type graph.Type
	Rank int
	Last int // the size of the last axis where it is a constant, else 0
	// Folder is where the file was named, if not in the working one.
	Folder string
}

// File is an array file whose header has been checked.
type File struct {
	Path string // as it was typed
	// Shape is that of the array which WriteTo writes. For a raw file it is
	// the number of elements.
	Shape []int

	key     string // within a .npz or HDF5 file
	input   Input
	source  source
	cuts    []int64 // where each section but the first starts, in bytes of stored elements
	from    dtype
	notes   []string
	version disk.Version
	symlink bool
	held    *Held // nil for a file

	picture    bool // its first axis never counts jobs
	linked     bool
	memory     int64 // what decoding holds
	contiguous bool  // the stored elements are in C order from offset on
	offset     int64
}

var errChanged = errors.New("the file changed while it was being submitted; wait until it is written, and try again")

// SplitKey parts "data.npz:x" or "data.h5:/x" into the path and the key. Other
// names have no key, and nor has a file that exists as it is named in a folder.
func SplitKey(folder, name string) (path, key string) {
	for i := strings.LastIndexByte(name, ':'); i >= 0; i = strings.LastIndexByte(name[:i], ':') {
		if !slices.Contains([]string{".npz", ".h5", ".hdf5", ".nxs"}, extension(name[:i])) {
			continue
		}
		if _, err := os.Stat(disk.From(folder, name)); err != nil {
			return name[:i], name[i+1:]
		}
	}
	return name, ""
}

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// Open checks that the file at path, or the array called key in it, can be
// read for in. It does not compare shapes. Its errors name the file.
func Open(path, key string, in Input) (*File, error) {
	f, err := inspect(path, key, in)
	if err != nil {
		return nil, err
	}
	if err := f.checkType(); err != nil {
		return nil, f.fail(err)
	}
	return f, nil
}

func inspect(path, key string, in Input) (*File, error) {
	f := &File{Path: path, key: key, input: in}
	if err := f.open(); err != nil {
		return nil, f.fail(err)
	}
	return f, nil
}

// open reads the header into f.
func (f *File) open() error {
	// Opening a pipe would wait for a writer, and each file is read twice.
	info, err := os.Lstat(f.Location())
	if f.symlink = err == nil && info.Mode()&os.ModeSymlink != 0; f.symlink {
		info, err = os.Stat(f.Location())
	}
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("is a folder; for a job per file, use --each %s='%s'", f.input.Name, filepath.Join(f.Path, "*"))
	case !info.Mode().IsRegular():
		return errors.New("is not a regular file")
	}
	f.version = disk.VersionOf(info)
	read, ok := readers[extension(f.Path)]
	if !ok {
		return errors.New(recipe(f.Path))
	}
	file, err := os.Open(f.Location())
	if err != nil {
		return err
	}
	defer file.Close()
	f.source, err = read(f, file, info.Size())
	return err
}

var readers = map[string]func(f *File, file *os.File, size int64) (source, error){
	".npy": readNPY,
	".npz": readNPZ,
	".png": readPNG,
	".bin": readRaw,
	".tif": readTIFF, ".tiff": readTIFF, ".btf": readTIFF,
	".h5": readHDF5, ".hdf5": readHDF5, ".nxs": readHDF5,
}

// Known reports whether a path has the extension of a format that is read.
func Known(path string) bool { return readers[extension(path)] != nil }

// String names the file as a user would type it.
func (f *File) String() string {
	if f.key != "" {
		return f.Path + ":" + f.key
	}
	return f.Path
}

// Location is the path at which this process finds the file.
func (f *File) Location() string { return disk.From(f.input.Folder, f.Path) }

// Key names the array within the file, if it has several.
func (f *File) Key() string { return f.key }

// Version is the file's, as Open found it.
func (f *File) Version() disk.Version { return f.version }

// IsSymlink reports whether the last element of its path was a link.
func (f *File) IsSymlink() bool { return f.symlink }

// Stem is a slash-separated file's name without its folders and extension.
func Stem(file string) string {
	_, name := path.Split(file)
	return strings.TrimSuffix(name, path.Ext(name))
}

func (f *File) fail(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == f.Location() {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", f, err)
}

// Raw reports whether the file has no shape of its own.
func (f *File) Raw() bool { return extension(f.Path) == ".bin" }

// Image reports whether the file is a picture, whose first axis never counts jobs.
func (f *File) Image() bool { return f.picture }

// Notes says how the data is changed on its way. The notes do not name the
// file, so those of a whole folder can be merged.
func (f *File) Notes() []string { return f.notes }

// Fields is the NumPy description of a structured item, or else empty.
func (f *File) Fields() string { return f.from.fields }

// Array describes what WriteTo writes. It has no Data.
func (f *File) Array() graph.Array {
	a := graph.Array{Type: f.input.Type, Shape: f.Shape}
	if a.Type == graph.Record {
		a.ItemSize = f.from.size
	}
	return a
}

// product is the size of an array in bytes. It is not ok on overflow, even
// where another axis is empty, so that any part of the shape can be multiplied.
func product(shape []int, itemSize int) (n int64, ok bool) {
	n, empty := int64(itemSize), false
	for _, d := range shape {
		if d == 0 {
			empty = true
			continue
		}
		if n > math.MaxInt64/16/int64(d) {
			return 0, false
		}
		n *= int64(d)
	}
	if empty {
		return 0, true
	}
	return n, true
}

// FormatShape writes a shape or an index as job files do: [512, 512].
func FormatShape(shape []int) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }
