package arrayfile

import (
	"bufio"
	"errors"
	"fmt"
	"image/color"
	"image/png"
	"io"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/pngfile"
)

// channelNames is indexed by the number of channels less one.
var channelNames = []string{"grey", "grey with alpha", "RGB", "RGBA"}

// picture is a PNG file. It is one compressed stream, and so one section.
type picture struct {
	size     int64
	channels int
	// divisor undoes the decoder's scaling of 1, 2 and 4-bit greys to 8 bits.
	divisor byte
}

func oldreadPNG(f *File, file *os.File, size int64) (source, error) {
	r := bufio.NewReaderSize(file, 1024)
	start, _ := r.Peek(26) // DecodeConfig reports a short file
	if len(start) >= len(pngfile.Magic) && string(start[:len(pngfile.Magic)]) != pngfile.Magic {
		return nil, errors.New("not a PNG, whatever its name says; " + convertWith(imageRecipe, f.Path))
	}
	start = slices.Clone(start)
	config, err := png.DecodeConfig(r)
	if err != nil {
		return nil, fmt.Errorf("truncated or damaged: %w", err)
	}
	depth, colourType := int(start[24]), start[25]
	f.from = chunks.Type{Kind: 'u', Size: max(1, depth/8)}
	p := &picture{size: size, channels: pngfile.Channels(colourType), divisor: 1}
	if palette, ok := config.ColorModel.(color.Palette); ok {
		p.channels = paletteChannels(palette, f.input)
	} else if depth < 8 && f.input.Type != graph.Unorm8 {
		p.divisor = 255 / byte(1<<depth-1)
		f.notes = append(f.notes, fmt.Sprintf("a %d-bit PNG gives its stored values, 0 to %d", depth, 1<<depth-1))
	}

	f.Shape = []int{config.Height, config.Width}
	// The decoder keeps four channels of all but plain grey pictures.
	f.memory = int64(config.Height) * int64(config.Width) * 4 * int64(f.from.Size)
	if decoded := uint64(f.memory); decoded > maxDecodedBytes {
		return nil, fmt.Errorf("its %d x %d pixels decode to %s, past the limit of %s; save them with np.save",
			config.Width, config.Height, humanize.IBytes(decoded), humanize.IBytes(maxDecodedBytes))
	}
	switch in := f.input; {
	case in.Rank == 2 && p.channels == 1:
	case in.Rank == 2:
		return nil, fmt.Errorf("it is %s, with the shape %s, but %s has no axis for channels; %s",
			channelNames[p.channels-1], chunks.FormatShape(append(f.Shape, p.channels)), in.Name, convertWith(modeRecipe("L"), f.Path))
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
			channelNames[p.channels-1], chunks.FormatShape(append(f.Shape, p.channels)), in.Name, in.Last)
		if in.Last <= len(channelNames) {
			err = fmt.Errorf("%w; %s", err, convertWith(modeRecipe([]string{"L", "LA", "RGB", "RGBA"}[in.Last-1]), f.Path))
		}
		return nil, err
	}
	f.pageRank = len(f.Shape)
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

func (p *picture) read(w io.Writer, file *os.File, _ int) error {
	return pngfile.Decode(w, bufio.NewReaderSize(file, int(min(p.size, 64<<10))), p.channels, p.divisor)
}
