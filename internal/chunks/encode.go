package chunks

import (
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/codec"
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
	plain := Borrow(c.Size())
	defer plain.Release()
	if err := read(plain.Bytes); err != nil {
		return err
	}
	whole := plain
	if c.Size() < c.chunkSize() {
		whole = Borrow(c.chunkSize())
		defer whole.Release()
		clear(whole.Bytes)
		rest := plain.Bytes
		for offset, n := range Runs(All(c.Shape), c.Chunk, c.ElementSize) {
			rest = rest[copy(whole.Bytes[offset:][:n], rest):]
		}
	}
	return codec.EncodeZstd(w, whole.Bytes)
}

// Decode is the inverse of Encode.
func (c Corner) Decode(encoded []byte) ([]byte, error) {
	whole := make([]byte, c.chunkSize())
	n, err := codec.Decode(whole, encoded, []codec.Codec{{Name: "zstd"}})
	if err != nil {
		return nil, err
	}
	if n < len(whole) {
		return nil, fmt.Errorf("a chunk of %d bytes holds %d", len(whole), n)
	}
	plain := whole[:0]
	for offset, n := range Runs(All(c.Shape), c.Chunk, c.ElementSize) {
		plain = append(plain, whole[offset:][:n]...)
	}
	return plain, nil
}

// Runs yields the offset and size of each stretch of bytes that a box has in an array, in C order. Its steps must be 1.
func Runs(box []Range, shape []int, elementSize int) iter.Seq2[int64, int64] {
	return func(yield func(offset, size int64) bool) {
		counts := ShapeOf(box)
		if elements(counts) == 0 {
			return
		}
		outer := max(len(shape)-1, 0)
		for outer > 0 && counts[outer] == shape[outer] {
			outer--
		}
		size, first := elements(counts[outer:])*int64(elementSize), make([]int, len(shape))
		for index := range Indexes(counts[:outer]) {
			clear(first)
			copy(first, index)
			for axis, r := range box {
				first[axis] += r.Start
			}
			if !yield(Ravel(first, shape)*int64(elementSize), size) {
				return
			}
		}
	}
}
