package chunks

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
)

// A Range is Count indexes of an axis, from Start on. Its Step is not 0. A box has one for each axis.
type Range struct {
	_msgpack           struct{} `msgpack:",as_array"` //nolint:unused // the encoder reads the tag
	Start, Step, Count int
}

// Span returns count indexes in a row.
func Span(start, count int) Range { return Range{Start: start, Step: 1, Count: count} }

// All returns the box that has all of a shape.
func All(shape []int) []Range {
	box := make([]Range, len(shape))
	for axis, size := range shape {
		box[axis] = Span(0, size)
	}
	return box
}

func (r Range) at(nth int) int { return r.Start + nth*r.Step }
func (r Range) last() int      { return r.at(r.Count - 1) }

// bounds returns the least index and the greatest.
func (r Range) bounds() (least, greatest int) { return min(r.Start, r.last()), max(r.Start, r.last()) }

// pick returns some of a range's indexes, by their places in it.
func (r Range) pick(places Range) Range {
	if places.Count == 1 {
		return Span(r.at(places.Start), 1)
	}
	return Range{Start: r.at(places.Start), Step: r.Step * places.Step, Count: places.Count}
}

// between returns the places of the indexes from least to greatest. There may be none.
func (r Range) between(least, greatest int) Range {
	from, to, step := least-r.Start, greatest-r.Start, r.Step
	if step < 0 {
		from, to, step = -to, -from, -step
	}
	if to < 0 {
		return Span(0, 0)
	}
	first, last := (max(from, 0)+step-1)/step, min(to/step, r.Count-1)
	return Span(first, max(last-first+1, 0))
}

// within returns the places of the indexes that another range has too.
func (r Range) within(other Range) Range {
	near, step := r.between(other.bounds()), max(other.Step, -other.Step)
	period := step / gcd(step, max(r.Step, -r.Step))
	for skipped := range min(period, near.Count) {
		if (r.at(near.Start+skipped)-other.Start)%step == 0 {
			return Range{Start: near.Start + skipped, Step: period, Count: (near.Count - skipped + period - 1) / period}
		}
	}
	return Span(0, 0)
}

// Meets reports whether two ranges have an index in common.
func (r Range) Meets(other Range) bool { return r.within(other).Count > 0 }

// fits reports whether a range that is not empty lies on an axis of a size.
func (r Range) fits(size int) bool {
	step := max(r.Step, -r.Step)
	return r.Count >= 1 && step >= 1 && r.Count-1 <= size/step && r.Start >= 0 && r.Start < size && r.last() >= 0 && r.last() < size
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Fits reports whether a box that is not empty lies within a shape.
func Fits(box []Range, shape []int) bool { return slices.EqualFunc(box, shape, Range.fits) }

// ShapeOf returns the shape of a box.
func ShapeOf(box []Range) []int {
	shape := make([]int, len(box))
	for axis, r := range box {
		shape[axis] = r.Count
	}
	return shape
}

// boxes cuts count items of an array, from the first on in C order, into a few boxes. Its first axes count the items.
func boxes(shape []int, axes int, first, count int64) (all [][]Range) {
	for count > 0 {
		box, index := All(shape), Unravel(first, shape[:axes])
		items, axis := int64(1), axes-1
		for ; axis >= 0 && index[axis] == 0 && items*int64(shape[axis]) <= count; axis-- {
			items *= int64(shape[axis])
		}
		if axis >= 0 {
			box[axis] = Span(index[axis], int(min(count/items, int64(shape[axis]-index[axis]))))
			items *= int64(box[axis].Count)
		}
		for outer := range axis {
			box[outer] = Span(index[outer], 1)
		}
		all = append(all, box)
		first, count = first+items, count-items
	}
	return all
}

// Indexes yields every index within a shape that is not empty, in C order. It reuses the slice.
func Indexes(shape []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		index := make([]int, len(shape))
		for yield(index) {
			axis := len(shape) - 1
			for ; axis >= 0 && index[axis]+1 >= shape[axis]; axis-- {
				index[axis] = 0
			}
			if axis < 0 {
				return
			}
			index[axis]++
		}
	}
}

// Rows yields the first element and the length of each run of a box's elements in an array, in C order. The box has no steps.
func Rows(box []Range, shape []int) iter.Seq2[int64, int64] {
	return func(yield func(first, count int64) bool) {
		if slices.Contains(ShapeOf(box), 0) {
			return
		}
		outer := len(box) // the axes before it are looped over
		for outer > 0 && (outer == len(box) || box[outer].Count == shape[outer]) {
			outer--
		}
		at, count := make([]int, len(box)), elements(ShapeOf(box[outer:]))
		for axis, r := range box {
			at[axis] = r.Start
		}
		for index := range Indexes(ShapeOf(box[:outer])) {
			for axis, i := range index {
				at[axis] = box[axis].at(i)
			}
			if !yield(Ravel(at, shape), count) {
				return
			}
		}
	}
}

// Ravel returns how many items come before an index, in C order.
func Ravel(index, shape []int) (flat int64) {
	for axis, i := range index {
		flat = flat*int64(shape[axis]) + int64(i)
	}
	return flat
}

// Unravel is the inverse of Ravel.
func Unravel(flat int64, shape []int) []int {
	index := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		index[axis], flat = int(flat%int64(size)), flat/int64(size)
	}
	return index
}

// Product is the size of an array in bytes. It is not ok for a negative size, or on overflow,
// even where another axis is empty, so that any part of the shape can be multiplied.
func Product(shape []int, itemSize int) (n int64, ok bool) {
	n, empty := int64(itemSize), false
	for _, d := range shape {
		if d == 0 {
			empty = true
			continue
		}
		if d < 0 || n > math.MaxInt64/16/int64(d) {
			return 0, false
		}
		n *= int64(d)
	}
	if empty {
		return 0, true
	}
	return n, true
}

// elements is Product for a shape that is known to have one.
func elements(shape []int) int64 {
	n, _ := Product(shape, 1)
	return n
}

// FormatShape writes a shape or an index as job files do: [512, 512].
func FormatShape(shape []int) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }
