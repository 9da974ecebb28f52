package pngfile

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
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

// Decode puts a picture's samples into dst, which has room for them, and returns how many bytes they are.
// They are little-endian, with the channels of its header or an opaque alpha more. Those of one byte are divided by divisor.
func Decode(dst, file []byte, channels int, divisor byte) (int, error) {
	img, err := png.Decode(bytes.NewReader(file))
	if err != nil {
		return 0, fmt.Errorf("truncated or damaged: %w", err)
	}
	pixels, pixelSize, sampleSize := pixelsOf(img)
	dst = dst[:len(pixels)/pixelSize*channels*sampleSize]
	if len(dst) == len(pixels) && sampleSize == 1 {
		copy(dst, pixels)
	} else {
		for channel, pick := range kinds[channels-1].picks {
			for i := range sampleSize { // the decoder's samples are big-endian
				copyEvery(dst[channel*sampleSize+i:], channels*sampleSize, pixels[(pick+1)*sampleSize-1-i:], pixelSize)
			}
		}
	}
	if divisor > 1 && sampleSize == 1 {
		for i := range dst {
			dst[i] /= divisor
		}
	}
	return len(dst), nil
}

// pixelsOf returns grey or RGBA. The decoder gives an image.RGBA only where every pixel is opaque, so none is premultiplied.
func pixelsOf(img image.Image) (pixels []byte, pixelSize, sampleSize int) {
	switch m := img.(type) {
	case *image.Gray:
		return m.Pix, 1, 1
	case *image.Gray16:
		return m.Pix, 2, 2
	case *image.RGBA:
		return m.Pix, 4, 1
	case *image.NRGBA:
		return m.Pix, 4, 1
	case *image.RGBA64:
		return m.Pix, 8, 2
	case *image.NRGBA64:
		return m.Pix, 8, 2
	}
	m := img.(*image.Paletted)
	var colours [256][4]byte
	for i, entry := range m.Palette {
		c := color.NRGBAModel.Convert(entry).(color.NRGBA)
		colours[i] = [4]byte{c.R, c.G, c.B, c.A}
	}
	pixels = make([]byte, 4*len(m.Pix))
	for i, index := range m.Pix {
		*(*[4]byte)(pixels[4*i:]) = colours[index]
	}
	return pixels, 4, 1
}

// copyEvery copies bytes that lie a step apart.
func copyEvery(dst []byte, dstStep int, src []byte, srcStep int) {
	for to, from := 0, 0; from < len(src); to, from = to+dstStep, from+srcStep {
		dst[to] = src[from]
	}
}

// Samples returns what Encode was given for a file, which must have this shape.
func Samples(file []byte, s Shape) ([]byte, error) {
	// The header is looked at first, since it says how much the decoder allocates.
	if !bytes.HasPrefix(file, s.header()) {
		return nil, errors.New("the picture has another shape")
	}
	samples := make([]byte, s.Height*s.rowBytes())
	_, err := Decode(samples, file, s.Channels, 1)
	return samples, err
}
