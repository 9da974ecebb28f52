package arrayfile

import (
	"io"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Write streams one array, whose elements come from data, to w in a format:
// npy, tif, png or bin. See Header for fields.
func Write(w io.Writer, format string, a graph.Array, fields string, data io.Reader) error {
	return WriteFrom(w, format, a, fields, func(w io.Writer) error {
		_, err := io.CopyN(w, data, a.Size())
		return err
	})
}

// WriteFrom is Write for elements that a function writes.
func WriteFrom(w io.Writer, format string, a graph.Array, fields string, elements func(io.Writer) error) error {
	prefix, raw, err := Prefix(format, a, fields)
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
func Prefix(format string, a graph.Array, fields string) (prefix []byte, raw bool, err error) {
	switch format {
	case "png":
		return nil, false, nil
	case "tif":
		prefix, err = tiffPrefix(a)
	case "npy":
		prefix = Header(a, fields)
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
