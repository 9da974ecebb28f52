package arrayfile

import (
	"bytes"
	"fmt"
	"image"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/tiffdir"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
)

// These are indexed by the number of channels less one.
var (
	channelNames = []string{"grey", "grey with alpha", "RGB", "RGBA"}
	pillowModes  = []string{"L", "LA", "RGB", "RGBA"}
)

// A picture is a PNG or a JPEG. The whole file is one chunk.
type picture struct {
	image.Config
	format     string
	channels   int
	sampleSize int
}

// fitChannels returns the picture's shape for the input, which may give it an alpha channel.
func (f *File) fitChannels(p *picture) ([]int, error) {
	// The decoders keep up to four channels.
	if size, ok := chunks.Product([]int{p.Height, p.Width, 4}, p.sampleSize); !ok || size > chunks.MaxChunkBytes {
		return nil, fmt.Errorf("its %d x %d pixels decode to a size past the limit of %s; save them with np.save", p.Width, p.Height, humanize.IBytes(chunks.MaxChunkBytes))
	}
	in, shape := f.wanted(), []int{p.Height, p.Width, p.channels}
	refuse := func(takes string, channels int) error {
		err := fmt.Errorf("it is %s, with the shape %s, but %s %s", channelNames[p.channels-1], chunks.FormatShape(shape), in.Name, takes)
		if channels > len(pillowModes) || p.sampleSize > 1 { // Pillow would keep only 8 bits
			return err
		}
		return fmt.Errorf("%w; %s", err, convertWith(modeRecipe(pillowModes[channels-1], in.Rank == 3 && channels == 1), f.Path))
	}
	switch {
	case in.Rank != 3 && p.channels == 1:
		return shape[:2], nil
	case in.Rank == 2:
		return nil, refuse("has no axis for channels", 1)
	case in.Rank != 3 || in.Last == 0 || in.Last == p.channels: // the caller compares the ranks
		return shape, nil
	case in.Last == 4 && p.channels == 3:
		f.note("an RGB %s gets an opaque alpha channel", p.format)
		p.channels = 4
		return append(shape[:2], p.channels), nil
	}
	return nil, refuse(fmt.Sprintf("takes %d channels", in.Last), in.Last)
}

// setPicture makes the file the one chunk of the array.
func (f *File) setPicture(p picture, shape []int, c codec.Codec) {
	f.from, f.pageRank = chunks.Type{Kind: 'u', Size: p.sampleSize}, len(shape)
	f.array = chunks.Whole(&chunks.Grid{
		Name: f.name(), Shape: shape, Chunk: shape, Type: f.from, Codecs: []codec.Codec{c},
		Locate: func([]int) (chunks.Location, error) {
			return chunks.Location{File: &f.file, Size: f.file.Version.Size}, nil
		},
	})
}

// noteEXIF tells of the orientation in a block of EXIF tags. Damage to it does no harm to the pixels.
func (f *File) noteEXIF(block []byte) {
	if tags, err := tiffdir.Open(bytes.NewReader(block), int64(len(block))); err == nil && tags.Next() {
		f.noteOrientation(tags)
	}
}
