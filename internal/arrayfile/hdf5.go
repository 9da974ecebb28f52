package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
)

// slabBytes is how much of a dataset is read at once, unless its chunks are larger.
const slabBytes = 4 << 20

// dataset is an open HDF5 dataset that the library has to decode.
type dataset struct {
	file   *os.File
	hdf5   *libhdf5.File
	array  *libhdf5.Dataset
	budget int64 // the most bytes to read at once
}

func readHDF5(f *File, file *os.File, size int64) (src source, err error) {
	hdf5, err := libhdf5.Open(f.Path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if _, decodes := src.(*dataset); !decodes {
			hdf5.Close()
		}
	}()
	array, err := f.pickDataset(hdf5)
	if err != nil {
		return nil, err
	}
	f.Shape, f.from = slices.Clone(array.Shape), dtype{kind: array.Kind, size: array.ItemSize}
	f.linked = array.Linked
	need, ok := product(f.Shape, f.from.size)
	if !ok || f.from.size > maxRecordBytes {
		return nil, fmt.Errorf("the shape %s of %d-byte items is too large", FormatShape(f.Shape), f.from.size)
	}
	f.splitComplex()
	if need == 0 || array.Stored == need && array.Offset <= size-need {
		return f.storedIn(file, []span{{array.Offset, need}}), nil
	}
	// Whole rows of chunks are read, so that each chunk is decoded once.
	band := need
	if len(array.Shape) > 0 {
		band = need / int64(array.Shape[0]) * int64(min(array.ChunkRows, array.Shape[0]))
	}
	f.memory = min(need, max(band, slabBytes/band*band), maxDecodedBytes)
	return &dataset{file: file, hdf5: hdf5, array: array, budget: f.memory}, nil
}

// Linked reports whether other files may hold the data, so that Stamp does not cover it.
func (f *File) Linked() bool { return f.linked }

// pickDataset opens the dataset at f's key. Without a key, it is the one that
// has the input's name, or the only one.
func (f *File) pickDataset(hdf5 *libhdf5.File) (*libhdf5.Dataset, error) {
	wanted := cmp.Or(f.key, f.input.Name)
	array, missing := hdf5.Dataset(wanted)
	if !errors.Is(missing, libhdf5.ErrNoDataset) {
		return array, missing
	}
	paths, err := hdf5.Datasets()
	if err != nil {
		return nil, err
	}
	named := slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return path.Base(p) != wanted })
	switch {
	case f.key != "":
		return nil, fmt.Errorf("%w; %w", missing, f.noSuchArray(wanted, paths))
	case len(paths) == 1:
		return hdf5.Dataset(paths[0])
	case len(named) == 1:
		return hdf5.Dataset(named[0])
	case len(named) > 1:
		return nil, fmt.Errorf("it has %d arrays called %s; choose one, as in %s:%s", len(named), wanted, f.Path, named[0])
	}
	return nil, f.noSuchArray(wanted, paths)
}

func (d *dataset) elements(w io.Writer) error {
	shape := d.array.Shape
	slab := make([]byte, d.budget)
	for start, count := range slabs(shape, int(d.budget)/d.array.ItemSize) {
		size, _ := product(count, d.array.ItemSize)
		if err := d.array.Read(slab[:size], start, count); err != nil {
			return err
		}
		if _, err := w.Write(slab[:size]); err != nil {
			return err
		}
	}
	return nil
}

// slabs cuts an array that is not empty into boxes of at most so many items,
// each of which follows the one before in C order.
func slabs(shape []int, items int) func(yield func(start, count []int) bool) {
	step := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		step[axis] = max(1, min(size, items))
		items /= size
	}
	return func(yield func(start, count []int) bool) {
		start, count := make([]int, len(shape)), make([]int, len(shape))
		for more := true; more; {
			for axis, size := range shape {
				count[axis] = min(step[axis], size-start[axis])
			}
			if !yield(start, count) {
				return
			}
			more = false
			for axis := len(shape) - 1; axis >= 0 && !more; axis-- {
				start[axis] += step[axis]
				more = start[axis] < shape[axis]
				if !more {
					start[axis] = 0
				}
			}
		}
	}
}

func (d *dataset) Close() error {
	d.hdf5.Close()
	return d.file.Close()
}
