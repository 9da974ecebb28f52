// Package hdf5index finds where an HDF5 file has the chunks of a dataset.
//
// libhdf5 can tell that too, but before 1.12.3 it walks the whole index for each chunk.
// This package reads only the blocks on the way to a chunk, each once, and keeps no file open.
// The names of blocks and fields are those of the HDF5 File Format Specification, version 3.
package hdf5index

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/chunks"
)

// Signature starts an HDF5 file, or follows its user block.
const Signature = "\x89HDF\r\n\x1a\n"

// A Superblock says how to read the addresses in a file.
type Superblock struct {
	// Growing means that a writer has the file open under SWMR.
	Growing bool

	base                    int64 // what addresses count from
	addressSize, lengthSize int
}

// FindSuperblock reports whether a file is HDF5.
func FindSuperblock(file io.ReaderAt) (_ Superblock, ok bool) {
	const swmrWriter = 4
	var b [16]byte
	for base := int64(0); ; base = max(512, 2*base) { // the sizes that a user block may have
		if _, err := file.ReadAt(b[:], base); err != nil {
			return Superblock{}, false
		}
		switch version := b[8]; {
		case string(b[:8]) != Signature:
		case version < 2:
			return Superblock{false, base, int(b[13]), int(b[14])}, true
		default:
			return Superblock{version > 2 && b[11]&swmrWriter != 0, base, int(b[9]), int(b[10])}, true
		}
	}
}

// A Dataset is one in chunks, as libhdf5 describes it.
type Dataset struct {
	Header     int64 // the address of its object header
	Shape      []int
	MaxShape   []int // negative where there is no limit
	Chunk      []int
	ChunkBytes int64
	Filtered   bool
}

// An Index finds the chunks of one dataset.
type Index struct {
	Dataset
	Superblock
	file *chunks.File

	address   int64
	find      func(index []int) chunks.Location
	bareEdges bool // chunks that reach past the shape have no filters

	mu     sync.Mutex
	blocks map[[2]int64][]byte // by address and size
	held   int64               // their bytes
	err    error               // the first fault, after which all blocks are empty
}

// New reads a dataset's layout.
func New(file *chunks.File, super Superblock, d Dataset) (*Index, error) {
	x := &Index{Dataset: d, Superblock: super, file: file, blocks: map[[2]int64][]byte{}}
	x.readLayout(x.layoutMessage())
	return x, x.err
}

// Locate is a chunks.Grid's.
func (x *Index) Locate(index []int) (chunks.Location, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.address == undefined {
		return chunks.Location{}, nil
	}
	at := x.find(index)
	if x.err != nil || at == (chunks.Location{}) || at.Offset == undefined {
		return chunks.Location{}, x.err
	}
	if at.Size < 1 || !x.has(at.Offset, at.Size) {
		return chunks.Location{Skipped: chunks.Lost}, nil
	}
	at.File, at.Offset = x.file, x.base+at.Offset
	for axis, size := range x.Chunk {
		if x.bareEdges && (index[axis]+1)*size > x.Shape[axis] {
			at.Skipped = ^uint32(0)
		}
	}
	return at, nil
}

func (x *Index) fail(err error) { x.err = cmp.Or(x.err, err) }

var errDamaged = errors.New("damaged: the index of its chunks is malformed")

// layoutMessage searches the object header, whose checksums libhdf5 has verified.
func (x *Index) layoutMessage() cursor {
	const layout, continuation, maxParts = 0x08, 0x10, 1 << 16
	start := x.read(x.Header, 16)
	first, typeSize, flagsSize, signatureSize := x.Header+16, 2, 4, int64(0)
	size := start.from(8).number(4)
	if start.startsWith("OHDR") {
		const tracksOrder, hasLimits, hasTimes = 0x04, 0x10, 0x20
		flags := start.from(5).number(1)
		sizeAt, sizeSize := x.Header+6+16*bit(flags, hasTimes)+4*bit(flags, hasLimits), int64(1)<<(flags&3)
		size = x.read(sizeAt, sizeSize).from(0).number(int(sizeSize))
		first, typeSize, flagsSize, signatureSize = sizeAt+sizeSize, 1, 1+2*int(bit(flags, tracksOrder)), 4
	}
	parts := []cursor{x.read(first, size)}
	for i := 0; i < len(parts) && i < maxParts; i++ {
		for c := parts[i]; len(c) >= typeSize+2+flagsSize; {
			kind, size := c.number(typeSize), c.number(2)
			c.take(flagsSize)
			switch message := c.take(int(size)); kind {
			case layout:
				return message
			case continuation: // a signature comes with a checksum of its size
				address, length := x.readAddress(&message), message.number(x.lengthSize)
				parts = append(parts, x.read(address+signatureSize, length-2*signatureSize))
			}
		}
	}
	x.fail(errDamaged)
	return nil
}

func bit(flags, mask int64) int64 { return min(flags&mask, 1) }

func (x *Index) readLayout(c cursor) {
	const bareEdges, singleIsFiltered = 1, 2
	const single, implicit, fixedArray, extensibleArray, tree = 1, 2, 3, 4, 5
	version := c.number(1)
	if version < 4 {
		c.take(2)
		if version < 3 {
			c.take(5)
		}
		x.address, x.find = x.readAddress(&c), x.inOldTree
		return
	}
	c.take(1) // the class
	flags := c.number(1)
	c.take(int(c.number(1) * c.number(1))) // the chunk's shape
	x.bareEdges = flags&bareEdges != 0
	switch kind := c.number(1); {
	case version > 5 || kind > tree:
		x.fail(fmt.Errorf("%w: a layout of version %d with an index of kind %d", errors.ErrUnsupported, version, kind))
	case kind == single:
		size, skipped := x.ChunkBytes, int64(0)
		if flags&singleIsFiltered != 0 {
			size, skipped = c.number(x.lengthSize), c.number(4)
		}
		x.find = func([]int) chunks.Location {
			return chunks.Location{Offset: x.address, Size: size, Skipped: uint32(skipped)}
		}
	case kind == implicit:
		x.find = func(index []int) chunks.Location {
			return chunks.Location{Offset: x.address + x.numberOf(index)*x.ChunkBytes, Size: x.ChunkBytes}
		}
	case kind == fixedArray:
		c.take(1)
		x.find = x.inFixedArray
	case kind == extensibleArray:
		c.take(5)
		x.find = x.inExtensibleArray
	case kind == tree:
		c.take(6)
		x.find = x.inTree
	default:
		x.fail(errDamaged)
	}
	x.address = x.readAddress(&c)
}

// numberOf counts chunks in C order over the greatest shape. An axis without a limit is taken first.
func (x *Index) numberOf(index []int) int64 {
	first := max(0, slices.IndexFunc(x.MaxShape, func(size int) bool { return size < 0 }))
	nth := int64(index[first])
	for axis, size := range x.Chunk {
		if axis != first {
			nth = nth*int64((x.MaxShape[axis]+size-1)/size) + int64(index[axis])
		}
	}
	return nth
}

// entry reads an address, which has a size and a filter mask after it if there are filters.
func (x *Index) entry(c cursor) chunks.Location {
	at := chunks.Location{Offset: x.readAddress(&c), Size: x.ChunkBytes}
	if x.Filtered {
		at.Size, at.Skipped = c.number(len(c)-4), uint32(c.number(4))
	}
	return at
}
