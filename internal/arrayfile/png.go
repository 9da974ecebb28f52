package arrayfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/graph"
)

const pngMagic = "\x89PNG\r\n\x1a\n"

// pngKinds is indexed by the number of channels less one.
var pngKinds = []pngKind{
	{"grey", 0, []int{0}},
	{"grey with alpha", 4, []int{0, 3}},
	{"RGB", 2, []int{0, 1, 2}},
	{"RGBA", 6, []int{0, 1, 2, 3}},
}

type pngKind struct {
	name       string
	colourType byte
	picks      []int // where its channels are in a decoded RGBA pixel
}

// picture is an open PNG file.
type picture struct {
	*os.File
	size     int64
	channels int
	// divisor undoes the decoder's scaling of 1, 2 and 4-bit greys to 8 bits.
	divisor byte
}

func readPNG(f *File, file *os.File, size int64) (source, error) {
	r := bufio.NewReaderSize(file, 1024)
	start, _ := r.Peek(26) // DecodeConfig reports a short file
	if len(start) >= len(pngMagic) && string(start[:len(pngMagic)]) != pngMagic {
		return nil, errors.New("not a PNG, whatever its name says; " + convertWith(imageRecipe, f.Path))
	}
	start = slices.Clone(start)
	config, err := png.DecodeConfig(r)
	if err != nil {
		return nil, fmt.Errorf("truncated or damaged: %w", err)
	}
	depth, colourType := int(start[24]), start[25]
	f.from = dtype{kind: 'u', size: max(1, depth/8)}
	p := &picture{File: file, size: size, divisor: 1}
	p.channels = 1 + slices.IndexFunc(pngKinds, func(k pngKind) bool { return k.colourType == colourType })
	if palette, ok := config.ColorModel.(color.Palette); ok {
		p.channels = paletteChannels(palette, f.input)
	} else if depth < 8 && f.input.Type != graph.Unorm8 {
		p.divisor = 255 / byte(1<<depth-1)
		f.notes = append(f.notes, fmt.Sprintf("a %d-bit PNG gives its stored values, 0 to %d", depth, 1<<depth-1))
	}

	f.Shape = []int{config.Height, config.Width}
	// The decoder keeps four channels of all but plain grey pictures.
	f.picture, f.memory = true, int64(config.Height)*int64(config.Width)*4*int64(f.from.size)
	if decoded := uint64(f.memory); decoded > maxDecodedBytes {
		return nil, fmt.Errorf("its %d x %d pixels decode to %s, past the limit of %s; save them with np.save",
			config.Width, config.Height, humanize.IBytes(decoded), humanize.IBytes(maxDecodedBytes))
	}
	switch in := f.input; {
	case in.Rank == 2 && p.channels == 1:
	case in.Rank == 2:
		return nil, fmt.Errorf("it is %s, with the shape %s, but %s has no axis for channels; %s",
			pngKinds[p.channels-1].name, FormatShape(append(f.Shape, p.channels)), in.Name, convertWith(modeRecipe("L"), f.Path))
	case in.Rank != 3: // the caller compares the ranks
		if p.channels > 1 {
			f.Shape = append(f.Shape, p.channels)
		}
	case in.Last == 4 && p.channels == 3:
		f.notes = append(f.notes, "an RGB PNG gets an opaque alpha channel")
		p.channels = 4
		fallthrough
	case in.Last == 0 || in.Last == p.channels:
		f.Shape = append(f.Shape, p.channels)
	default:
		err := fmt.Errorf("it is %s, with the shape %s, but %s takes %d channels",
			pngKinds[p.channels-1].name, FormatShape(append(f.Shape, p.channels)), in.Name, in.Last)
		if in.Last <= len(pngKinds) {
			err = fmt.Errorf("%w; %s", err, convertWith(modeRecipe([]string{"L", "LA", "RGB", "RGBA"}[in.Last-1]), f.Path))
		}
		return nil, err
	}
	return p, nil
}

// paletteChannels counts a palette's channels. Optimisers store grey pictures
// with a palette, so one of greys also serves an input with one channel.
func paletteChannels(palette color.Palette, in Input) int {
	grey := in.Rank == 2 || in.Last == 1
	for _, entry := range palette {
		c, ok := entry.(color.RGBA)
		if !ok { // the file gives it an alpha
			return 4
		}
		grey = grey && c.R == c.G && c.G == c.B
	}
	if grey {
		return 1
	}
	return 3
}

func (p *picture) elements(w io.Writer) error {
	img, err := png.Decode(bufio.NewReaderSize(io.NewSectionReader(p, 0, p.size), int(min(p.size, 64<<10))))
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
	if pixelSize == p.channels && sampleSize == 1 && colours == nil && p.divisor == 1 {
		_, err := w.Write(pix)
		return err
	}

	picks := pngKinds[p.channels-1].picks
	out := make([]byte, 0, min(len(pix)/pixelSize, chunkItems)*len(picks)*sampleSize)
	for chunk := range slices.Chunk(pix, chunkItems*pixelSize) {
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
				case p.divisor > 1:
					out = append(out, pixel[i]/p.divisor)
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
