package codec

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"

	"github.com/clfleet/clfleet/internal/pngfile"
)

// checkPicture compares a header with a codec's arguments, since it says how much a decoder allocates.
func checkPicture(dst, src []byte, args []int, readHeader func(io.Reader) (image.Config, error)) (color.Model, error) {
	height, width, channels := args[0], args[1], args[2]
	header, err := readHeader(bytes.NewReader(src))
	if err != nil {
		return nil, fmt.Errorf("truncated or damaged: %w", err)
	}
	if header.Height != height || header.Width != width {
		return nil, fmt.Errorf("it has %d x %d pixels, not %d x %d", header.Width, header.Height, width, height)
	}
	if height*width > len(dst)/channels {
		return nil, errTooLong
	}
	return header.ColorModel, nil
}

// checkChannels allows those that are stored, or an alpha added to RGB.
func checkChannels(stored, wanted int) error {
	if stored != wanted && (stored != 3 || wanted != 4) {
		return fmt.Errorf("it has %d channels, not %d", stored, wanted)
	}
	return nil
}

func decodePNG(dst, src []byte, args []int) (int, error) {
	if _, err := checkPicture(dst, src, args, png.DecodeConfig); err != nil {
		return 0, err
	}
	const depthAt, colourTypeAt = 24, 25
	if string(src[12:16]) != "IHDR" {
		return 0, errDamaged
	}
	channels, divisor := args[2], byte(args[3])
	size := args[0] * args[1] * channels * max(1, int(src[depthAt])/8)
	if size > len(dst) {
		return 0, errTooLong
	}
	if stored := pngfile.Channels(src[colourTypeAt]); stored > 0 { // a palette gives any number
		if err := checkChannels(stored, channels); err != nil {
			return 0, err
		}
	}
	return pngfile.Decode(dst, src, channels, divisor)
}

// maxScans bounds the time of a progressive JPEG, in which a few bytes can pass over all pixels.
const maxScans = 1000

// These start parts of a JPEG. The last two go on to the length of their part.
const scanMarker, progressiveMarker, restartsMarker = "\xff\xda", "\xff\xc2\x00\x11", "\xff\xdd\x00\x04"

func decodeJPEG(dst, src []byte, args []int) (int, error) {
	model, err := checkPicture(dst, src, args, jpeg.DecodeConfig)
	if err != nil {
		return 0, err
	}
	height, width, channels := args[0], args[1], args[2]
	stored := 3
	switch model {
	case color.CMYKModel:
		return 0, errors.New("it is CMYK, not grey or RGB")
	case color.GrayModel:
		stored = 1
	}
	if err := checkChannels(stored, channels); err != nil {
		return 0, err
	}
	if bytes.Count(src, []byte(scanMarker)) > maxScans {
		return 0, fmt.Errorf("it has more than %d scans", maxScans)
	}
	picture, err := jpeg.Decode(bytes.NewReader(src))
	if err != nil {
		// The library counts the blocks between restarts wrongly where a scan has one component of several.
		if stored > 1 && bytes.Contains(src, []byte(progressiveMarker)) && bytes.Contains(src, []byte(restartsMarker)) {
			return 0, errors.New("it is damaged, or is progressive with restart markers and subsampled colour, which is not supported")
		}
		return 0, fmt.Errorf("truncated or damaged: %w", err)
	}
	rowSize := width * channels
	cb, cr := make([]int32, width), make([]int32, width)
	for y := range height {
		row := dst[y*rowSize:][:rowSize]
		switch p := picture.(type) {
		case *image.Gray:
			copy(row, p.Pix[y*p.Stride:])
		case *image.RGBA:
			for x := range width {
				copy(row[x*channels:][:channels], p.Pix[p.PixOffset(x, y):])
			}
		case *image.YCbCr:
			upsample(cb, p, p.Cb, y)
			upsample(cr, p, p.Cr, y)
			toRGB(row, p.Y[y*p.YStride:], cb, cr, channels)
		default:
			return 0, errDamaged
		}
	}
	return height * rowSize, nil
}

// upsample gives a row of pixels their colour from a plane of p, as libjpeg does. Where
// a sample spans two pixels, each takes a quarter of its value from the next nearest sample.
func upsample(dst []int32, p *image.YCbCr, plane []byte, y int) {
	last := p.COffset(len(dst)-1, 0)
	near := plane[p.COffset(0, y):][:last+1]
	far := plane[p.COffset(0, min(max(y-1+y%2*2, 0), p.Rect.Dy()-1)):]
	// The rounding alternates, so that it has no bias.
	switch ratio := p.SubsampleRatio; {
	case ratio == image.YCbCrSubsampleRatio440:
		for x := range dst {
			dst[x] = (3*int32(near[x]) + int32(far[x]) + int32(1+y%2)) >> 2
		}
	case last > 1 && (ratio == image.YCbCrSubsampleRatio420 || ratio == image.YCbCrSubsampleRatio422):
		rounding := [2]int32{8, 7}
		if ratio == image.YCbCrSubsampleRatio422 {
			far, rounding = near, [2]int32{4, 8}
		}
		for x := range dst {
			own, other := x>>1, min(max(x>>1-1+x&1*2, 0), last)
			dst[x] = (9*int32(near[own]) + 3*int32(far[own]) + 3*int32(near[other]) + int32(far[other]) + rounding[x&1]) >> 4
		}
	default:
		for x := range dst {
			dst[x] = int32(near[p.COffset(x, 0)])
		}
	}
}

// toRGB rounds to the nearest level, which the standard library does not.
func toRGB(dst, luma []byte, cb, cr []int32, channels int) {
	level := func(v int32) byte { return byte(min(max(v>>16, 0), 255)) }
	for x := range cb {
		y, blue, red := int32(luma[x])<<16+1<<15, cb[x]-128, cr[x]-128
		pixel := dst[x*channels:][:channels]
		pixel[channels-1] = 255
		pixel[0] = level(y + 91881*red)
		pixel[1] = level(y - 22554*blue - 46802*red)
		pixel[2] = level(y + 116130*blue)
	}
}
