package arrayfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/adler32"
	"hash/crc32"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/clfleet/clfleet/gpu/graph"
)

// stripBytes is about how much of a picture is filtered and compressed at once.
const stripBytes = 256 << 10

// pngEncoders are reused because each takes longer to set up than a small picture takes to write.
var pngEncoders = sync.Pool{New: func() any {
	e := &pngEncoder{}
	e.matcher, _ = flate.NewWriter(nil, 4) // the levels are valid
	e.coder, _ = flate.NewWriter(nil, flate.HuffmanOnly)
	return e
}}

// A pngEncoder compresses each strip in the way that suits it. Drawings repeat
// themselves. Photographs do not, and looking for repeats would take most of the time.
type pngEncoder struct {
	matcher, coder *flate.Writer
	rows, filtered []byte
	compressed     bytes.Buffer
}

// writePNG keeps the array's channels. The standard encoder drops an alpha that
// is opaque, cannot write grey with alpha, and needs the whole picture in memory.
func writePNG(w io.Writer, a graph.Array, data io.Reader) error {
	channels, sampleSize := 1, a.Type.Size()
	if len(a.Shape) == 3 {
		channels = a.Shape[2]
	}
	if len(a.Shape) < 2 || len(a.Shape) > 3 || a.Size() == 0 || channels > len(pngKinds) ||
		sampleSize < 1 || sampleSize > 2 || max(a.Shape[0], a.Shape[1]) > math.MaxInt32 {
		return fmt.Errorf("a PNG cannot hold %s%s", a.Type, FormatShape(a.Shape))
	}
	header := binary.BigEndian.AppendUint32(nil, uint32(a.Shape[1]))
	header = binary.BigEndian.AppendUint32(header, uint32(a.Shape[0]))
	header = append(header, byte(8*sampleSize), pngKinds[channels-1].colourType, 0, 0, 0)
	if _, err := io.WriteString(w, pngMagic); err != nil {
		return err
	}
	if err := writeChunk(w, "IHDR", header); err != nil {
		return err
	}
	e := pngEncoders.Get().(*pngEncoder)
	defer pngEncoders.Put(e)
	if err := e.writePixels(w, data, a.Shape[0], a.Shape[1], channels*sampleSize, sampleSize); err != nil {
		return err
	}
	return writeChunk(w, "IEND", nil)
}

func (e *pngEncoder) writePixels(w io.Writer, data io.Reader, height, width, pixel, sampleSize int) error {
	rowBytes := width * pixel
	stripRows := min(max(stripBytes/rowBytes, 1), height)
	// The rows of a strip come after the row above them, which is zeros at first.
	e.rows = append(e.rows[:0], make([]byte, (1+stripRows)*rowBytes)...)
	sum := adler32.New()
	e.compressed.Reset()
	e.compressed.WriteString("\x78\x01") // zlib's header
	for left := height; left > 0; left -= stripRows {
		rows := e.rows[:(1+min(stripRows, left))*rowBytes]
		if _, err := io.ReadFull(data, rows[rowBytes:]); err != nil {
			return err
		}
		if sampleSize == 2 {
			swap{size: 2, count: len(rows[rowBytes:]) / 2}.toLittleEndian(rows[rowBytes:]) // or from it
		}
		z := e.filter(rows, rowBytes, pixel)
		copy(rows, rows[len(rows)-rowBytes:])
		sum.Write(e.filtered)

		// Strips that each end on a byte make one stream.
		z.Reset(&e.compressed)
		_, _ = z.Write(e.filtered) // a bytes.Buffer takes every write
		if left > stripRows {
			_ = z.Flush()
		} else {
			_ = z.Close()
			e.compressed.Write(sum.Sum(nil))
		}
		if err := writeChunk(w, "IDAT", e.compressed.Bytes()); err != nil {
			return err
		}
		e.compressed.Reset()
	}
	return nil
}

// PNG's filters subtract from each byte the one above it, or the mean of that and the one to its left.
const upFilter, averageFilter = 2, 3

// filter fills e.filtered from all rows but the first, and returns the compressor for them.
func (e *pngEncoder) filter(rows []byte, rowBytes, pixel int) *flate.Writer {
	count := len(rows)/rowBytes - 1
	e.filtered = append(e.filtered[:0], make([]byte, count*(1+rowBytes))...)
	each := func(kind byte, apply func(dst, row, above []byte)) {
		for i := range count {
			dst := e.filtered[i*(1+rowBytes):][:1+rowBytes]
			dst[0] = kind
			apply(dst[1:], rows[(i+1)*rowBytes:][:rowBytes], rows[i*rowBytes:][:rowBytes])
		}
	}
	each(upFilter, func(dst, row, above []byte) { subtractMean(dst, row, above, above) })
	if repeats(e.filtered) {
		return e.matcher
	}
	each(averageFilter, func(dst, row, above []byte) {
		for i := range pixel {
			dst[i] = row[i] - above[i]/2
		}
		subtractMean(dst[pixel:], row[pixel:], above[pixel:], row)
	})
	return e.coder
}

// subtractMean sets dst to row - (a + b) / 2, eight bytes at a time.
func subtractMean(dst, row, a, b []byte) {
	const high = 0x8080808080808080
	i := 0
	for ; i+8 <= len(dst); i += 8 {
		x, p, q := word(row, i), word(a, i), word(b, i)
		mean := p&q + (p^q)>>1&^high
		binary.LittleEndian.PutUint64(dst[i:], ((x|high)-mean&^high)^(x^^mean)&high)
	}
	for ; i < len(dst); i++ {
		dst[i] = row[i] - byte((int(a[i])+int(b[i]))/2)
	}
}

func word(p []byte, i int) uint64 { return binary.LittleEndian.Uint64(p[i:]) }

// repeats reports whether a fair share of the data is like what came a few pixels before.
func repeats(data []byte) bool {
	const back, step = 24, 104 // a multiple of every pixel's size, and a distance between samples
	same := 0
	for i := back; i+8 <= len(data); i += step {
		if word(data, i) == word(data, i-back) {
			same++
		}
	}
	return same >= len(data)/step/8
}

func writeChunk(w io.Writer, name string, data []byte) error {
	head := append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), name...)
	sum := crc32.Update(crc32.ChecksumIEEE(head[4:]), crc32.IEEETable, data)
	for _, part := range [][]byte{head, data, binary.BigEndian.AppendUint32(nil, sum)} {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}
