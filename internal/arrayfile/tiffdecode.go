package arrayfile

import (
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libtiff"
	"github.com/clfleet/clfleet/internal/threshold"
)

// blockSamples is how many of a pixel's samples one block has.
func blockSamples(p libtiff.Page) int {
	if p.Planar {
		return 1
	}
	return p.Samples
}

func blockRowBytes(p libtiff.Page) int { return ceilDiv(p.BlockWidth*blockSamples(p)*p.Bits, 8) }

// band is a strip or a row of tiles, of the planes from one on.
type band struct{ page, plane, top int }

// planesTogether is how many planes of a page one band has.
func (s *stack) planesTogether() int {
	if s.planes {
		return 1
	}
	return s.Samples / blockSamples(s.pages[0])
}

// after returns the next band in the order of the array.
func (s *stack) after(b band) band {
	p := s.pages[b.page]
	switch next := b.plane + s.planesTogether(); {
	case b.top+p.BlockHeight < p.Height:
		return band{b.page, b.plane, b.top + p.BlockHeight}
	case next < p.Samples/blockSamples(p):
		return band{b.page, next, 0}
	}
	return band{page: b.page + 1}
}

// cut notes the first band of each section, and returns the File's cuts.
func (s *stack) cut() (cuts []int64) {
	s.starts = []band{{}}
	var offset, lastCut int64
	for b := (band{}); b.page < len(s.pages); b = s.after(b) {
		if offset-lastCut >= threshold.DecodeSectionBytes {
			s.starts, cuts, lastCut = append(s.starts, b), append(cuts, offset), offset
		}
		p := s.pages[b.page]
		offset += int64(min(p.BlockHeight, p.Height-b.top) * p.Width * blockSamples(p) * s.planesTogether() * s.sampleSize())
	}
	return cuts
}

func (s *stack) read(w io.Writer, file *os.File, nth int) error {
	tiff, err := libtiff.Open(file, s.size)
	if err != nil {
		return err
	}
	defer tiff.Close()
	end := band{page: len(s.pages)}
	if nth+1 < len(s.starts) {
		end = s.starts[nth+1]
	}
	d := &bandDecoder{tiff: tiff, sampleSize: s.sampleSize()}
	for b := s.starts[nth]; b != end; b = s.after(b) {
		if err := tiff.Seek(s.pages[b.page]); err != nil {
			return err
		}
		data, err := d.decode(s.pages[b.page], b.top, b.plane, s.planesTogether())
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// bandDecoder decodes a strip or a row of tiles at a time, into memory that it reuses.
type bandDecoder struct {
	tiff                  *libtiff.File
	sampleSize            int
	block, unpacked, band []byte
}

func resize(buffer []byte, size int) []byte { return slices.Grow(buffer[:0], size)[:size] }

// decode returns the rows from top, with the samples of some planes side by side.
func (d *bandDecoder) decode(p libtiff.Page, top, firstPlane, planes int) ([]byte, error) {
	rows := min(p.BlockHeight, p.Height-top)
	across, down := ceilDiv(p.Width, p.BlockWidth), ceilDiv(p.Height, p.BlockHeight)
	part := blockSamples(p) * d.sampleSize // of a pixel, in one block
	pixel := part * planes
	for plane := range planes {
		for column := range across {
			block, err := d.decodeBlock(p, ((firstPlane+plane)*down+top/p.BlockHeight)*across+column, rows)
			if err != nil || planes == 1 && p.BlockWidth == p.Width {
				return block, err
			}
			d.band = resize(d.band, rows*p.Width*pixel)
			left := column * p.BlockWidth
			width := min(p.BlockWidth, p.Width-left)
			for y := range rows {
				spread(d.band[(y*p.Width+left)*pixel+plane*part:], block[y*p.BlockWidth*part:][:width*part], part, pixel)
			}
		}
	}
	return d.band, nil
}

// decodeBlock returns the first rows of a block, with each sample in whole bytes.
func (d *bandDecoder) decodeBlock(p libtiff.Page, index, rows int) ([]byte, error) {
	rowBytes := blockRowBytes(p)
	d.block = resize(d.block, rows*rowBytes)
	if p.Tiled { // some codecs decode only whole tiles
		d.block = resize(d.block, p.BlockHeight*rowBytes)
	}
	if err := d.tiff.Decode(p, index, d.block); err != nil {
		return nil, err
	}
	block := d.block[:rows*rowBytes]
	if p.Bits%8 == 0 {
		return block, nil
	}
	d.unpacked = d.unpacked[:0]
	for row := range slices.Chunk(block, rowBytes) {
		d.unpacked = unpack(d.unpacked, row, p.BlockWidth*blockSamples(p), p.Bits)
	}
	return d.unpacked, nil
}

// spread copies items of a size from src to every stride bytes of dst.
func spread(dst, src []byte, size, stride int) {
	if size == stride {
		copy(dst, src)
		return
	}
	for i := range len(src) / size {
		copy(dst[i*stride:], src[i*size:][:size])
	}
}

// unpack appends count samples of under 16 bits, which are packed high bit first.
func unpack(dst, row []byte, count, bits int) []byte {
	var pending uint32
	have := 0
	for range count {
		for ; have < bits; have += 8 {
			pending, row = pending<<8|uint32(row[0]), row[1:]
		}
		have -= bits
		sample := uint16(pending>>have) & (1<<bits - 1)
		if bits > 8 {
			dst = binary.LittleEndian.AppendUint16(dst, sample)
		} else {
			dst = append(dst, byte(sample))
		}
	}
	return dst
}
