package arrayfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/klauspost/compress/zlib"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/threshold"
)

// maxSlabs keeps their list short, whatever size a dataset claims.
const maxSlabs = 1 << 16

// dataset is an HDF5 dataset that has to be decoded. Each of its slabs is a section.
type dataset struct {
	name     string
	shape    []int
	itemSize int
	slabs    []box
}

func oldreadHDF5(f *File, _ *os.File, size int64) (source, error) {
	hdf5, err := libhdf5.Open(f.Location())
	if err != nil {
		return nil, err
	}
	defer hdf5.Close()
	array, err := f.pickDataset(hdf5)
	if err != nil {
		return nil, err
	}
	f.Shape, f.from = slices.Clone(array.Shape), chunks.Type{Kind: array.Kind, Size: array.ItemSize}

	need, ok := chunks.Product(f.Shape, f.from.Size)
	if !ok || need > maxSlabs*maxDecodedBytes || f.from.Size > chunks.MaxRecordBytes {
		return nil, fmt.Errorf("the shape %s of %d-byte items is too large", chunks.FormatShape(f.Shape), f.from.Size)
	}
	if need == 0 || array.Stored == need && array.Offset <= size-need {
		return f.storedIn(appendSpan(nil, array.Offset, need)), nil
	}
	// Whole rows of chunks are read, so that each chunk is decoded once.
	band := need
	if len(array.Shape) > 0 {
		band = need / int64(array.Shape[0]) * int64(min(array.Chunk[0], array.Shape[0]))
	}
	f.memory = min(need, max(band, max(threshold.DecodeSectionBytes, need/maxSlabs)/band*band), maxDecodedBytes)
	d := &dataset{array.Name, array.Shape, array.ItemSize, slabs(array.Shape, int(f.memory)/array.ItemSize)}
	for _, slab := range d.slabs[1:] {
		f.cuts = append(f.cuts, ravel(slab.corner, d.shape)*int64(d.itemSize))
	}
	return d, nil
}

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

func (d *dataset) read(w io.Writer, file *os.File, nth int) error {
	hdf5, err := libhdf5.Open(file.Name())
	if err != nil {
		return err
	}
	defer hdf5.Close()
	array, err := hdf5.Dataset(d.name)
	if err != nil {
		return err
	}
	if !slices.Equal(array.Shape, d.shape) || array.ItemSize != d.itemSize { // it may lie in another file
		return errChanged
	}
	slab := d.slabs[nth]
	size, _ := chunks.Product(slab.extent, d.itemSize)
	data := make([]byte, size)
	// The library reads all that inflate cannot, and says what is wrong with a damaged chunk.
	if !inflate(data, array, slab) {
		err = array.Read(data, slab.corner, slab.extent)
	}
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// inflate fills dst with a slab of whole chunks that were compressed with gzip, and
// reports whether it could. The library would decode them on one core for all its callers.
func inflate(dst []byte, array *libhdf5.Dataset, slab box) bool {
	size, _ := chunks.Product(array.Chunk, array.ItemSize)
	if !array.Deflated || size > maxDecodedBytes || slab.corner[0]%array.Chunk[0] != 0 || !slices.Equal(slab.extent[1:], array.Shape[1:]) {
		return false
	}
	chunk, shuffled := make([]byte, size), make([]byte, size)
	for corner := range indexes(slab.extent, array.Chunk) {
		inArray := slices.Clone(corner)
		inArray[0] += slab.corner[0]
		z, err := zlib.NewReader(bytes.NewReader(array.StoredChunk(inArray)))
		if err != nil {
			return false
		}
		if _, err := io.ReadFull(z, chunk); err != nil {
			return false
		}
		if _, err := z.Read(make([]byte, 1)); !errors.Is(err, io.EOF) { // which verifies the checksum
			return false
		}
		if array.Shuffled {
			chunk, shuffled = shuffled, chunk
			unshuffle(chunk, shuffled, array.ItemSize)
		}
		paste(dst, slab.extent, corner, chunk, array.Chunk, array.ItemSize)
	}
	return true
}

// unshuffle puts together items whose first bytes all come first, then their second ones, and so on.
func unshuffle(dst, src []byte, itemSize int) {
	items := len(src) / itemSize
	for nth := range itemSize {
		for i, b := range src[nth*items:][:items] {
			dst[i*itemSize+nth] = b
		}
	}
}
