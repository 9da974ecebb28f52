package arrayfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"image/color"
	"image/png"
	"io"
	"os"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/pngfile"
)

func readPNG(f *File, file *os.File) error {
	parts, err := readPNGParts(bufio.NewReader(file))
	if err != nil {
		return err
	}
	if parts["acTL"] != nil {
		return chunks.Unsupported("it is an animated PNG; save its frames as the pages of a TIFF")
	}
	config, err := png.DecodeConfig(bufio.NewReader(io.NewSectionReader(file, 0, f.file.Version.Size)))
	if err != nil {
		return fmt.Errorf("truncated or damaged: %w", err)
	}
	depth, colourType := parts["IHDR"][8], parts["IHDR"][9]
	p := picture{Config: config, format: "PNG", channels: pngfile.Channels(colourType), sampleSize: max(1, int(depth)/8)}
	divisor := byte(1) // undoes the decoder's scaling of 1, 2 and 4-bit greys to 8 bits
	palette, hasPalette := config.ColorModel.(color.Palette)
	if hasPalette {
		p.channels, depth = paletteChannels(palette, f.input), 8
	} else if depth < 8 && f.input.Type != graph.Unorm8 {
		divisor = 255 / byte(1<<depth-1)
		f.note("a %d-bit PNG gives its stored values, 0 to %d", depth, 1<<depth-1)
	}
	shape, err := f.fitChannels(&p)
	if err != nil {
		return err
	}
	if parts["tRNS"] != nil && p.channels != 4 {
		f.note("a PNG's transparent colour is read as an ordinary one")
	} else if parts["tRNS"] != nil && !hasPalette {
		f.note("a PNG's transparent colour gets an alpha of 0")
	}
	if bits := parts["sBIT"]; len(bits) > 0 && slices.Min(bits) < depth {
		f.note("a PNG gives its stored values, which were scaled from %d bits to %d", slices.Min(bits), depth)
	}
	if parts["pCAL"] != nil {
		f.note("a PNG gives its stored values, without its calibration")
	}
	f.noteEXIF(parts["eXIf"])
	f.setPicture(p, shape, codec.PNG(p.Height, p.Width, p.channels, divisor))
	return nil
}

// readPNGParts returns the start of each part before the pixels that bears on them, by its name.
func readPNGParts(r *bufio.Reader) (map[string][]byte, error) {
	if magic, _ := r.Peek(len(pngfile.Magic)); string(magic) != pngfile.Magic[:len(magic)] {
		return nil, errors.New("not a PNG, whatever its name says; give it the extension of its format")
	}
	const headSize, checksumSize = 8, 4
	parts := map[string][]byte{}
	for skip := len(pngfile.Magic); ; {
		_, _ = r.Discard(skip) // Peek reports the end
		head, err := r.Peek(headSize)
		if err != nil {
			return nil, errors.New("truncated or damaged: it ends before its pixels")
		}
		size, name := int(binary.BigEndian.Uint32(head)), string(head[4:])
		switch name {
		case "IDAT":
			return parts, nil
		case "IHDR", "acTL", "tRNS", "sBIT", "pCAL", "eXIf":
			if data, _ := r.Peek(min(headSize+size, r.Size())); parts[name] == nil {
				parts[name] = slices.Clone(data[headSize:])
			}
		}
		skip = headSize + size + checksumSize
	}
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
