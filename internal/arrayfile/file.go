// Package arrayfile reads and writes the array files that users have: .npy,
// .npz, HDF5, Zarr, TIFF, PNG, JPEG and raw .bin.
//
// Open turns a file's header into a map of its chunks and keeps nothing open, so
// a hundred thousand files can be checked before any is sent. Workers read that
// map. So does WriteTo, which streams the elements as a kernel wants them: in
// the input's type, little-endian and in C order.
package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/disk"
)

// Limits on what a file may claim. Each is checked against the header alone.
const (
	maxHeaderBytes   = 1 << 20  // of a .npy header
	maxNesting       = 32       // of the lists and tuples in it
	maxInflatedBytes = 16 << 30 // of a compressed array in a .npz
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

// File is an array in a file whose header has been checked.
type File struct {
	Path string // as it was typed
	// Shape is that of the array which WriteTo writes. For a raw file it is the number of elements.
	Shape []int
	// Stars is how many of its first axes were starred.
	Stars int
	// Sliced is what an index without stars takes of the axis that it leaves first. It is zero if there is none.
	Sliced chunks.Range

	input   Input
	key     string // within a .npz or HDF5 file
	index   *index // nil where all of the array is taken
	file    chunks.File
	symlink bool
	held    *Held  // nil for a file
	alias   string // the name of the held array that it stands for, if any

	// Join sets these: its files, and the number of elements up to the end of each.
	members []*File
	ends    []int64

	// A format's reader sets these.
	from  chunks.Type
	array chunks.Array
	notes []string
	// others are the further files that the header was read from, or whose data it produces.
	others []*chunks.File
	// pageRank is how many axes a page has, if the file is one of pictures.
	pageRank int
	// pageAxes is how many axes an index leaves before whole pages, where the input takes one page.
	pageAxes int
	// stream, if set, shows the stored elements in C order, where they can only be read from the start.
	stream func(read func(io.Reader) error) error

	// plain takes the place of array where a range of a file has just what WriteTo writes.
	plain *chunks.Location

	inFolder, extendible bool
	whole                *File // that it has some Rows of, if any
}

// A reader fills in a File from its header. It fits the shape to f.wanted where the format leaves that open.
type reader func(f *File, file *os.File) error

var readers = map[string]reader{
	".npy": readNPY,
	".npz": readNPZ,
	".bin": readRaw,
	".png": readPNG, ".jpg": readJPEG, ".jpeg": readJPEG,
	".tif": readTIFF, ".tiff": readTIFF, ".btf": readTIFF, ".stk": readTIFF,
}

// Open checks that the file at path can be read for in. The key is what SplitKey gives.
// It does not compare shapes. Its errors name the file.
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
	within, text := SplitIndex(key)
	x, err := parseIndex(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", JoinKey(path, key), err)
	}
	f := &File{Path: path, key: within, index: x, input: in}
	err = f.open()
	if f.index != nil && f.key != "" && errors.Is(err, errNoArray) { // the brackets may be part of its name
		if literal := (&File{Path: path, key: key, input: in}); literal.open() == nil {
			return literal, nil
		}
	}
	if err != nil {
		return nil, f.fail(err)
	}
	return f, nil
}

// open reads the header into f, and finds the chunks under its index.
func (f *File) open() error {
	if err := f.readHeader(); err != nil {
		return err
	}
	if err := f.applyIndex(); err != nil {
		return err
	}
	return f.locate()
}

// locate finds the chunks of the array, which has its last shape.
func (f *File) locate() error {
	f.splitComplex()
	f.Shape = f.array.Shape
	if at, ok := f.array.Range(); ok && f.unchanged(f.array.Parts[0].Grid.Type) && !f.HasWriter() {
		f.plain, f.array = &at, chunks.Array{}
		return nil
	}
	var err error
	f.array, err = f.array.Located()
	return err
}

func (f *File) readHeader() error {
	// Opening a pipe would wait for a writer, and each file is read twice.
	f.file.Path = disk.From(f.input.Folder, f.Path)
	info, err := os.Lstat(f.Location())
	if f.symlink = err == nil && info.Mode()&os.ModeSymlink != 0; f.symlink {
		info, err = os.Stat(f.Location())
	}
	switch {
	case err != nil:
		return err
	case info.IsDir():
		f.inFolder = true
		return readZarr(f)
	case !info.Mode().IsRegular():
		return errors.New("is not a regular file")
	}
	f.file.Version = disk.SettledVersionOf(info)
	file, err := os.Open(f.Location())
	if err != nil {
		return err
	}
	defer file.Close()
	read := readers[extension(f.Path)]
	switch {
	case read != nil && f.key != "" && extension(f.Path) != ".npz":
		return fmt.Errorf("it has one array, so %s names nothing in it", f.key)
	case read != nil:
		return read(f, file)
	case slices.Contains(hdf5Extensions, extension(f.Path)) || isHDF5(file):
		return readHDF5(f, file)
	}
	return unknownFormat(f.Path)
}

// name is String without the index.
func (f *File) name() string { return JoinKey(f.Path, f.key) }

// String names the array as a user would type it.
func (f *File) String() string { return cmp.Or(f.alias, JoinKey(f.Path, f.Key())) }

// Location is the path at which this process finds the file.
func (f *File) Location() string { return f.file.Path }

// Key names the array within the file if it has several, and then has its index.
func (f *File) Key() string { return f.key + f.index.String() }

// Version is the file's, as Open found it.
func (f *File) Version() disk.Version { return f.file.Version }

// Others returns the further files that the array's values depend on, each once.
func (f *File) Others() []*chunks.File {
	if f.whole != nil {
		return f.whole.Others()
	}
	var all []*chunks.File
	seen := map[*chunks.File]bool{nil: true, &f.file: true}
	add := func(file *chunks.File) {
		if !seen[file] {
			seen[file], all = true, append(all, file)
		}
	}
	for _, file := range f.others {
		add(file)
	}
	if f.plain != nil {
		add(f.plain.File)
	}
	for _, p := range f.array.Parts {
		for _, at := range p.Locations {
			add(at.File)
		}
	}
	return all
}

// IsSymlink reports whether the last element of its path was a link.
func (f *File) IsSymlink() bool { return f.symlink }

func (f *File) fail(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == f.Location() {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", f, err)
}

// Raw reports whether the file has no shape of its own.
func (f *File) Raw() bool { return f.held == nil && extension(f.Path) == ".bin" }

// Image reports whether the file is a picture, whose first axis never counts jobs.
func (f *File) Image() bool {
	return f.pageRank > 0 && f.Stars == 0 && len(f.Shape) <= max(f.pageRank, f.input.Rank)
}

// Leading is how many first axes count the jobs, where the file is swept without stars.
func (f *File) Leading() int { return max(f.pageAxes, 1) }

// note adds to the Notes.
func (f *File) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(f.notes, text) {
		f.notes = append(f.notes, text)
	}
}

// noteScaling names the attributes by which other readers would change the values.
func (f *File) noteScaling(has func(attribute string) bool) {
	for _, name := range []string{"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "scaling_factor"} {
		if has(name) {
			f.note("the attribute %s is not applied: kernels get the stored values", name)
		}
	}
}

// Notes says how the data is changed on its way, or is not. The notes do not name the
// file, so those of a whole folder can be merged.
func (f *File) Notes() []string { return f.notes }

// Fields is the NumPy description of a structured item, or else empty.
func (f *File) Fields() string { return f.from.Fields }

// Array describes what WriteTo writes. It has no Data.
func (f *File) Array() graph.Array {
	a := graph.Array{Type: f.input.Type, Shape: f.Shape}
	if a.Type == graph.Record {
		a.ItemSize = f.from.Size
	}
	return a
}
