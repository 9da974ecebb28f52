// Package libtiff reads the pages of a TIFF file through the system's libtiff,
// which it loads when the first file is opened.
package libtiff

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/sharedlib"
)

type tag uint32

const (
	tagSubfileType   tag = 254
	tagWidth         tag = 256
	tagHeight        tag = 257
	tagBits          tag = 258
	tagCompression   tag = 259
	tagPhotometric   tag = 262
	tagFillOrder     tag = 266
	tagDescription   tag = 270
	tagOffsets       tag = 273
	tagSamples       tag = 277
	tagRowsPerStrip  tag = 278
	tagByteCounts    tag = 279
	tagPlanar        tag = 284
	tagTileWidth     tag = 322
	tagTileHeight    tag = 323
	tagSampleFormat  tag = 339
	tagDepth         tag = 32997
	tagJPEGColorMode tag = 65538
)

// File is an open TIFF, at one of its pages. It is for one goroutine.
type File struct {
	client  uintptr
	tiff    uintptr
	data    *io.SectionReader
	message string // of libtiff's latest error
	sought  uint64 // the position of the page that is ready to be decoded
}

var lastClient atomic.Uintptr

// Open reads the header and the first page's directory. The caller must Close the File.
func Open(r io.ReaderAt, size int64) (*File, error) {
	if err := load(); err != nil {
		return nil, err
	}
	// The numbers are odd, so that none is the address by which other code knows a file.
	f := &File{client: lastClient.Add(2) - 1, data: io.NewSectionReader(r, 0, size)}
	files.Store(f.client, f)
	// The mode is to read, without mapping the file or cutting up its strips.
	f.tiff = c.Open("", "rmc", f.client, callbacks.read, callbacks.nothing, callbacks.seek, callbacks.nothing, callbacks.size, 0, 0)
	if f.tiff == 0 {
		files.Delete(f.client)
		return nil, f.failure()
	}
	return f, nil
}

// Close frees what libtiff holds. It leaves the reader open.
func (f *File) Close() {
	c.Close(f.tiff)
	files.Delete(f.client)
}

func (f *File) failure() error {
	return fmt.Errorf("truncated or damaged: %s", cmp.Or(strings.TrimPrefix(f.message, ": "), "libtiff cannot read it"))
}

// field returns a tag of the current page. T must be the type that libtiff has for it.
func field[T uint16 | uint32 | *uint64 | *byte](f *File, t tag) T {
	value := new(T)
	c.GetField(f.tiff, t, unsafe.Pointer(value), 0, 0, 0, 0, 0, unsafe.Pointer(value))
	return *value
}

// BigEndian reports the byte order of the file. Decode gives this machine's.
func (f *File) BigEndian() bool { return c.IsBigEndian(f.tiff) != 0 }

// Description is the current page's text, in which some programs give a stack's shape.
func (f *File) Description() string { return sharedlib.String(field[*byte](f, tagDescription)) }

// Next moves to the next page, if there is one.
func (f *File) Next() (bool, error) {
	if c.IsLast(f.tiff) != 0 {
		return false, nil
	}
	f.sought = 0
	if c.Next(f.tiff) == 0 {
		return false, f.failure()
	}
	return true, nil
}

// Preview reports whether the current page is a small copy of another.
func (f *File) Preview() bool { return field[uint32](f, tagSubfileType)&1 != 0 }

// Pixels is the size and type of a page.
type Pixels struct {
	Height, Width, Samples int
	Bits                   int  // of a sample
	Kind                   byte // NumPy's: u, i, f or c
	Planar                 bool // each sample of a pixel is in a plane of its own
	Palette                bool
}

// Page is how a page is stored: in blocks, which are tiles or strips of whole rows.
type Page struct {
	Pixels
	BlockHeight, BlockWidth int
	Tiled                   bool
	Plain                   bool // the blocks need no decoding

	position uint64
	fromYCC  bool
}

// Page describes the current page.
func (f *File) Page() (Page, error) {
	const uncompressed, jpeg, palette, ycc, separate, lowBitFirst = 1, 7, 3, 6, 2, 2
	compression, photometric := field[uint16](f, tagCompression), field[uint16](f, tagPhotometric)
	p := Page{
		Tiled:    c.IsTiled(f.tiff) != 0,
		Plain:    compression == uncompressed && field[uint16](f, tagFillOrder) != lowBitFirst,
		position: c.Position(f.tiff),
		fromYCC:  photometric == ycc,
	}
	p.Height, p.Width = int(field[uint32](f, tagHeight)), int(field[uint32](f, tagWidth))
	p.Samples, p.Bits = int(field[uint16](f, tagSamples)), int(field[uint16](f, tagBits))
	p.Kind = sampleKinds[field[uint16](f, tagSampleFormat)]
	p.Planar = p.Samples > 1 && field[uint16](f, tagPlanar) == separate
	p.Palette = photometric == palette
	p.BlockHeight, p.BlockWidth = min(p.Height, int(field[uint32](f, tagRowsPerStrip))), p.Width
	if p.Tiled {
		p.BlockHeight, p.BlockWidth = int(field[uint32](f, tagTileHeight)), int(field[uint32](f, tagTileWidth))
	}
	switch {
	case min(p.Height, p.Width, p.Samples, p.Bits, p.BlockHeight, p.BlockWidth) < 1:
		return p, f.failure()
	case c.HasCodec(compression) == 0:
		return p, UnsupportedError(fmt.Sprintf("this libtiff cannot decode its compression, number %d", compression))
	case p.fromYCC && (compression != jpeg || p.Planar):
		return p, UnsupportedError("its colours are YCbCr")
	case p.Kind == 0:
		return p, UnsupportedError("its samples are complex integers")
	case field[uint32](f, tagDepth) > 1:
		return p, UnsupportedError("its pages are volumes")
	}
	return p, nil
}

var sampleKinds = map[uint16]byte{1: 'u', 2: 'i', 3: 'f', 4: 'u', 6: 'c'}

// UnsupportedError says why a sound file cannot be read.
type UnsupportedError string

func (e UnsupportedError) Error() string { return string(e) }

// Blocks returns where the current page's blocks lie in the file: plane by plane, and
// in each from left to right and then down. The slices last until the page changes.
func (f *File) Blocks() (offsets, sizes []uint64, err error) {
	count := c.CountStrips
	if c.IsTiled(f.tiff) != 0 {
		count = c.CountTiles
	}
	firstOffset, firstSize := field[*uint64](f, tagOffsets), field[*uint64](f, tagByteCounts)
	if firstOffset == nil || firstSize == nil {
		return nil, nil, f.failure()
	}
	n := count(f.tiff)
	return unsafe.Slice(firstOffset, n), unsafe.Slice(firstSize, n), nil
}

// Seek makes p the current page.
func (f *File) Seek(p Page) error {
	if f.sought == p.position {
		return nil
	}
	if c.Position(f.tiff) != p.position && c.MoveTo(f.tiff, p.position) == 0 {
		return f.failure()
	}
	const toRGB = 1
	if p.fromYCC && c.SetField(f.tiff, tagJPEGColorMode, toRGB, 0, 0, 0, 0, 0, toRGB) == 0 {
		return f.failure()
	}
	f.sought = p.position
	return nil
}

// Decode fills dst from a block of p, which must be the current page.
func (f *File) Decode(p Page, block int, dst []byte) error {
	read := c.ReadStrip
	if p.Tiled {
		read = c.ReadTile
	}
	if read(f.tiff, uint32(block), &dst[0], len(dst)) != len(dst) {
		return f.failure()
	}
	return nil
}
