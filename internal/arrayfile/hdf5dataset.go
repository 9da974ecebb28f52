package arrayfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile/internal/hdf5index"
	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/disk"
)

// A dataset is one of HDF5, and the map of its chunks.
type dataset struct {
	*libhdf5.Dataset
	file *hdf5File
	name string // for messages

	element chunks.Type
	inner   []int // the further axes that the array has where each item is an array
	array   chunks.Array
	// lacks says why the library cannot read the dataset, though its chunks may be mapped.
	lacks func() error
}

func (r *hdf5Reader) mapDataset(file *hdf5File, stored *libhdf5.Dataset, hops int) (*dataset, error) {
	d := &dataset{Dataset: stored, file: file, name: JoinKey(file.name, stored.Path)}
	d.lacks = d.checkFilters
	if err := r.chooseElement(d); err != nil {
		return nil, err
	}
	size, ok := chunks.Product(d.Shape, d.Type.Size)
	if !ok {
		return nil, fmt.Errorf("the shape %s is too large", chunks.FormatShape(d.Shape))
	}
	if file.Growing {
		r.note("it has a writer, and what has come so far is read")
	}
	var err error
	switch {
	case d.Layout == libhdf5.Virtual:
		err = r.mapVirtual(d, hops)
	case d.Layout == libhdf5.Chunked:
		err = d.mapChunks()
	case d.External != nil:
		if err := r.checkSegments(d, size); err != nil {
			return nil, err
		}
		err = d.produce()
	case d.Layout == libhdf5.Compact || d.Type.Converted || !d.hasPlainFill():
		err = d.produce()
	case d.Offset == 0:
		d.array = chunks.Whole(d.grid(chunks.Slab(d.Shape, d.Type.Size)))
	case d.Offset < 0 || d.Offset > file.Version.Size-size:
		err = fmt.Errorf("truncated: the dataset takes %d bytes from %d on, but the file has %d", size, d.Offset, file.Version.Size)
	default:
		d.array = chunks.Whole(chunks.Raw(d.name, file.File, d.Offset, d.withInner(d.Shape), d.element))
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *dataset) withInner(shape []int) []int { return slices.Concat(shape, d.inner) }

// grid returns one for the dataset, of which nothing is written yet.
func (d *dataset) grid(chunk []int) *chunks.Grid {
	return &chunks.Grid{Name: d.name, Shape: d.withInner(d.Shape), Chunk: d.withInner(chunk), Type: d.element, Fill: d.Fill[:d.element.Size]}
}

// hasPlainFill reports whether one element can stand for the fill value, which is a whole item.
func (d *dataset) hasPlainFill() bool {
	return slices.Equal(d.Fill[d.element.Size:], d.Fill[:len(d.Fill)-d.element.Size])
}

func (d *dataset) mapChunks() error {
	size, ok := chunks.Product(d.Chunk, d.Type.Size)
	g := d.grid(d.Chunk)
	for _, filter := range d.Filters {
		g.Codecs = append(g.Codecs, codecOf(filter))
	}
	unknown := func(c codec.Codec) bool { return c.Name == "" }
	if !ok || size > chunks.MaxChunkBytes || d.Cached || d.Type.Converted || !d.hasPlainFill() || slices.ContainsFunc(g.Codecs, unknown) {
		return d.produce()
	}
	index, err := hdf5index.New(d.file.File, d.file.super, hdf5index.Dataset{
		Header: d.Header, Shape: d.Shape, MaxShape: d.MaxShape, Chunk: d.Chunk, ChunkBytes: size, Filtered: d.Filters != nil,
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return d.produce()
	}
	g.Locate = func(at []int) (chunks.Location, error) {
		location, err := index.Locate(at[:len(d.Shape)])
		if err != nil {
			err = fmt.Errorf("%s: %w", d.name, err)
		}
		return location, err
	}
	d.array = chunks.Whole(g)
	return err
}

// codecOf returns a codec without a name if only the library can undo a filter.
func codecOf(f libhdf5.Filter) codec.Codec {
	const shuffle, bitshuffle = 2, 32008
	switch f.ID {
	case shuffle:
		return codec.Shuffle(int(f.Values[0]))
	case bitshuffle:
		itemSize, blockItems, compression := int(f.Values[2]), int(f.Values[3]), f.Values[4]
		return map[uint32]codec.Codec{0: codec.Bitshuffle(itemSize, blockItems), 2: codec.BitshuffleLZ4(itemSize), 3: codec.BitshuffleZstd(itemSize)}[compression]
	}
	return filterCodecs[f.ID]
}

var filterCodecs = map[int32]codec.Codec{
	1: codec.Zlib(), 3: codec.Fletcher32(), 307: codec.Bzip2(),
	32000: codec.LZF(), 32001: codec.Blosc(), 32004: codec.LZ4Blocks(), 32015: codec.Zstd(),
}

func (d *dataset) checkFilters() error {
	for _, f := range d.Filters {
		if !f.Installed() {
			return chunks.Unsupported("libhdf5 has no plugin for its filter %d (%.40s); name the folder of one in HDF5_PLUGIN_PATH, or leave that unset and `pip install hdf5plugin`", f.ID, f.Name)
		}
	}
	return nil
}

// produce leaves the dataset to the library, which is asked for a few whole chunks at a time.
func (d *dataset) produce() error {
	block := chunks.Slab(d.Shape, d.Type.Size)
	if size, ok := chunks.Product(d.Chunk, d.Type.Size); ok && d.Chunk != nil {
		for axis, chunk := range d.Chunk {
			block[axis] = (d.Shape[axis] + chunk - 1) / chunk
		}
		for axis, count := range chunks.Slab(block, int(size)) {
			block[axis] = max(1, min(count*d.Chunk[axis], d.Shape[axis]))
		}
	}
	g := d.grid(block)
	g.Produce = func(dst []byte, corner []int) error {
		return d.file.Use(func(*os.File) error { return d.read(dst, corner[:len(block)], block) })
	}
	d.array = chunks.Whole(g)
	return d.lacks()
}

func (d *dataset) read(dst []byte, corner, block []int) error {
	library, err := libhdf5.Open(d.file.Path, d.file.swmr)
	if err != nil {
		return err
	}
	defer library.Close()
	now, _, err := library.Find(d.Path)
	if err != nil {
		return err
	}
	if now == nil || now.Type.Size != d.Type.Size || len(now.Shape) != len(d.Shape) {
		return chunks.ErrChanged
	}
	now.Shape = d.Shape // it may have grown
	return now.Read(dst, corner, block)
}

// checkSegments looks for the raw files of a dataset, since the library gives zeros past their ends.
func (r *hdf5Reader) checkSegments(d *dataset, size int64) error {
	for _, s := range d.External {
		if s.Size == libhdf5.Unlimited || s.Size > size {
			s.Size = size
		}
		if size -= s.Size; s.Size == 0 {
			continue
		}
		name := disk.From(d.file.expand(os.Getenv("HDF5_EXTFILE_PREFIX")), s.File)
		file, err := r.dependOn(disk.From(r.input.Folder, name))
		if err != nil || file.Version.Size < s.Offset+s.Size {
			return fmt.Errorf("its data is in %s, which is missing or too short", s.File)
		}
		if err := r.checkFolder(name); err != nil {
			return err
		}
	}
	return nil
}

// chooseElement sets the type of the array's elements.
func (r *hdf5Reader) chooseElement(d *dataset) (err error) {
	t := d.Type
	if d.inner = t.Shape; isComplex(t) && r.input.Type != graph.Record {
		if t = t.Fields[0].Type; t.Kind == 'f' {
			t.Kind, t.Size = 'c', 2*t.Size
		} else { // NumPy has no such complex numbers
			d.inner = slices.Concat(d.inner, []int{2})
			r.note("its complex numbers are read as pairs of real and imaginary parts")
		}
	}
	if t.Kind == 'b' {
		t.Kind = 'i'
	}
	d.element, _, err = parseDtype(descrOf(t))
	if err != nil {
		return err
	}
	if size, _ := chunks.Product(d.inner, d.element.Size); size != int64(d.Type.Size) {
		return errors.New("damaged: the sizes in its type do not add up")
	}
	if t.Kind == 'E' {
		d.element.Kind = 'E'
	}
	return nil
}

// isComplex knows the records in which h5py and MATLAB keep complex numbers.
func isComplex(t libhdf5.Type) bool {
	if len(t.Fields) != 2 {
		return false
	}
	re, im := t.Fields[0].Type, t.Fields[1].Type
	names := t.Fields[0].Name + " " + t.Fields[1].Name
	alike := re.Kind == im.Kind && re.Size == im.Size && re.BigEndian == im.BigEndian && re.Shape == nil && im.Shape == nil
	return (names == "r i" || names == "real imag") && alike && re.Kind != 'V' && re.Kind != 'S' && 2*re.Size == elementSize(t)
}

func elementSize(t libhdf5.Type) int {
	count, _ := chunks.Product(t.Shape, 1)
	return t.Size / int(max(count, 1))
}

// descrOf describes a type, less its Shape, as a .npy header would.
func descrOf(t libhdf5.Type) literal {
	text := func(s string) literal {
		quoted := strconv.QuoteToASCII(s)
		return literal{kind: '"', text: quoted[1 : len(quoted)-1]}
	}
	if t.Fields == nil {
		order, kind := "<", string(t.Kind)
		if t.BigEndian {
			order = ">"
		}
		if t.Kind == 'E' { // NumPy has no name for it
			kind = "u"
		}
		return text(order + kind + strconv.Itoa(elementSize(t)))
	}
	record, end := literal{kind: '['}, 0
	add := func(items ...literal) { record.items = append(record.items, literal{kind: '(', items: items}) }
	padTo := func(offset int) {
		if offset > end {
			add(text(""), text("|V"+strconv.Itoa(offset-end)))
		}
	}
	for _, f := range t.Fields {
		padTo(f.Offset)
		field := []literal{text(f.Name), descrOf(f.Type)}
		if f.Type.Shape != nil {
			shape, _ := parseLiteral(tuple(f.Type.Shape))
			field = append(field, shape)
		}
		add(field...)
		end = f.Offset + f.Type.Size
	}
	padTo(elementSize(t))
	return record
}
