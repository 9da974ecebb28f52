package arrayfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Held is an array that a program holds. It is checked and converted as a .npy file would be.
type Held struct {
	Descr string // the element type, as a .npy header writes it
	Shape []int
	// Data has the elements in C order, unless there is a Read.
	Data []byte
	// Read returns some items of the first axis, which last until release. An array without axes has one.
	// They need not have the array's type, and are converted from their own.
	Read func(first, count int64) (items Items, release func(), err error) `msgpack:"-"`
	// Chunk is how many items of the first axis cost no more to read than one of them, or 0.
	Chunk int64
	// File, if set, has the same array: it is a Zarr folder, or an HDF5 file with a dataset at Key. Both are taken
	// literally. If workers can decode it, and a dataset lies in that one file, an input is read from there
	// as any file is, and Read is never called.
	File, Key string
}

// Items are some of a Held array's, in C order.
type Items struct {
	Descr string
	Data  []byte
}

const maxChunk = 256 << 20

// Hold is Open for an array that a program holds. Errors call it name.
func Hold(name string, h Held, in Input) (*File, error) {
	f, err := inspectHeld(name, h, in)
	if err != nil {
		return nil, err
	}
	if err := f.checkType(); err != nil {
		return nil, f.fail(err)
	}
	if h.File == "" || readers[extension(h.File)] != nil {
		return f, nil
	}
	return f.preferFile()
}

// preferFile returns a held array's file in its place, unless workers could not read the same from that.
func (f *File) preferFile() (*File, error) {
	file := &File{Path: f.held.File, key: f.held.Key, input: f.input}
	// HDF5 has booleans as signed bytes.
	code := func(f *File) string { return strings.Replace(f.from.Code(), "b", "i", 1) }
	inHDF5 := f.held.Key != ""
	switch err := file.open(); {
	case errors.Is(err, errors.ErrUnsupported):
		return f, nil
	case errors.Is(err, errMissing), errors.Is(err, errShort): // the holder would give the fill value
		return nil, f.fail(file.fail(err))
	case inHDF5 && (err != nil || file.others != nil):
		// The holder vouches for one file. It may have a virtual dataset's parts open, with changes or from before they were replaced.
		return f, nil //nolint:nilerr // the holder reads it, or says why not
	case err != nil:
		return nil, f.fail(file.fail(err))
	case file.array.Produced() || !slices.Equal(file.Shape, f.Shape) || code(file) != code(f) || file.Fields() != f.Fields():
		return f, nil
	}
	file.alias = f.Path
	return file, file.checkType()
}

// HeldValues is ReadValues for an array that a program holds.
func HeldValues(param string, h Held) ([]graph.Value, error) {
	f, err := inspectHeld(param, h, Input{Name: param, Type: graph.Double, Rank: 1})
	if err != nil {
		return nil, err
	}
	if !f.from.IsNumber() {
		return nil, fmt.Errorf("%s takes integers or floats, not %s", param, f.from)
	}
	return f.values()
}

func inspectHeld(name string, h Held, in Input) (*File, error) {
	f := &File{Path: name, array: chunks.Array{Shape: h.Shape}, input: in, held: &h}
	var err error
	f.from, _, err = parseDescr(h.Descr)
	if err != nil {
		return nil, f.fail(err)
	}
	if len(h.Shape) > chunks.MaxRank || slices.ContainsFunc(h.Shape, func(size int) bool { return size < 0 }) {
		return nil, f.fail(fmt.Errorf("%s is not a shape", chunks.FormatShape(h.Shape)))
	}
	switch size, ok := chunks.Product(h.Shape, f.from.Size); {
	case f.from.Size == 0:
		return nil, f.fail(errors.New("its items have no size"))
	case !ok:
		return nil, f.fail(fmt.Errorf("the shape %s is too large", chunks.FormatShape(h.Shape)))
	case h.Read == nil && int64(len(h.Data)) != size:
		return nil, f.fail(fmt.Errorf("%s%s takes %d bytes, but it has %d", f.from, chunks.FormatShape(h.Shape), size, len(h.Data)))
	}
	f.splitComplex()
	f.Shape = slices.Clone(f.array.Shape)
	return f, nil
}

// IsNamed reports whether the array was given by its file's name, and not to Hold.
func (f *File) IsNamed() bool { return f.held == nil && f.alias == "" }

// IsHeld reports whether the array is read from the program that holds it. The methods below are for those alone.
func (f *File) IsHeld() bool { return f.held != nil }

// InMemory returns all that WriteTo writes, if that needs no reading and no conversion.
func (f *File) InMemory() (data []byte, ok bool) {
	return f.held.Data, f.held.Read == nil && f.unchanged(f.from)
}

// Items is the length of the first axis.
func (f *File) Items() int64 {
	if len(f.held.Shape) == 0 {
		return 1
	}
	return int64(f.held.Shape[0])
}

// itemElements is the number of elements in one item of the first axis.
func (f *File) itemElements() int64 { return f.Array().Len() / max(f.Items(), 1) }

// WholeChunks rounds a number of items up to those that are best read at once.
func (f *File) WholeChunks(items int64) int64 {
	chunk := f.held.Chunk
	if chunk < 1 || chunk > maxChunk/max(f.itemElements()*int64(f.from.Size), 1) {
		return items
	}
	return (items + chunk - 1) / chunk * chunk
}

// ReadItems returns some items of the first axis as WriteTo writes them. They last until release.
func (f *File) ReadItems(first, count int64) (data []byte, release func(), err error) {
	elements := f.itemElements()
	f, data, release, err = f.readHeld(first, count)
	if err != nil || f.unchanged(f.from) {
		return data, release, err
	}
	defer release()
	converted, err := f.convert(data, first*elements)
	if err != nil {
		return nil, nil, f.fail(err)
	}
	return converted, func() {}, nil
}

// readHeld returns some items as they are held, and the array as it would be with their type.
func (f *File) readHeld(first, count int64) (typed *File, data []byte, release func(), err error) {
	size := f.itemElements() * int64(f.from.Size)
	if f.held.Read == nil {
		return f, f.held.Data[first*size:][:count*size], func() {}, nil
	}
	items, release, err := f.held.Read(first, count)
	if err != nil {
		return nil, nil, nil, err
	}
	typed, err = f.retyped(items.Descr)
	if err != nil {
		release()
		return nil, nil, nil, err
	}
	if int64(len(items.Data)) != count*f.itemElements()*int64(typed.from.Size) {
		release()
		return nil, nil, nil, f.fail(fmt.Errorf("%d of its items came as %d bytes", count, len(items.Data)))
	}
	return typed, items.Data, release, nil
}

func (f *File) retyped(descr string) (*File, error) {
	if descr == f.held.Descr {
		return f, nil
	}
	other, err := Hold(f.Path, Held{Descr: descr, Shape: f.held.Shape, Read: f.held.Read}, f.input)
	if err != nil {
		return nil, err
	}
	if f.input.Type == graph.Record || !slices.Equal(other.Shape, f.Shape) {
		return nil, f.fail(fmt.Errorf("some of its items are %s, and others %s", f.held.Descr, descr))
	}
	return other, nil
}

func (f *File) writeHeld(w io.Writer) (written int64, err error) {
	step := f.WholeChunks(max(threshold.PullBytes/max(f.itemElements()*int64(f.from.Size), 1), 1))
	for first := int64(0); first < f.Items(); first += step {
		data, release, err := f.ReadItems(first, min(step, f.Items()-first))
		if err != nil {
			return written, err
		}
		n, err := w.Write(data)
		release()
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
