package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

const (
	// largestPlane bounds the bytes that are read at once to draw an array.
	largestPlane = 256 << 20
	mostChannels = 4
	noAxis       = -1
)

// A plane is the part of an array that is drawn: all of two axes for a picture, or of one for a line.
// It lies in the middle of the axes before those. The axes after them make up a cell.
type plane struct {
	array        graph.Array // without Data
	down, across int         // the axes, or noAxis
	channels     int         // how many of a cell's elements are drawn
	pixels       bool        // they are colours, rather than numbers on a scale of their own
}

func planeOf(a graph.Array, format string) plane {
	a.Data = nil
	p := plane{array: a, down: noAxis, across: noAxis, channels: 1}
	rank := len(a.Shape)
	if format == "png" && (rank == 2 || rank == 3 && a.Shape[2] <= mostChannels) {
		p.down, p.across = 0, 1
		p.channels = product(a.Shape[2:])
		p.pixels = p.channels > 1 || a.ElementSize() == 1 // deep greys seldom fill their range
		return p
	}
	var long []int
	for axis, size := range a.Shape {
		if size > 1 {
			long = append(long, axis)
		}
	}
	if n := len(long); n > 2 && a.Shape[long[n-1]] <= mostChannels {
		if size := a.Shape[long[n-1]]; a.Type.Stored() == graph.UChar && size >= 3 {
			p.channels, p.pixels = size, true
		}
		long = long[:n-1]
	}
	for _, axis := range long {
		p.down, p.across = p.across, axis
	}
	return p
}

func product(sizes []int) int { return int(graph.Array{Shape: sizes}.Len()) }

func (p plane) isEmpty() bool   { return p.across == noAxis || p.array.Len() == 0 }
func (p plane) isPicture() bool { return p.down != noAxis }

// sides returns how many rows and columns of the plane a box of this shape has, and the elements of its cells.
func (p plane) sides(shape []int) (rows, columns, cell int) {
	rows = 1
	if p.isPicture() {
		rows = shape[p.down]
	}
	return rows, shape[p.across], product(shape[p.across+1:])
}

// bytes is how much of such a box is read.
func (p plane) bytes(shape []int) int64 {
	rows, columns, cell := p.sides(shape)
	return int64(rows) * int64(columns) * int64(cell) * int64(p.array.ElementSize())
}

// cut returns what lies in the plane of a box of the array that has some start, if anything does.
func (p plane) cut(box jobs.Output, start []int) (_ jobs.Output, crosses bool) {
	if slices.ContainsFunc(start[p.across+1:], func(at int) bool { return at > 0 }) {
		return box, false
	}
	var rowsBefore int64
	for axis := range p.across {
		at := 0
		if axis != p.down {
			at = p.array.Shape[axis]/2 - start[axis]
		}
		if at < 0 || at >= box.Shape[axis] {
			return box, false
		}
		rowsBefore = rowsBefore*int64(box.Shape[axis]) + int64(at)
	}
	rowBytes := int64(product(box.Shape[p.across:]) * box.ElementSize())
	return box.Section(rowsBefore*rowBytes, p.bytes(box.Shape)), true
}

// String writes the array's type and shape and, unless the plane is all of it, which part, as in float[9, 4, 4] at [4, :, :].
func (p plane) String() string {
	var indexes []string
	whole := true
	for axis, size := range p.array.Shape {
		index := ":"
		switch {
		case axis == p.down || axis == p.across || size == 1:
		case axis < p.across:
			index, whole = strconv.Itoa(size/2), false
		case !p.pixels:
			index, whole = "0", false
		}
		indexes = append(indexes, index)
	}
	if whole {
		return jobs.Describe(p.array)
	}
	return fmt.Sprintf("%s at [%s]", jobs.Describe(p.array), strings.Join(indexes, ", "))
}

// draw returns the figure of an array that comes in one piece.
func (p plane) draw(ctx context.Context, whole jobs.Output) (figure, error) {
	if p.bytes(whole.Shape) > largestPlane {
		return figure{}, tooLarge(largestPlane)
	}
	g := newGrid(p)
	if err := g.add(ctx, whole, make([]int, len(whole.Shape))); err != nil {
		return figure{}, err
	}
	return g.figure(), nil
}

func tooLarge(limit uint64) error {
	return fmt.Errorf("it is not drawn, as that would read over %s", humanize.IBytes(limit))
}
