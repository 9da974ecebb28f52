package dashboard

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"image"
	"image/color"
	"image/png"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func drawn(a graph.Array, format string) figure {
	return must.Get(layoutOf(a, format).draw(bytes.NewReader(a.Data)))
}

func pictureOf(f figure) image.Image {
	_, text, _ := strings.Cut(f.Image, ",")
	return must.Get(png.Decode(bytes.NewReader(must.Get(base64.StdEncoding.DecodeString(text)))))
}

func TestFigures(t *testing.T) {
	at := func(f figure, x, y int) color.Color { return color.NRGBAModel.Convert(pictureOf(f).At(x, y)) }
	field := drawn(graph.ArrayOf([]float64{-1, 0, 3, math.NaN()}, 2, 1, 2), "npy")
	if at(field, 0, 0) != (color.NRGBA{0, 0, 0, 255}) || at(field, 1, 0) != (color.NRGBA{64, 64, 64, 255}) || at(field, 1, 1) != (color.NRGBA{}) {
		t.Errorf("the field is %v", pictureOf(field))
	}
	photo := drawn(graph.ArrayOf(slices.Repeat([]uint16{65535, 0, 0, 65535, 0, 65535}, 320*2), 2, 640, 3), "png")
	if size := pictureOf(photo).Bounds().Size(); size != image.Pt(320, 1) || at(photo, 7, 0) != (color.NRGBA{255, 0, 128, 255}) {
		t.Errorf("the photo has %v pixels, such as %v", size, at(photo, 7, 0))
	}
	if line := drawn(graph.ArrayOf([]int32{2, 2, 2, 2, 4, 2, 2, 2, 6}), "npy").Line; line[4] != [2]float64{0.5, 0.5} || line[8] != [2]float64{1, 1} {
		t.Errorf("the line is %v", line)
	}
	if text := drawn(graph.ArrayOf([]uint64{1, math.MaxUint64}, 2, 1), "").Text; text != "1, 18446744073709551615" {
		t.Errorf("the text is %s", text)
	}
}

func TestAnyArrayMakesASmallFigure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := graph.Array{
			Type:  rapid.SampledFrom([]graph.Type{graph.Char, graph.UShort, graph.Long, graph.Double, graph.Record}).Draw(t, "type"),
			Shape: rapid.SliceOfN(rapid.IntRange(0, 5), 0, 3).Draw(t, "shape"), ItemSize: 3,
		}
		a.Shape = slices.Insert(a.Shape, 0, rapid.IntRange(0, 700).Draw(t, "rows"))
		a.Data = bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 17, 17).Draw(t, "bytes"), int(a.Size()/17+1))[:a.Size()]
		f := drawn(a, rapid.SampledFrom([]string{"png", "npy"}).Draw(t, "format"))
		if _, err := json.Marshal(f); err != nil || len(f.Line) > longestSide || f.Image != "" && pictureOf(f).Bounds().Dy() > longestSide {
			t.Fatalf("%+v: %v", f, err)
		}
	})
}
