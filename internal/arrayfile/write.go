package arrayfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/zlib"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Write streams one array, whose elements come from data, to w in a format:
// npy, tif, png or bin. See Header for fields.
func Write(w io.Writer, format string, a graph.Array, fields string, data io.Reader) error {
	prefix, raw, err := Prefix(format, a, fields)
	switch {
	case err != nil:
		return err
	case !raw:
		return writePNG(w, a, data)
	}
	if _, err := w.Write(prefix); err != nil {
		return err
	}
	_, err = io.CopyN(w, data, a.Size())
	return err
}

// Prefix returns what comes before the elements, in a format that has them as they are.
func Prefix(format string, a graph.Array, fields string) (prefix []byte, raw bool, err error) {
	switch format {
	case "png":
		return nil, false, nil
	case "tif":
		prefix, err = TIFFHeader(a)
	case "npy":
		prefix = Header(a, fields)
	}
	return prefix, true, err
}

// alignmentOf is what the start of an array's data is a multiple of. A large
// one starts on a page, so that it can go between memory and disk with no copy.
func alignmentOf(a graph.Array) int {
	if a.Size() >= records.LeastOwnFile {
		return files.Page
	}
	return 64
}

// compressors are reused because each takes longer to set up than a small picture takes to write.
var compressors = sync.Pool{New: func() any {
	z, _ := zlib.NewWriterLevel(nil, 4) // the level is valid
	return z
}}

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
	if _, err := (chunkWriter{w, "IHDR"}).Write(header); err != nil {
		return err
	}

	chunks := bufio.NewWriterSize(chunkWriter{w, "IDAT"}, int(min(a.Size()+64, 64<<10)))
	z := compressors.Get().(*zlib.Writer)
	defer compressors.Put(z)
	z.Reset(chunks)
	// Each row starts with a pixel of zeros, the left neighbour of its first.
	pixel := channels * sampleSize
	width := a.Shape[1] * pixel
	row, above, filtered := make([]byte, pixel+width), make([]byte, pixel+width), make([]byte, 1+width)
	for range a.Shape[0] {
		if _, err := io.ReadFull(data, row[pixel:]); err != nil {
			return err
		}
		for i := 0; sampleSize == 2 && i < len(row); i += 2 {
			row[i], row[i+1] = row[i+1], row[i]
		}
		paeth(filtered, row, above, pixel)
		if _, err := z.Write(filtered); err != nil {
			return err
		}
		row, above = above, row
	}
	if err := errors.Join(z.Close(), chunks.Flush()); err != nil {
		return err
	}
	_, err := chunkWriter{w, "IEND"}.Write(nil)
	return err
}

// paeth applies PNG's filter 4, which subtracts from each byte the neighbour
// that is nearest to left + up - corner.
func paeth(dst, row, above []byte, pixel int) {
	dst[0] = 4
	for i := range dst[1:] {
		left, up, corner := int(row[i]), int(above[i+pixel]), int(above[i])
		best, distance := left, abs(up-corner)
		if d := abs(left - corner); d < distance {
			best, distance = up, d
		}
		if abs(left+up-2*corner) < distance {
			best = corner
		}
		dst[i+1] = row[i+pixel] - byte(best)
	}
}

func abs(n int) int { return max(n, -n) }

// chunkWriter makes one PNG chunk of each write.
type chunkWriter struct {
	w    io.Writer
	name string
}

func (c chunkWriter) Write(p []byte) (int, error) {
	head := append(binary.BigEndian.AppendUint32(nil, uint32(len(p))), c.name...)
	sum := crc32.Update(crc32.ChecksumIEEE(head[4:]), crc32.IEEETable, p)
	for _, part := range [][]byte{head, p, binary.BigEndian.AppendUint32(nil, sum)} {
		if _, err := c.w.Write(part); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
