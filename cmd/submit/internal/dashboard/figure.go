package dashboard

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/png"
	"math"
	"slices"
	"strconv"
)

// oneOutlierIn is how many pixels there are to one that may lie far below the rest, and to one that may lie far above.
// A picture's scale leaves those out, or a few hot pixels would make all others black.
const oneOutlierIn = 200

// A figure shows an array as a picture or a line.
type figure struct {
	Key   string `json:"key"`   // tells it from the run's others
	Of    string `json:"of"`    // its job, if it has one
	About string `json:"about"` // its type, shape and range
	// Version changes with the picture, which the page asks for apart.
	Version string `json:"version,omitempty"`
	Line    *line  `json:"line,omitempty"`

	png []byte
}

type line struct {
	Points [][2]float64 `json:"points"` // x and y, from 0 to 1
	// These label the axes' ends. The left one is 0.
	Top    string `json:"top"`
	Bottom string `json:"bottom"`
	Right  int    `json:"right"`
}

// A scale takes the numbers from low to high to those from 0 to 1.
type scale struct{ low, high float64 }

func (s scale) level(x float64) float64 {
	if x <= s.low {
		return 0
	}
	if x >= s.high {
		return 1
	}
	return (x/2 - s.low/2) / max(s.high/2-s.low/2, math.SmallestNonzeroFloat64) // halves cannot overflow
}

func (g *grid) figure() figure {
	f, s := figure{About: g.String()}, g.scale()
	switch {
	case g.pixels || g.filled == 0:
	case g.least > g.most:
		f.About += ", with no finite element"
	default:
		f.About += fmt.Sprintf(", from %s to %s", brief(g.least), brief(g.most))
		if g.isPicture() && s != (scale{g.least, g.most}) {
			f.About += fmt.Sprintf("; black is %s and white %s", brief(s.low), brief(s.high))
		}
	}
	if !g.isPicture() && g.block > 1 {
		f.About += fmt.Sprintf("; each point is the mean of %d", g.block)
	}
	if !g.isFull() {
		f.About += fmt.Sprintf("; %d%% is there", 100*g.filled/g.size)
	}
	if !g.isPicture() {
		f.Line = g.line(s)
		return f
	}
	var file bytes.Buffer
	_ = png.Encode(&file, g.picture(s)) // to memory, and it is not empty
	f.png, f.Version = file.Bytes(), fmt.Sprint(crc32.ChecksumIEEE(file.Bytes()))
	return f
}

// brief writes a whole number exactly if a double is sure to hold it so, and rounds any other.
func brief(x float64) string {
	if x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		return strconv.FormatInt(int64(x), 10)
	}
	return fmt.Sprintf("%.5g", x)
}

// scale is taken from the cells that are drawn, whose means lie closer together than the array's elements.
func (g *grid) scale() scale {
	if g.pixels {
		return scale{0, math.Exp2(float64(8*g.array.ElementSize())) - 1}
	}
	var means []float64
	for i := range g.sums {
		if mean, ok := g.mean(i); ok {
			means = append(means, mean)
		}
	}
	if means == nil {
		return scale{}
	}
	slices.Sort(means)
	last, outliers := len(means)-1, len(means)/oneOutlierIn
	if !g.isPicture() || means[outliers] == means[last-outliers] { // then the outliers are all there is to see
		outliers = 0
	}
	low, high := means[outliers], means[last-outliers]
	margin := high/2 - low/2 // so that outliers stand out, and a picture without any has its whole range
	return scale{max(low-margin, means[0]), min(high+margin, means[last])}
}

func (g *grid) line(s scale) *line {
	l := &line{Points: [][2]float64{}, Top: brief(s.high), Bottom: brief(s.low), Right: g.array.Shape[g.across] - 1}
	for i := range g.columns {
		if mean, ok := g.mean(i); ok {
			l.Points = append(l.Points, [2]float64{float64(i) / float64(g.columns-1), s.level(mean)})
		}
	}
	return l
}

// picture leaves a cell without a finite element clear.
func (g *grid) picture(s scale) image.Image {
	picture := image.NewNRGBA(image.Rect(0, 0, g.columns, g.rows))
	levels := make([]uint8, 0, mostChannels)
	for row := range g.rows {
		for column := range g.columns {
			levels = levels[:0]
			for channel := range g.channels {
				if mean, ok := g.mean(g.index(row, column) + channel); ok {
					levels = append(levels, uint8(math.Round(255*s.level(mean))))
				}
			}
			picture.SetNRGBA(column, row, colourOf(levels))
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
