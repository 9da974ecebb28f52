package chunks

import (
	"fmt"
	"slices"
)

// An Array is parts of grids. They cover it, and do not overlap, except with those that are Under.
// It is part of the stored format. Its methods leave it as it is, and return another.
type Array struct {
	Shape []int  `msgpack:"s"`
	Parts []Part `msgpack:"p"`
}

// A Part is a box of a grid, and where that lies in an array.
type Part struct {
	Grid *Grid   `msgpack:"g"`
	From []Range `msgpack:"f"` // by the grid's axes
	To   []Range `msgpack:"t"` // by the array's; its steps are positive
	// Axes has the grid's axis for each of the array's, or NewAxis. Along any other, the box has one index.
	Axes []int `msgpack:"a"`
	// Under marks the value of the gaps between other parts.
	Under bool `msgpack:"u,omitempty"`

	// Named is Axes as the file's own readers have them, for messages.
	Named []int `msgpack:"n,omitempty"`
	// Listed is the box of chunks that Locations has, in C order. A stored map has them at Table.
	Listed    []Range    `msgpack:"l,omitempty"`
	Locations []Location `msgpack:"-"`
	Table     int64      `msgpack:"o,omitempty"`
}

// NewAxis stands for an axis of size 1 that is added.
const NewAxis = -1

// Whole returns all of a grid.
func Whole(g *Grid) Array {
	a := Array{Shape: slices.Clone(g.Shape)}
	if !slices.Contains(g.Shape, 0) {
		axes := Axes(len(g.Shape))
		a.Parts = []Part{{Grid: g, From: All(g.Shape), To: All(g.Shape), Axes: axes, Named: axes}}
	}
	return a
}

// Background returns a part that gives all that other parts leave of a shape one value.
func Background(name string, shape []int, t Type, fill []byte) []Part {
	parts := Whole(&Grid{Name: name, Shape: shape, Chunk: Slab(shape, t.Size), Type: t, Fill: fill}).Parts
	for i := range parts {
		parts[i].Under = true
	}
	return parts
}

// Axes returns the numbers of so many axes, in order.
func Axes(rank int) []int {
	axes := make([]int, rank)
	for axis := range axes {
		axes[axis] = axis
	}
	return axes
}

// Slice returns a box of the array, which must lie within it.
func (a Array) Slice(box []Range) Array {
	sliced := Array{Shape: ShapeOf(box)}
	for i := range a.Parts {
		if p, ok := a.Parts[i].slice(box); ok {
			sliced.Parts = append(sliced.Parts, p)
		}
	}
	return sliced
}

func (p *Part) slice(box []Range) (sliced Part, ok bool) {
	for axis, r := range box {
		if r.within(p.To[axis]).Count == 0 {
			return sliced, false
		}
	}
	sliced = *p
	sliced.From, sliced.To = slices.Clone(p.From), make([]Range, len(box))
	for axis, r := range box {
		old := p.To[axis]
		sliced.To[axis] = r.within(old)
		if own := p.Axes[axis]; own != NewAxis {
			common := r.pick(sliced.To[axis])
			sliced.From[own] = p.From[own].pick(Range{Start: (common.Start - old.Start) / old.Step, Step: common.Step / old.Step, Count: common.Count})
		}
	}
	return sliced, true
}

// Rearrange returns the array with these axes of it, or NewAxis. Those that are left out must have size 1.
func (a Array) Rearrange(axes []int) Array {
	parts := slices.Clone(a.Parts)
	for i, p := range parts {
		parts[i].To, parts[i].Axes = picked(p.To, axes, Span(0, 1)), picked(p.Axes, axes, NewAxis)
	}
	return Array{Shape: picked(a.Shape, axes, 1), Parts: parts}
}

// WithFirstAxis returns the array as the one item of a new first axis.
func (a Array) WithFirstAxis() Array {
	return a.Rearrange(append([]int{NewAxis}, Axes(len(a.Shape))...))
}

// Present is Rearrange for a grid whose axes are not those that the file's own readers give. Messages then use theirs.
func (a Array) Present(axes []int) Array {
	a = a.Rearrange(axes)
	for i, p := range a.Parts {
		a.Parts[i].Named = p.Axes
	}
	return a
}

func picked[T any](values []T, axes []int, fresh T) []T {
	all := slices.Repeat([]T{fresh}, len(axes))
	for i, axis := range axes {
		if axis != NewAxis {
			all[i] = values[axis]
		}
	}
	return all
}

// At returns the array's parts as those of a larger one, in a box of the array's shape whose steps are positive.
func (a Array) At(box []Range) []Part {
	parts := slices.Clone(a.Parts)
	for i, p := range parts {
		parts[i].To = make([]Range, len(box))
		for axis, r := range box {
			parts[i].To[axis] = r.pick(p.To[axis])
		}
	}
	return parts
}

// Join returns arrays one after another along their first axis. Their other axes must agree.
func Join(arrays []Array) Array {
	joined := Array{Shape: slices.Clone(arrays[0].Shape)}
	joined.Shape[0] = 0
	for _, a := range arrays {
		box := All(a.Shape)
		box[0].Start = joined.Shape[0]
		joined.Parts = append(joined.Parts, a.At(box)...)
		joined.Shape[0] += a.Shape[0]
	}
	return joined
}

// SplitComplex returns an array of complex numbers as floats, with a last axis for the real and imaginary parts.
func (a Array) SplitComplex() Array {
	split := Array{Shape: with(a.Shape, 2), Parts: slices.Clone(a.Parts)}
	for i, p := range a.Parts {
		g, rank := *p.Grid, len(p.Grid.Shape)
		g.Shape, g.Chunk, g.Type = with(g.Shape, 2), with(g.Chunk, 2), g.Type.Component()
		if locate := g.Locate; locate != nil {
			g.Locate = func(index []int) (Location, error) { return locate(index[:rank]) }
		}
		if produce := g.Produce; produce != nil {
			g.Produce = func(dst []byte, corner []int) error { return produce(dst, corner[:rank]) }
		}
		own := &split.Parts[i]
		own.Grid, own.From, own.To = &g, with(p.From, Span(0, 2)), with(p.To, Span(0, 2))
		own.Axes, own.Named = with(p.Axes, rank), with(p.Named, rank)
	}
	return split
}

func with[T any](values []T, last T) []T { return append(slices.Clip(values), last) }

// Check returns an error unless the array is within the limits, and can be read without going astray.
func (a Array) Check() error {
	if _, ok := Product(a.Shape, 8); !ok || len(a.Shape) > MaxRank {
		return fmt.Errorf("the shape %s is too large", FormatShape(a.Shape))
	}
	for _, p := range a.Parts {
		if err := p.Grid.check(); err != nil {
			return err
		}
		if !p.fits(a.Shape) {
			return errMalformed
		}
	}
	return nil
}

func (p *Part) fits(shape []int) bool {
	rank := len(p.Grid.Shape)
	foreign := func(axis int) bool { return axis < NewAxis || axis >= rank }
	if len(p.From) != rank || len(p.To) != len(shape) || len(p.Axes) != len(shape) || slices.ContainsFunc(p.Axes, foreign) || slices.ContainsFunc(p.Named, foreign) {
		return false
	}
	for axis, r := range p.From {
		if !r.fits(p.Grid.Shape[axis]) {
			return false
		}
	}
	for axis, r := range picked(p.From, p.Axes, Span(0, 1)) {
		repeated := p.Axes[axis] != NewAxis && slices.Index(p.Axes, p.Axes[axis]) < axis
		if to := p.To[axis]; !to.fits(shape[axis]) || to.Step < 1 || to.Count != r.Count || repeated {
			return false
		}
	}
	return elements(ShapeOf(p.From)) == elements(ShapeOf(p.To)) && (p.Listed == nil || slices.Equal(p.Listed, p.chunks()))
}
