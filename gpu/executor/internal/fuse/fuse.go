// Package fuse lets many jobs share one kernel launch.
//
// It writes a wrapper kernel that finds its job, points each array argument at
// that job's part of a slab, reads that job's scalars from a table and calls the
// user's kernel unchanged. A prelude redefines the work-item functions, so that
// they answer as they would in a launch of that job alone.
package fuse

import (
	"math"
	"slices"
)

// Range is the index space of a launch. Unused dimensions have Global 1,
// Local 1 and Offset 0.
type Range struct {
	Dims                  int
	Global, Local, Offset [3]int
}

func (r Range) groups(dim int) int { return r.Global[dim] / r.Local[dim] }

// Narrow returns a local size that cuts r into at least groups work-groups, as
// far as that leaves a few work-items in each. A group then reads less of a shared
// input, and the next job's finds that part still in its core's cache.
func (r Range) Narrow(groups int64) [3]int {
	for dim, least := range slices.Backward([]int{8, 1, 1}) {
		for size := r.Local[dim] - 1; size >= least && int64(r.groups(0)*r.groups(1)*r.groups(2)) < groups; size-- {
			if r.Global[dim]%size == 0 {
				r.Local[dim] = size
			}
		}
	}
	return r.Local
}

// Order says where in a fused launch a job's work-items are.
type Order uint8

const (
	// Stacked puts one job after another along dimension 2.
	Stacked Order = iota
	// Interleaved makes neighbouring work-groups the same group of different
	// jobs, so that they read the same part of a shared input while it is in the
	// cache. The job takes dimension 0, whose groups move to dimension 2.
	Interleaved
	// Packed is for jobs of a single work-item, which share work-groups to fill
	// the device's lanes. Their kernel must not act on a work-group as a whole.
	Packed
)

// Shape is what a prelude is written for. Kernels of one Shape share a program.
type Shape struct {
	Order Order
	Dims  int
	// Offset2 is a Stacked job's offset in dimension 2. The launch's own offset
	// there carries the job's depth, being the only place that every function of
	// the kernel can read.
	Offset2 int
}

// ShapeFor returns the shape that fuses r in an order.
func ShapeFor(order Order, r Range) Shape {
	if order == Stacked {
		return Shape{order, r.Dims, r.Offset[2]}
	}
	return Shape{order, r.Dims, 0}
}

const (
	// PoCL compiles a small launch on the assumption that its offsets are small too.
	maxDepth = 1<<16 - 2
	// Some drivers keep just 32 bits of a size.
	maxExtent = 1 << 30
)

// Fits reports whether jobs launches of r can be fused in this shape.
func (s Shape) Fits(r Range, jobs int) bool {
	if r.Dims != s.Dims || float64(r.groups(0))*float64(r.groups(1))*float64(r.groups(2))*float64(jobs) > math.MaxInt32 {
		return false
	}
	switch s.Order {
	case Packed:
		return r.Global == [3]int{1, 1, 1}
	case Interleaved:
		return r.Dims < 3 && r.Local[0]*jobs <= maxExtent
	default:
		return r.Global[2] <= maxDepth && r.Offset[2] == s.Offset2 && r.Global[2]*jobs <= maxExtent
	}
}

// Launch returns the three-dimensional launch that does r for each of jobs.
// Packed jobs go lanes to a work-group.
func (s Shape) Launch(r Range, jobs, lanes int) Range {
	fused := r
	fused.Dims = 3
	switch {
	case s.Order == Packed:
		fused.Global[0], fused.Local[0] = (jobs+lanes-1)/lanes*lanes, lanes
	case s.Order == Interleaved:
		fused.Global[0], fused.Global[2] = jobs*r.Local[0], r.groups(0)
	case r.Dims == 3:
		fused.Global[2], fused.Offset[2] = jobs*r.Global[2], r.Global[2]
	default:
		fused.Global[2] = jobs
	}
	return fused
}
