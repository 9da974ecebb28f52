package arrayfile

import (
	"iter"
	"slices"
)

// A box is a range of each axis of an array.
type box struct{ corner, extent []int }

// boxAt returns as much of a box as lies within a shape.
func boxAt(corner, extent, shape []int) box {
	b := box{slices.Clone(corner), make([]int, len(shape))}
	for axis, size := range shape {
		b.extent[axis] = min(extent[axis], size-corner[axis])
	}
	return b
}

// slabs cuts an array that is not empty into boxes of at most so many items,
// each of which follows the one before in C order.
func slabs(shape []int, items int) (all []box) {
	step := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		step[axis] = max(1, min(size, items))
		items /= size
	}
	for corner := range indexes(shape, step) {
		all = append(all, boxAt(corner, step, shape))
	}
	return all
}

// indexes yields, in C order, every index within shape that is a multiple of step.
func indexes(shape, step []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		index := make([]int, len(shape))
		for yield(index) {
			axis := len(shape) - 1
			for ; axis >= 0 && index[axis]+step[axis] >= shape[axis]; axis-- {
				index[axis] = 0
			}
			if axis < 0 {
				return
			}
			index[axis] += step[axis]
		}
	}
}

// ravel returns how many items come before an index, in C order.
func ravel(index, shape []int) (flat int64) {
	for axis, i := range index {
		flat = flat*int64(shape[axis]) + int64(i)
	}
	return flat
}

// unravel is the inverse of ravel.
func unravel(flat int64, shape []int) []int {
	index := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		index[axis], flat = int(flat%int64(size)), flat/int64(size)
	}
	return index
}

// paste copies an array into another, at a corner, as far as it fits there.
func paste(dst []byte, dstShape, corner []int, src []byte, srcShape []int, itemSize int) {
	extent, last := boxAt(corner, srcShape, dstShape).extent, len(corner)-1
	step := slices.Repeat([]int{1}, len(extent))
	step[last] = extent[last]
	start, item := ravel(corner, dstShape), int64(itemSize)
	for row := range indexes(extent, step) {
		copy(dst[(start+ravel(row, dstShape))*item:], src[ravel(row, srcShape)*item:][:extent[last]*itemSize])
	}
}
