package chunks

import (
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// A Corner is an array that lies at the start of a chunk, as outputs are stored: with zeros
// in the rest of the chunk, and compressed by Zstandard. At an array's edge it is smaller than the chunk.
type Corner struct {
	Shape, Chunk []int
	ElementSize  int
}

// Size is the bytes of the array.
func (c Corner) Size() int64 { return elements(c.Shape) * int64(c.ElementSize) }

// Fits reports whether the array lies in the chunk, which has at most so many bytes.
func (c Corner) Fits(most int64) bool {
	if c.ElementSize < 1 {
		return false
	}
	size, ok := Product(c.Chunk, c.ElementSize)
	return ok && size <= most && slices.EqualFunc(c.Shape, c.Chunk, func(own, all int) bool { return 1 <= own && own <= all })
}

func (c Corner) chunkSize() int64 { return elements(c.Chunk) * int64(c.ElementSize) }

// Encode writes the chunk, for elements that read puts into a slice. Equal elements give equal bytes.
func (c Corner) Encode(w io.Writer, read func([]byte) error) error {
	plain := scratch.Borrow(c.Size())
	defer plain.Release()
	if err := read(plain.Bytes); err != nil {
		return err
	}
	whole := plain
	if c.Size() < c.chunkSize() {
		whole = scratch.Borrow(c.chunkSize())
		defer whole.Release()
		clear(whole.Bytes)
		Paste(whole.Bytes, c.Chunk, make([]int, len(c.Chunk)), plain.Bytes, c.Shape, c.ElementSize)
	}
	return codec.EncodeZstd(w, whole.Bytes)
}

// Decode is the inverse of Encode.
func (c Corner) Decode(encoded []byte) ([]byte, error) {
	whole := make([]byte, c.chunkSize())
	n, err := codec.Decode(whole, encoded, []codec.Codec{codec.Zstd()})
	if err != nil {
		return nil, err
	}
	if n < len(whole) {
		return nil, fmt.Errorf("a chunk of %d bytes holds %d", len(whole), n)
	}
	plain, size := whole[:0], int64(c.ElementSize)
	for first, count := range Rows(All(c.Shape), c.Chunk) {
		plain = append(plain, whole[first*size:][:count*size]...)
	}
	return plain, nil
}
