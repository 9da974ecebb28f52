package executor

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
)

// crop leaves a box of each job's array, back to back where the arrays were.
func crop(a *graph.Array, jobs int, start, shape []int) {
	if slices.Equal(shape, a.Shape) {
		return
	}
	size, kept := int(a.Size()), a.Data[:0]
	for job := range jobs {
		kept = appendBox(kept, a.Data[job*size:][:size], a.Shape, start, shape)
	}
	a.Shape, a.Data = shape, slices.Clip(kept)
}

// appendBox appends a box of an array of a whole shape. dst may lie in the array, before all that is still to be read.
func appendBox(dst, array []byte, whole, start, shape []int) []byte {
	if len(array) == 0 {
		return dst
	}
	item := len(array) / whole[0]
	if slices.Equal(shape[1:], whole[1:]) {
		return append(dst, array[start[0]*item:][:shape[0]*item]...)
	}
	for i := range shape[0] {
		dst = appendBox(dst, array[(start[0]+i)*item:][:item], whole[1:], start[1:], shape[1:])
	}
	return dst
}
