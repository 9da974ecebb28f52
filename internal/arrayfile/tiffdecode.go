package arrayfile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libtiff"
)

func (s *stack) Close() error {
	s.tiff.Close()
	return s.file.Close()
}

// blockSamples is how many of a pixel's samples one block has.
func blockSamples(p libtiff.Page) int {
	if p.Planar {
		return 1
	}
	return p.Samples
}

func blockRowBytes(p libtiff.Page) int { return ceilDiv(p.BlockWidth*blockSamples(p)*p.Bits, 8) }

// A stack of at least largeStack bytes is decoded on several cores, in shares of about shareBytes.
const (
	largeStack = 32 << 20
	shareBytes = 2 << 20
)

// band is a strip or a row of tiles, of one plane or of all.
type band struct {
	page               *libtiff.Page
	top                int
	firstPlane, planes int
}

// shares lists the bands in the order of the array.
func (s *stack) shares() (all [][]band) {
	size := shareBytes
	for i := range s.pages {
		p := &s.pages[i]
		planes := p.Samples / blockSamples(*p)
		together := planes
		if s.planes {
			together = 1
		}
		for plane := 0; plane < planes; plane += together {
			for top := 0; top < p.Height; top += p.BlockHeight {
				if size >= shareBytes {
					all, size = append(all, nil), 0
				}
				all[len(all)-1] = append(all[len(all)-1], band{p, top, plane, together})
				size += p.BlockHeight * p.Width * blockSamples(*p) * together * s.sampleSize()
			}
		}
	}
	return all
}

func (s *stack) elements(w io.Writer) error {
	shares := s.shares()
	if s.decoders > 1 {
		return s.decodeSideBySide(w, shares)
	}
	d := &bandDecoder{tiff: s.tiff, sampleSize: s.sampleSize()}
	return d.write(w, slices.Concat(shares...))
}

// decodeSideBySide deals the shares out to the decoders, and takes them back in the same order.
func (s *stack) decodeSideBySide(w io.Writer, shares [][]band) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	decoded := make([]chan []byte, s.decoders)
	for nth := range decoded {
		decoded[nth] = make(chan []byte)
		group.Go(func() error {
			defer close(decoded[nth])
			tiff, err := libtiff.Open(s.file, s.size)
			if err != nil {
				return err
			}
			defer tiff.Close()
			d := &bandDecoder{tiff: tiff, sampleSize: s.sampleSize()}
			var filling, sent bytes.Buffer
			for i := nth; i < len(shares); i += s.decoders {
				if err := d.write(&filling, shares[i]); err != nil {
					return err
				}
				select {
				case decoded[nth] <- filling.Bytes():
				case <-ctx.Done():
					return nil
				}
				filling, sent = sent, filling
				filling.Reset()
			}
			return nil
		})
	}
	var err error
	for i := 0; i < len(shares) && err == nil; i++ {
		data, ok := <-decoded[i%s.decoders]
		if !ok {
			break
		}
		_, err = w.Write(data)
	}
	cancel()
	return cmp.Or(err, group.Wait())
}

// bandDecoder decodes a strip or a row of tiles at a time, into memory that it reuses.
type bandDecoder struct {
	tiff                  *libtiff.File
	sampleSize            int
	block, unpacked, band []byte
}

func (d *bandDecoder) write(w io.Writer, bands []band) error {
	for _, b := range bands {
		if err := d.tiff.Seek(*b.page); err != nil {
			return err
		}
		data, err := d.decode(*b.page, b.top, b.firstPlane, b.planes)
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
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
