package pngfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"slices"
)

// kinds is indexed by the number of channels less one.
var kinds = []kind{{0, []int{0}}, {4, []int{0, 3}}, {2, []int{0, 1, 2}}, {6, []int{0, 1, 2, 3}}}

type kind struct {
	colourType byte
	picks      []int // where its channels are in a decoded RGBA pixel
}

// Channels returns how many a colour type has, or 0 for that of a palette.
func Channels(colourType byte) int {
	return 1 + slices.IndexFunc(kinds, func(k kind) bool { return k.colourType == colourType })
}

// chunkPixels is how many pixels are rearranged at once.
const chunkPixels = 32 << 10

// Decode writes a picture's samples, little-endian, with the channels of its
// header or an opaque alpha more. It divides those of one byte by divisor.
func Decode(w io.Writer, r io.Reader, channels int, divisor byte) error {
	img, err := png.Decode(r)
	if err != nil {
		return fmt.Errorf("truncated or damaged: %w", err)
	}
	// The decoder gives RGBA only where every pixel is opaque, so none of
	// these is premultiplied.
	var pix []byte
	var colours []byte
	pixelSize, sampleSize := 4, 1
	switch m := img.(type) {
	case *image.Gray:
		pix, pixelSize = m.Pix, 1
	case *image.Gray16:
		pix, pixelSize, sampleSize = m.Pix, 2, 2
	case *image.RGBA:
		pix = m.Pix
	case *image.NRGBA:
		pix = m.Pix
	case *image.RGBA64:
		pix, pixelSize, sampleSize = m.Pix, 8, 2
	case *image.NRGBA64:
		pix, pixelSize, sampleSize = m.Pix, 8, 2
	case *image.Paletted:
		pix, pixelSize = m.Pix, 1
		for _, entry := range m.Palette {
			c := color.NRGBAModel.Convert(entry).(color.NRGBA)
			colours = append(colours, c.R, c.G, c.B, c.A)
		}
	}
	if pixelSize == channels && sampleSize == 1 && colours == nil && divisor == 1 {
		_, err := w.Write(pix)
		return err
	}

	if pixelSize == 4 && channels == 3 { // the usual photograph, which is packed where it lies
		rgb := pix[:0]
		for ; len(pix) >= 4; pix = pix[4:] {
			rgb = append(rgb, pix[0], pix[1], pix[2])
		}
		_, err := w.Write(rgb)
		return err
	}
	picks := kinds[channels-1].picks
	out := make([]byte, 0, min(len(pix)/pixelSize, chunkPixels)*len(picks)*sampleSize)
	for chunk := range slices.Chunk(pix, chunkPixels*pixelSize) {
		out = out[:0]
		for ; len(chunk) > 0; chunk = chunk[pixelSize:] {
			pixel := chunk
			if colours != nil {
				pixel = colours[4*int(chunk[0]):]
			}
			for _, i := range picks {
				switch {
				case sampleSize == 2:
					out = binary.LittleEndian.AppendUint16(out, binary.BigEndian.Uint16(pixel[2*i:]))
				case divisor > 1:
					out = append(out, pixel[i]/divisor)
				default:
					out = append(out, pixel[i])
				}
			}
		}
		if _, err := w.Write(out); err != nil {
			return err
		}
	}
	return nil
}

// Samples returns what Encode was given for a file, which must have this shape.
func Samples(file []byte, s Shape) ([]byte, error) {
	// The header is looked at first, since it says how much the decoder allocates.
	if !bytes.HasPrefix(file, s.header()) {
		return nil, errors.New("the picture has another shape")
	}
	samples := bytes.NewBuffer(make([]byte, 0, s.Height*s.rowBytes()))
	err := Decode(samples, bytes.NewReader(file), s.Channels, 1)
	return samples.Bytes(), err
}
