package dashboard

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

const (
	longestSide  = 320 // pixels of a picture, or points of a line
	mostSpeltOut = 8   // elements
)

// A figure shows an array as one of Image, Line and Text.
type figure struct {
	Name  string       `json:"name"`
	Of    string       `json:"of"`    // its jobs
	About string       `json:"about"` // its type, shape and range
	Image string       `json:"image,omitempty"`
	Line  [][2]float64 `json:"line,omitempty"` // x and y, from 0 to 1
	Text  string       `json:"text,omitempty"`

	job int64
}

// layout is an array seen as rows of cells.
type layout struct {
	array                   graph.Array
	rows, columns, channels int
	pixels                  bool // as a PNG holds them, rather than numbers on a scale of their own
}

// layoutOf takes an array of more than two dimensions for one long row, unless it is a PNG's.
func layoutOf(a graph.Array, format string) layout {
	a.Type = a.Type.Stored()
	l := layout{array: a, rows: 1, columns: int(a.Len()), channels: 1}
	sides := slices.DeleteFunc(slices.Clone(a.Shape), func(n int) bool { return n == 1 })
	switch {
	case a.Len() == 0 || a.Type == graph.Record:
		l.rows, l.columns = 0, 0
	case format == "png" && (len(a.Shape) == 2 || len(a.Shape) == 3 && a.Shape[2] <= 4):
		l.rows, l.columns, l.pixels = a.Shape[0], a.Shape[1], true
		l.channels = int(a.Len()) / l.rows / l.columns
	case len(sides) == 2:
		l.rows, l.columns = sides[0], sides[1]
	}
	return l
}

func (l layout) isPicture() bool { return l.pixels || l.rows > 1 }

// draw reads the array's elements from data.
func (l layout) draw(data io.Reader) (f figure, err error) {
	f.About = jobs.Describe(l.array)
	if !l.isPicture() && l.columns <= mostSpeltOut {
		f.Text, err = l.spellOut(data)
		return f, err
	}
	g, err := l.shrink(data)
	if err != nil {
		return f, err
	}
	if !l.pixels && g.least <= g.most {
		f.About += fmt.Sprintf(", from %.4g to %.4g", g.least, g.most)
	}
	if !l.isPicture() {
		f.Line = g.line()
		return f, nil
	}
	var file bytes.Buffer
	err = png.Encode(&file, g.picture())
	f.Image = "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())
	return f, err
}

func (l layout) spellOut(data io.Reader) (string, error) {
	all, err := io.ReadAll(data)
	var numbers []string
	for i := 0; i < l.columns && err == nil; i++ {
		numbers = append(numbers, l.array.Type.Get(all[i*l.array.Type.Size():]).String())
	}
	return strings.Join(numbers, ", "), err
}

// A grid is a layout of few cells. Each has the finite elements of a block of the array's.
type grid struct {
	layout
	sums, counts []float64 // by row, column and channel
	least, most  float64   // of those elements
}

// shrink reads the array once, in constant memory.
func (l layout) shrink(data io.Reader) (grid, error) {
	block := (max(l.rows, l.columns) + longestSide - 1) / longestSide
	g := grid{layout: l, least: math.Inf(1), most: math.Inf(-1)}
	g.rows, g.columns = (l.rows+block-1)/block, (l.columns+block-1)/block
	g.sums = make([]float64, g.rows*g.columns*g.channels)
	g.counts = make([]float64, len(g.sums))
	size := l.array.Type.Size()
	buffered, cell := bufio.NewReaderSize(data, 64<<10), make([]byte, l.channels*size)
	for row := range l.rows {
		for column := range l.columns {
			if _, err := io.ReadFull(buffered, cell); err != nil {
				return g, err
			}
			for channel := range l.channels {
				g.add(g.index(row/block, column/block)+channel, l.array.Type.Get(cell[channel*size:]).Float())
			}
		}
	}
	return g, nil
}

func (g *grid) index(row, column int) int { return (row*g.columns + column) * g.channels }

func (g *grid) add(i int, x float64) {
	if !math.IsNaN(x) && !math.IsInf(x, 0) {
		g.sums[i] += x
		g.counts[i]++
		g.least, g.most = min(g.least, x), max(g.most, x)
	}
}

// level returns where a cell's mean lies from 0 to 1, if it has one.
func (g *grid) level(i int) (level float64, ok bool) {
	least, most := g.least, g.most
	if g.pixels {
		least, most = 0, math.Exp2(float64(8*g.array.Type.Size()))-1
	}
	level = (g.sums[i]/g.counts[i] - least) / max(most-least, math.SmallestNonzeroFloat64)
	return min(max(level, 0), 1), !math.IsNaN(level)
}

func (g *grid) line() (points [][2]float64) {
	for i := range g.columns {
		if level, ok := g.level(i); ok {
			points = append(points, [2]float64{float64(i) / float64(g.columns-1), level})
		}
	}
	return points
}

// picture leaves a cell without a finite element clear.
func (g *grid) picture() image.Image {
	picture := image.NewNRGBA(image.Rect(0, 0, g.columns, g.rows))
	for row := range g.rows {
		for column := range g.columns {
			var c []uint8
			for channel := range g.channels {
				if level, ok := g.level(g.index(row, column) + channel); ok {
					c = append(c, uint8(math.Round(255*level)))
				}
			}
			picture.SetNRGBA(column, row, colourOf(c))
		}
	}
	return picture
}

func colourOf(channels []uint8) color.NRGBA {
	switch c := channels; len(c) {
	case 1:
		return color.NRGBA{c[0], c[0], c[0], 255}
	case 2:
		return color.NRGBA{c[0], c[0], c[0], c[1]}
	case 3:
		return color.NRGBA{c[0], c[1], c[2], 255}
	case 4:
		return color.NRGBA{c[0], c[1], c[2], c[3]}
	}
	return color.NRGBA{}
}
