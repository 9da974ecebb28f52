// Package pngfile writes arrays as PNG files, on all cores, and reads their pixels.
package pngfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/inorder"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Magic starts every PNG file.
const Magic = "\x89PNG\r\n\x1a\n"

// A Shape is that of a picture. A sample has one byte or two.
type Shape struct{ Height, Width, Channels, SampleSize int }

// ShapeOf returns an array's shape, or an error if a PNG cannot hold it.
func ShapeOf(a graph.Array) (Shape, error) {
	axes := append(slices.Clone(a.Shape), 1, 1, 1)
	s := Shape{axes[0], axes[1], axes[2], a.Type.Size()}
	if len(a.Shape) < 2 || len(a.Shape) > 3 || !s.Valid() {
		return s, fmt.Errorf("a PNG cannot hold %s%v", a.Type, a.Shape)
	}
	return s, nil
}

// Valid reports whether a PNG can have the shape.
func (s Shape) Valid() bool {
	return min(s.Height, s.Width, s.Channels, s.SampleSize) >= 1 && max(s.Height, s.Width) <= math.MaxInt32 && s.Channels <= len(kinds) && s.SampleSize <= 2
}

func (s Shape) rowBytes() int { return s.Width * s.Channels * s.SampleSize }

// header is how a file of the shape starts.
func (s Shape) header() []byte {
	header := binary.BigEndian.AppendUint32(nil, uint32(s.Width))
	header = binary.BigEndian.AppendUint32(header, uint32(s.Height))
	header = append(header, byte(8*s.SampleSize), kinds[s.Channels-1].colourType, 0, 0, 0)
	return AppendChunk([]byte(Magic), "IHDR", header)
}

// Encode writes a picture, whose samples fill gives in C order and little-endian.
// The standard encoder drops an alpha that is opaque, cannot write grey with
// alpha, and needs the whole picture in memory.
func Encode(w io.Writer, s Shape, fill func(io.Writer) error) error {
	// Strips that each end on a byte make one zlib stream, between its header and an empty last block.
	const zlibHeader, lastBlock = "\x78\x01", "\x03\x00"
	if _, err := w.Write(AppendChunk(s.header(), "IDAT", []byte(zlibHeader))); err != nil {
		return err
	}
	e := &encoder{shape: s, strips: inorder.New(w, runtime.GOMAXPROCS(0)), rowsLeft: s.Height}
	e.begin(make([]byte, s.rowBytes()))
	fillErr := fill(e)
	if err := e.strips.Wait(); err != nil { // which is also why fill has failed
		return err
	}
	if fillErr != nil {
		return fillErr
	}
	if e.filling != nil {
		return io.ErrUnexpectedEOF
	}
	sum := uint32(1)
	for _, next := range e.sums {
		sum = next.after(sum)
	}
	end := AppendChunk(nil, "IDAT", binary.BigEndian.AppendUint32([]byte(lastBlock), sum))
	_, err := w.Write(AppendChunk(end, "IEND", nil))
	return err
}

// AppendChunk appends a chunk of a PNG file.
func AppendChunk(b []byte, name string, data []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(len(data)))
	start := len(b)
	b = append(append(b, name...), data...)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b[start:]))
}

// An encoder cuts what is written to it into strips.
type encoder struct {
	shape    Shape
	strips   *inorder.Writer
	sums     []*checksum
	filling  *strip // nil after the last
	filled   int    // bytes of its rows
	rowsLeft int    // after those
}

// begin starts the next strip, under a row.
func (e *encoder) begin(above []byte) {
	rows := min(max(threshold.PNGStripBytes/len(above), 1), e.rowsLeft)
	e.rowsLeft -= rows
	s := strips.Get().(*strip)
	s.rows = resize(s.rows, (1+rows)*len(above))
	e.filling, e.filled = s, copy(s.rows, above)
}

func (e *encoder) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if e.filling == nil {
			return 0, errors.New("more data than the picture has")
		}
		n := copy(e.filling.rows[e.filled:], rest)
		rest, e.filled = rest[n:], e.filled+n
		if e.filled == len(e.filling.rows) && !e.send() {
			return 0, e.strips.Wait()
		}
	}
	return len(p), nil
}

// send starts to compress the strip that is full.
func (e *encoder) send() bool {
	full, sum := e.filling, &checksum{}
	e.sums = append(e.sums, sum)
	if e.rowsLeft == 0 {
		e.filling = nil
	} else {
		e.begin(full.rows[len(full.rows)-e.shape.rowBytes():])
	}
	return e.strips.Go(func(w io.Writer) error {
		defer strips.Put(full)
		*sum = full.compress(e.shape)
		_, err := w.Write(full.chunk)
		return err
	})
}

// A strip is some rows, after the row above them. Its buffers are reused.
type strip struct{ rows, filtered, compressed, chunk []byte }

var strips = sync.Pool{New: func() any { return &strip{} }}

// matchers are reused because each takes longer to set up than a small picture takes to write.
var matchers = sync.Pool{New: func() any {
	z, _ := flate.NewWriter(nil, 4) // the level is valid
	return z
}}

// appendMatched is appendCoded for data that repeats itself.
func appendMatched(b, data []byte) []byte {
	z, out := matchers.Get().(*flate.Writer), bytes.NewBuffer(b)
	defer matchers.Put(z)
	z.Reset(out)
	_, _ = z.Write(data) // a bytes.Buffer takes every write
	_ = z.Flush()
	return out.Bytes()
}

func resize(buffer []byte, size int) []byte {
	return slices.Grow(buffer, max(size-len(buffer), 0))[:size]
}

// compress makes the strip's chunk in the way that suits it. Drawings repeat
// themselves. Photographs do not, and looking for repeats would take most of the time.
func (s *strip) compress(shape Shape) checksum {
	rowBytes := shape.rowBytes()
	for i := 0; shape.SampleSize == 2 && i < len(s.rows); i += 2 {
		s.rows[i], s.rows[i+1] = s.rows[i+1], s.rows[i]
	}
	kind, compress := byte(averageFilter), appendCoded
	if repeats(s.rows, rowBytes) {
		kind, compress = upFilter, appendMatched
	}
	s.filtered = resize(s.filtered, (len(s.rows)/rowBytes-1)*(1+rowBytes))
	filter(s.filtered, s.rows, kind, rowBytes, rowBytes/shape.Width)
	s.compressed = compress(s.compressed[:0], s.filtered)
	s.chunk = AppendChunk(s.chunk[:0], "IDAT", s.compressed)
	return checksumOf(s.filtered)
}
