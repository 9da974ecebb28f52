package records

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// An Encoding stores an array as the compressed file which it is to become. That takes
// less room, and the file can be the output itself. It is a [Picture] or a [ZarrChunk].
type Encoding interface {
	// fits reports whether an array of this size can have the encoding.
	fits(size int64) bool
	encode(w io.Writer, fill Fill) error
	decode(file []byte) ([]byte, error)
}

// A Picture is a PNG file.
type Picture pngfile.Shape

func (p Picture) fits(size int64) bool {
	return pngfile.Shape(p).Valid() && size <= threshold.StoredEncodedBytes && int64(p.Height)*int64(p.Width) <= size &&
		int64(p.Height*p.Width*p.Channels*p.SampleSize) == size
}

func (p Picture) encode(w io.Writer, fill Fill) error {
	return pngfile.Encode(w, pngfile.Shape(p), fill)
}

func (p Picture) decode(file []byte) ([]byte, error) { return pngfile.Samples(file, pngfile.Shape(p)) }

// A ZarrChunk is one file of a Zarr array.
type ZarrChunk struct{ chunks.Corner }

func (c ZarrChunk) fits(size int64) bool {
	return c.Fits(threshold.StoredEncodedBytes) && c.Size() == size
}

func (c ZarrChunk) encode(w io.Writer, fill Fill) error {
	return c.Encode(w, func(p []byte) error { return fill.exactly(bytes.NewBuffer(p[:0]), c.Size()) })
}

func (c ZarrChunk) decode(file []byte) ([]byte, error) { return c.Decode(file) }

// encodedArray is an extent that has an Encoding.
type encodedArray struct {
	Encoding
	file files.Range
}

// fillEncoded is fillFile for a file with an encoding.
func (s *Streams) fillEncoded(file *files.File, as Encoding, size int64, fill Fill) (Body, error) {
	written, err := commit(file, as.encode(file, fill))
	if err != nil {
		return Body{}, err
	}
	return s.Join(s.body(extent{size: size, encoded: &encodedArray{as, written}})), nil
}

// Encoded returns the file that just these n bytes of the body are stored as, and how. Without one the Encoding is nil.
func (b Body) Encoded(offset, n int64) (Body, Encoding) {
	if e, ok := b.exactly(offset, n); ok && e.encoded != nil {
		return b.streams.Refer(e.encoded.file).Through(b.access), e.encoded.Encoding
	}
	return Body{}, nil
}

func (b Body) readEncoded(ctx context.Context, e *extent, p []byte, offset int64) error {
	elements, known := b.streams.decoded.Get(e.encoded)
	if !known {
		stored, _ := b.Encoded(e.start, e.size)
		file, err := stored.Slice(ctx, 0, stored.Size())
		if err != nil {
			return err
		}
		elements, err = e.encoded.decode(file)
		if err != nil {
			return fmt.Errorf("%w: %s: %w", ErrMalformed, e.encoded.file.Path, err)
		}
	}
	if n := copy(p, elements[offset:]); offset+int64(n) < e.size {
		b.streams.decoded.Add(e.encoded, elements)
	} else {
		b.streams.decoded.Remove(e.encoded)
	}
	return nil
}

// saved is how much less room the body takes than its size.
func (b Body) saved() (bytes int64) {
	for _, e := range b.extents {
		if e.encoded != nil {
			bytes += e.size - e.encoded.file.Size
		}
	}
	return bytes
}
