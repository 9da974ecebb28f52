package arrayfile

import (
	"bytes"
	"compress/zlib"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/pngfile"
)

// pngRow makes a picture of one row, with chunks as pairs of name and content.
func pngRow(width, height uint32, depth, colourType byte, row []byte, chunks ...string) []byte {
	var pixels bytes.Buffer
	z := zlib.NewWriter(&pixels)
	_, _ = z.Write(append([]byte{0}, row...))
	_ = z.Close()
	header := append(be(width, height), depth, colourType, 0, 0, 0)
	out := []byte(pngfile.Magic)
	for chunk := range slices.Chunk(slices.Concat([]string{"IHDR", string(header)}, chunks, []string{"IDAT", pixels.String(), "IEND", ""}), 2) {
		out = pngfile.AppendChunk(out, chunk[0], []byte(chunk[1]))
	}
	return out
}

func TestPNGGivesStoredValues(t *testing.T) {
	const palette, greys = "\x0a\x14\x1e\xc8\x64\x32", "\x07\x07\x07\xf0\xf0\xf0"
	grey, anyChannels := Input{Type: graph.UChar, Rank: 2}, Input{Type: graph.UChar, Rank: 3}
	rgba, deep := Input{Type: graph.UChar, Rank: 3, Last: 4}, Input{Type: graph.UShort, Rank: 3}
	two := func(depth, colourType byte, row []byte, chunks ...string) []byte {
		return pngRow(2, 1, depth, colourType, row, chunks...)
	}
	rgb := two(8, 2, []byte{1, 2, 3, 4, 5, 6})
	for _, c := range []struct {
		name     string
		content  []byte
		in       Input
		want     []byte
		channels []int
		notes    int
		err      string
	}{
		{name: "grey", content: two(8, 0, []byte{0, 200}), in: grey, want: []byte{0, 200}},
		{name: "grey with an axis", content: two(8, 0, []byte{0, 200}), in: anyChannels, want: []byte{0, 200}, channels: []int{1}},
		{name: "grey as floats", content: two(8, 0, []byte{0, 200}), in: Input{Type: graph.Float32, Rank: 2}, want: le[float32](0, 200), notes: 1},
		{name: "grey with a clear colour", content: two(8, 0, []byte{9, 200}, "tRNS", "\x00\x09"), in: grey, want: []byte{9, 200}, notes: 1},
		{name: "1-bit", content: two(1, 0, []byte{0b0100_0000}), in: grey, want: []byte{0, 1}, notes: 1},
		{name: "1-bit normalised", content: two(1, 0, []byte{0b0100_0000}), in: Input{Type: graph.Unorm8, Rank: 2}, want: []byte{0, 255}},
		{name: "4-bit", content: two(4, 0, []byte{0x3f}), in: grey, want: []byte{3, 15}, notes: 1},
		{name: "16-bit grey", content: two(16, 0, be[uint16](258, 65535)), in: deep, want: le[uint16](258, 65535), channels: []int{1}},
		{name: "grey with alpha", content: two(8, 4, []byte{200, 0, 100, 3}), in: anyChannels, want: []byte{200, 0, 100, 3}, channels: []int{2}},
		{name: "16-bit grey with alpha", content: two(16, 4, be[uint16](999, 0, 1000, 3)), in: deep, want: le[uint16](999, 0, 1000, 3), channels: []int{2}},
		{name: "RGB", content: rgb, in: anyChannels, want: []byte{1, 2, 3, 4, 5, 6}, channels: []int{3}},
		{name: "RGB for four channels", content: rgb, in: rgba, want: []byte{1, 2, 3, 255, 4, 5, 6, 255}, channels: []int{4}, notes: 1},
		{name: "RGBA", content: two(8, 6, []byte{200, 9, 7, 0, 201, 99, 77, 3}), in: rgba, want: []byte{200, 9, 7, 0, 201, 99, 77, 3}, channels: []int{4}},
		{name: "16-bit RGBA", content: two(16, 6, be[uint16](300, 2, 3, 0, 5, 6, 700, 8)), in: deep, want: le[uint16](300, 2, 3, 0, 5, 6, 700, 8), channels: []int{4}},
		{name: "palette", content: two(2, 3, []byte{0b0100_0000}, "PLTE", palette), in: anyChannels, want: []byte{200, 100, 50, 10, 20, 30}, channels: []int{3}},
		{name: "palette with alpha", content: two(8, 3, []byte{0, 1}, "PLTE", palette, "tRNS", "\x00"), in: anyChannels, want: []byte{10, 20, 30, 0, 200, 100, 50, 255}, channels: []int{4}},
		{name: "palette of greys", content: two(8, 3, []byte{1, 0}, "PLTE", greys), in: grey, want: []byte{240, 7}},

		{name: "RGB for grey", content: rgb, in: grey, err: "it is RGB, with the shape [1, 2, 3], but x has no axis for channels"},
		{name: "palette for grey", content: two(8, 3, []byte{1, 0}, "PLTE", palette), in: grey, err: "it is RGB"},
		{name: "grey for four channels", content: two(8, 0, []byte{0, 200}), in: rgba, err: "it is grey, with the shape [1, 2, 1], but x takes 4 channels"},
		{name: "RGBA for three channels", content: two(8, 6, make([]byte, 8)), in: Input{Type: graph.UChar, Rank: 3, Last: 3}, err: "it is RGBA"},
		{name: "16-bit for uchar", content: two(16, 0, be[uint16](1, 258)), in: grey, err: "258 at index [0, 1]"},
		{name: "truncated", content: rgb[:len(rgb)-20], in: rgba, err: "truncated"},
		{name: "bomb", content: pngRow(50000, 50000, 8, 6, nil), in: rgba, err: "past the limit of 1.0 GiB"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, got, err := read(t, "a.PNG", c.content, c.in)
			if c.err != "" {
				wantError(t, err, "a.PNG", c.err)
				return
			}
			must.Succeed(t, err)
			if !bytes.Equal(got, c.want) || !slices.Equal(f.Shape, append([]int{1, 2}, c.channels...)) || len(f.Notes()) != c.notes {
				t.Errorf("got %v of the shape %v, with the notes %q", got, f.Shape, f.Notes())
			}
		})
	}
}

func TestPicturesOfManyStripsReadBack(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		a := graph.Array{
			Type:  rapid.SampledFrom([]graph.Type{graph.UChar, graph.UShort}).Draw(rt, "type"),
			Shape: []int{rapid.IntRange(1, 500).Draw(rt, "height"), rapid.IntRange(1, 300).Draw(rt, "width"), rapid.IntRange(1, 4).Draw(rt, "channels")},
		}
		// One part is flat and the other noise, so that strips are compressed in both ways.
		data := make([]byte, a.Size())
		_, _ = rand.NewChaCha8([32]byte{}).Read(data[rapid.IntRange(0, len(data)).Draw(rt, "flat"):])
		var file bytes.Buffer
		if err := (Output{Format: "png"}).Write(&file, a, bytes.NewReader(data)); err != nil {
			rt.Fatal(err)
		}
		if _, got, err := read(t, "a.png", file.Bytes(), Input{Type: a.Type, Rank: 3}); err != nil || !bytes.Equal(got, data) {
			rt.Fatalf("it reads back wrong: %v", err)
		}
	})
}

func TestWrittenFilesReadBack(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		a := graph.Array{
			Type:  rapid.SampledFrom([]graph.Type{graph.UChar, graph.UShort, graph.Unorm8, graph.Unorm16}).Draw(rt, "type"),
			Shape: rapid.SliceOfN(rapid.IntRange(1, 4), 2, 3).Draw(rt, "shape"),
		}
		data := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.Just[byte](255)), int(a.Size()), int(a.Size())).Draw(rt, "data")
		format := rapid.SampledFrom([]string{"png", "png", "npy", "bin"}).Draw(rt, "format")
		var file bytes.Buffer
		if err := (Output{Format: format}).Write(&file, a, bytes.NewReader(data)); err != nil {
			rt.Fatal(err)
		}
		f, got, err := read(t, "a."+format, file.Bytes(), Input{Type: a.Type, Rank: len(a.Shape)})
		if err != nil || !bytes.Equal(got, data) || !f.Raw() && !slices.Equal(f.Shape, a.Shape) {
			rt.Fatalf("got %v, %v", got, err)
		}
	})
}
