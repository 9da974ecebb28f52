package arrayfile

import (
	"io"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/threshold"
)

// An Output says how an array becomes one file.
type Output struct {
	Format string // npy, h5, tif, png or bin
	Name   string // of an HDF5 file's dataset
	Fields string // see Header
}

// Write streams one array, whose elements come from data, to w.
func (o Output) Write(w io.Writer, a graph.Array, data io.Reader) error {
	return o.WriteFrom(w, a, func(w io.Writer) error {
		_, err := io.CopyN(w, data, a.Size())
		return err
	})
}

// WriteFrom is Write for elements that a function writes.
func (o Output) WriteFrom(w io.Writer, a graph.Array, elements func(io.Writer) error) error {
	prefix, raw, err := o.Prefix(a)
	switch {
	case err != nil:
		return err
	case !raw:
		shape, err := pngfile.ShapeOf(a)
		if err != nil {
			return err
		}
		return pngfile.Encode(w, shape, elements)
	}
	if _, err := w.Write(prefix); err != nil {
		return err
	}
	return elements(w)
}

// Prefix returns what comes before the elements, in a format that has them as they are.
func (o Output) Prefix(a graph.Array) (prefix []byte, raw bool, err error) {
	switch o.Format {
	case "png":
		return nil, false, nil
	case "tif":
		prefix, err = tiffPrefix(a)
	case "npy":
		prefix = Header(a, o.Fields)
	case "h5":
		prefix = hdf5Prefix(a, o.Name)
	}
	return prefix, true, err
}

// alignmentOf is what the start of an array's data is a multiple of. A large
// one starts on a page, so that it can go between memory and disk with no copy.
func alignmentOf(a graph.Array) int {
	if a.Size() >= threshold.OwnFileBytes {
		return disk.Page
	}
	return 64
}
