package chunks

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	// MaxRank is NumPy's.
	MaxRank = 64
	// MaxChunkBytes bounds a chunk, as stored and as decoded.
	MaxChunkBytes = 1 << 30
	// MaxChunks bounds those under one array.
	MaxChunks = 1 << 24
)

// A File is one that has chunks. It must keep its version.
type File struct {
	Path    string
	Version disk.Version
	// Growing means that a writer is adding to it, and leaves the chunks that were mapped as they are.
	Growing bool
}

// A Location is where a chunk's bytes are. One without a size was never written, and has its grid's Fill.
type Location struct {
	File         *File // nil in a run's stored map, whose offsets are in the run's body
	Offset, Size int64
	Skipped      uint32 // has a bit for each codec that the writer left out, from the lowest on
}

// Lost is the Skipped of a location without a size whose chunk was written, but cannot be found. Reading it fails.
const Lost = math.MaxUint32

// A Grid is an array in chunks of one shape, each in C order. It is part of the stored format.
type Grid struct {
	Name   string        `msgpack:"n"` // of its file, for messages
	Shape  []int         `msgpack:"s"`
	Chunk  []int         `msgpack:"c"`
	Type   Type          `msgpack:"t"`
	Codecs []codec.Codec `msgpack:"d,omitempty"` // in the order in which the writer applied them
	// Short lets a chunk at the edge end with its last element, as a TIFF's last strip does. Others are padded.
	Short bool `msgpack:"h,omitempty"`
	// Fill is one element of Type, or nil for zero.
	Fill []byte `msgpack:"f,omitempty"`

	// Locate finds the chunk with an index, which counts chunks along each axis. It is called side
	// by side, once, and only for chunks that are needed. Without it, no chunk was written.
	Locate func(index []int) (Location, error) `msgpack:"-"`
	// Produce, if set, takes the place of Locate and Codecs where only the file's own library can decode it.
	// It fills dst with the whole chunk that starts at a corner. Workers get such an array as plain bytes.
	Produce func(dst []byte, corner []int) error `msgpack:"-"`

	whole *Location // has all elements, in C order
}

// Raw returns the grid of elements that lie side by side in a file, in C order. The shape must have a Product.
func Raw(name string, file *File, offset int64, shape []int, t Type) *Grid {
	g := &Grid{Name: name, Shape: slices.Clone(shape), Chunk: Slab(shape, t.Size), Type: t, Short: true}
	size, _ := Product(shape, t.Size)
	g.whole = &Location{File: file, Offset: offset, Size: size}
	shape, chunk := g.Shape, g.Chunk // which SplitComplex leaves as they are
	g.Locate = func(index []int) (Location, error) {
		start, length := int64(0), int64(t.Size)
		for axis, i := range index {
			start = start*int64(shape[axis]) + int64(i*chunk[axis])
			length *= int64(min(chunk[axis], shape[axis]-i*chunk[axis]))
		}
		return Location{File: file, Offset: offset + start*int64(t.Size), Size: length}, nil
	}
	return g
}

// Slab returns a shape of chunks for an array that has none. Each follows the one before in C order.
func Slab(shape []int, itemSize int) []int {
	chunk, items := make([]int, len(shape)), threshold.RawChunkBytes/itemSize
	for axis, size := range slices.Backward(shape) {
		chunk[axis] = max(1, min(size, items))
		items /= max(size, 1)
	}
	return chunk
}

// raw reports whether any part of a chunk can be read without the rest.
func (g *Grid) raw() bool { return len(g.Codecs) == 0 && g.Produce == nil }

func (g *Grid) chunkBytes() int64 {
	size, _ := Product(g.Chunk, g.Type.Size)
	return size
}

// leastBytes is how long the chunk at a corner must be, once it is decoded.
func (g *Grid) leastBytes(corner []int) int64 {
	if !g.Short {
		return g.chunkBytes()
	}
	var last int64
	for axis, size := range g.Chunk {
		last = last*int64(size) + int64(min(size, g.Shape[axis]-corner[axis])-1)
	}
	return (last + 1) * int64(g.Type.Size)
}

// Unsupported returns the error of a sound array that has no map, which matches errors.ErrUnsupported.
func Unsupported(format string, args ...any) error {
	return unsupportedError(fmt.Sprintf(format, args...))
}

type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return errors.ErrUnsupported }

var errMalformed = errors.New("its map of chunks is malformed")

func (g *Grid) check() error {
	if g == nil || len(g.Shape) > MaxRank || len(g.Chunk) != len(g.Shape) || !g.Type.valid() || len(g.Codecs) > 32 {
		return errMalformed
	}
	if _, ok := Product(g.Shape, g.Type.Size); !ok {
		return fmt.Errorf("the shape %s is too large", FormatShape(g.Shape))
	}
	size, ok := Product(g.Chunk, g.Type.Size)
	if ok && size == 0 {
		return errors.New("damaged: its chunks have no size")
	}
	if !ok || size > MaxChunkBytes && g.Produce == nil {
		return Unsupported("its chunks of %s decode to more than the limit of %s; save it in smaller ones", FormatShape(g.Chunk), humanize.IBytes(MaxChunkBytes))
	}
	return nil
}
