package dashboard

import (
	"context"
	"io"
	"math"

	"github.com/clfleet/clfleet/jobs"
)

const (
	longestSide = 1024 // pixels of a picture
	longestLine = 320  // points
	cellsAtOnce = 8192
)

// A grid is a plane made small, in constant memory. Each of its cells has the finite elements of a square of the plane's.
type grid struct {
	plane
	block         int // the side of that square
	rows, columns int
	sums          []float64 // by row, column and channel
	counts        []uint32
	least, most   float64 // of those elements
	filled, size  int64   // cells of the plane
}

func newGrid(p plane) *grid {
	longest := longestLine
	if p.isPicture() {
		longest = longestSide
	}
	rows, columns, _ := p.sides(p.array.Shape)
	g := &grid{plane: p, least: math.Inf(1), most: math.Inf(-1), size: int64(rows) * int64(columns)}
	g.block = divideUp(max(rows, columns), longest)
	g.rows, g.columns = divideUp(rows, g.block), divideUp(columns, g.block)
	g.sums = make([]float64, g.rows*g.columns*p.channels)
	g.counts = make([]uint32, len(g.sums))
	return g
}

func divideUp(a, b int) int { return (a + b - 1) / b }

func (g *grid) isFull() bool { return g.filled == g.size }

func (g *grid) index(row, column int) int { return (row*g.columns + column) * g.channels }

// add reads what lies in the plane of a box of the array that has some start.
func (g *grid) add(ctx context.Context, box jobs.Output, start []int) error {
	part, crosses := g.cut(box, start)
	if !crosses {
		return nil
	}
	data := part.Open(ctx)
	defer data.Close()

	top, left := 0, start[g.across]
	if g.isPicture() {
		top = start[g.down]
	}
	rows, columns, cell := g.sides(box.Shape)
	cellBytes := cell * g.array.ElementSize()
	buffer := make([]byte, cellsAtOnce*cellBytes)
	for row := range rows {
		for first := 0; first < columns; first += cellsAtOnce {
			cells := min(cellsAtOnce, columns-first)
			if _, err := io.ReadFull(data, buffer[:cells*cellBytes]); err != nil {
				return err
			}
			g.addCells(top+row, left+first, buffer[:cells*cellBytes], cell)
		}
	}
	g.filled += int64(rows) * int64(columns)
	return nil
}

// addCells adds some of a row of the plane, from a column on. Each has cell elements.
func (g *grid) addCells(row, column int, data []byte, cell int) {
	kind, size := g.array.Type.Stored(), g.array.ElementSize()
	for len(data) > 0 {
		cells := min(g.block-column%g.block, len(data)/(cell*size)) // in this square
		square := data[:cells*cell*size]
		for channel := range min(g.channels, cell) {
			i := g.index(row/g.block, column/g.block) + channel
			for at := channel * size; at < len(square); at += cell * size {
				g.addElement(i, kind.Get(square[at:]).Float())
			}
		}
		column, data = column+cells, data[len(square):]
	}
}

func (g *grid) addElement(i int, x float64) {
	if !isFinite(x) {
		return
	}
	g.sums[i] += x
	g.counts[i]++
	if x < g.least || x > g.most {
		g.least, g.most = min(g.least, x), max(g.most, x)
	}
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// mean returns that of one channel of a cell, if it has one.
func (g *grid) mean(i int) (mean float64, ok bool) {
	mean = g.sums[i] / float64(g.counts[i])
	return min(max(mean, g.least), g.most), g.counts[i] > 0 // a sum is rounded, and may overflow
}
