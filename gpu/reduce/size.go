package reduce

import "github.com/clfleet/clfleet/gpu/graph"

// RowsOf returns about how many rows so many consecutive jobs add to.
func (a Axis) RowsOf(jobs int64) int64 {
	if a.Len == 0 {
		return 1
	}
	return min(jobs, a.Rows, max(a.Repeat, jobs/a.Len+1))
}

// RowBytes returns about how much a stored Partial has for one row of a reduction of such arrays.
func RowBytes(op graph.Op, a graph.Array) int64 {
	size := int64(a.Type.Size()) + 1
	if a.Type.IsFloat() {
		size += 7 // unlike exponents spread a sum over more digits, and an extreme is a key of 64 bits
	}
	switch {
	case seeksJob(op):
		size += 3
	case needsSquares(op):
		size *= 3
	}
	return size * a.Len()
}
