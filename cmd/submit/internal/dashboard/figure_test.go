package dashboard

import (
	"bytes"
	"context"
	"encoding/json"
	"image"
	"image/color"
	"image/png"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func drawn(a graph.Array, format string) figure {
	return must.Get(planeOf(a, format).draw(context.Background(), jobs.OutputOf("", a)))
}

func pictureOf(f figure) image.Image { return must.Get(png.Decode(bytes.NewReader(f.png))) }

func at(f figure, x, y int) color.Color { return color.NRGBAModel.Convert(pictureOf(f).At(x, y)) }

func grey(level uint8) color.NRGBA { return color.NRGBA{level, level, level, 255} }

func TestFigures(t *testing.T) {
	field := drawn(graph.ArrayOf([]float64{-1, 0, 3, math.NaN()}, 2, 1, 2), "npy")
	if at(field, 0, 0) != grey(0) || at(field, 1, 0) != grey(64) || at(field, 1, 1) != (color.NRGBA{}) {
		t.Errorf("the field is %v", pictureOf(field))
	}
	photo := drawn(graph.ArrayOf(slices.Repeat([]uint16{65535, 0, 0, 65535, 0, 65535}, longestSide*2), 2, 2*longestSide, 3), "png")
	if size := pictureOf(photo).Bounds().Size(); size != image.Pt(longestSide, 1) || at(photo, 7, 0) != (color.NRGBA{255, 0, 128, 255}) {
		t.Errorf("the photo has %v pixels, such as %v", size, at(photo, 7, 0))
	}
	l := drawn(graph.ArrayOf([]int32{2, 2, 2, 2, 4, 2, 2, 2, 6}), "npy").Line
	if l.Points[4] != [2]float64{0.5, 0.5} || l.Points[8] != [2]float64{1, 1} || l.Bottom != "2" || l.Top != "6" || l.Right != 8 {
		t.Errorf("the line is %v", l)
	}
	var f file
	f.addReduction(t.Context(), "", graph.ArrayOf([]uint64{1, math.MaxUint64}, 2, 1), graph.ReductionInfo{})
	if f.Text != "1, 18446744073709551615" {
		t.Errorf("the text is %s", f.Text)
	}
}

func TestContrast(t *testing.T) {
	ramp, dark := make([]float32, 400), make([]float32, 400)
	for i := range ramp {
		ramp[i] = float32(i)
	}
	hot := slices.Clone(ramp)
	hot[399], dark[399] = 1e9, 7
	for about, c := range map[string]struct {
		pixels []float32
		middle uint8
	}{
		"float[20, 20], from 0 to 399":                                    {ramp, 128},
		"float[20, 20], from 0 to 1000000000; black is 0 and white 594.5": {hot, 86},
		"float[20, 20], from 0 to 7":                                      {dark, 0},
	} {
		if f := drawn(graph.ArrayOf(c.pixels, 20, 20), "npy"); f.About != about || at(f, 0, 10) != grey(c.middle) || at(f, 19, 19) != grey(255) {
			t.Errorf("got %s with %v in the middle, want %s", f.About, at(f, 0, 10), about)
		}
	}
}

func TestRoundingMakesNoContrast(t *testing.T) {
	flat := drawn(graph.ArrayOf(slices.Repeat([]float64{0.1}, 7*3000), 7, 3000), "npy")
	if flat.About != "double[7, 3000], from 0.1 to 0.1" || at(flat, 0, 0) != at(flat, 0, 2) {
		t.Errorf("got %s, with %v and %v", flat.About, at(flat, 0, 0), at(flat, 0, 2))
	}
}

func TestTheMiddlePlaneIsDrawn(t *testing.T) {
	numbers := make([]int32, 600)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	for about, shape := range map[string][]int{
		"int[6, 10, 10] at [3, :, :], from 300 to 399":            {6, 10, 10},
		"int[3, 4, 5, 1, 10] at [1, 2, :, :, :], from 300 to 349": {3, 4, 5, 1, 10},
		"int[2, 10, 10, 3] at [1, :, :, 0], from 300 to 597":      {2, 10, 10, 3},
		"int[1, 600], from 0 to 599; each point is the mean of 2": {1, 600},
	} {
		if got := drawn(graph.ArrayOf(numbers, shape...), "npy").About; got != about {
			t.Errorf("got %s, want %s", got, about)
		}
	}
}

// These arrays have no data, so reading would fail in another way.
func TestTooLargeAPlaneIsNotRead(t *testing.T) {
	for columns, refused := range map[int]bool{largestPlane / 1024: false, largestPlane/1024 + 1: true} {
		a := graph.Array{Type: graph.UChar, Shape: []int{1000, 1024, columns}}
		_, err := planeOf(a, "npy").draw(t.Context(), jobs.OutputOf("", a))
		if (err.Error() == tooLarge(largestPlane).Error()) != refused {
			t.Errorf("%d columns give: %v", columns, err)
		}
	}
}

func TestAnyArrayMakesASmallFigure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := graph.Array{
			Type:  rapid.SampledFrom([]graph.Type{graph.Char, graph.UChar, graph.UShort, graph.Long, graph.Double}).Draw(t, "type"),
			Shape: rapid.SliceOfN(rapid.IntRange(0, 5), 0, 3).Draw(t, "shape"),
		}
		a.Shape = slices.Insert(a.Shape, 0, rapid.IntRange(0, 2*longestSide+50).Draw(t, "rows"))
		a.Data = bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 17, 17).Draw(t, "bytes"), int(a.Size()/17+1))[:a.Size()]
		format := rapid.SampledFrom([]string{"png", "npy"}).Draw(t, "format")
		if planeOf(a, format).isEmpty() {
			if a.Len() > 1 {
				t.Fatalf("%v is not drawn", a.Shape)
			}
			return
		}
		f := drawn(a, format)
		if _, err := json.Marshal(f); err != nil || f.Line != nil && len(f.Line.Points) > longestLine || f.png != nil && pictureOf(f).Bounds().Dy() > longestSide {
			t.Fatalf("%+v: %v", f, err)
		}
	})
}
