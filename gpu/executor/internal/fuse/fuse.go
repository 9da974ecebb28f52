// Package fuse lets many jobs share one kernel launch.
//
// It writes a wrapper kernel that finds its job, points each array argument at
// that job's array, reads that job's scalars from a table and calls the
// user's kernel unchanged. A prelude redefines the work-item functions, so that
// they answer as they would in a launch of that job alone.
package fuse

import (
	"math"
	"slices"

	"github.com/clfleet/clfleet/internal/threshold"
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
	// Serial is Packed with work-items that each do several jobs in turn, in scratch slots.
	Serial
	// Lone is one job's own launch, which may be of any size.
	Lone
)

// SharesGroups reports whether a work-group has several jobs.
func (o Order) SharesGroups() bool { return o == Packed || o == Serial }

// Mask says whether a launch has more work-items than its jobs, and how the spare ones end.
type Mask uint8

const (
	// Exact launches have none.
	Exact Mask = iota
	// ByItem has each work-item compare its place with its job's size.
	ByItem
	// ByGroup spares the work-groups inside a job that comparison, at the cost of
	// a second copy of the kernel. A CPU's compiler can then use vector instructions.
	ByGroup
)

// Shape is what a prelude is written for. Kernels of one Shape share a program.
type Shape struct {
	Order Order
	Mask  Mask
	Dims  int
	// Offset2 is a Stacked job's offset in dimension 2. The launch's own offset
	// there carries the job's depth, being the only place that every function of
	// the kernel can read.
	Offset2 int
}

// ShapeFor returns the shape that fuses r in an order.
func ShapeFor(order Order, mask Mask, r Range) Shape {
	s := Shape{Order: order, Mask: mask, Dims: r.Dims}
	if order == Stacked {
		s.Offset2 = r.Offset[2]
	}
	return s
}

// Padded returns r with each global size rounded up to a multiple of the local one.
func (r Range) Padded() Range {
	for dim, local := range r.Local {
		r.Global[dim] = (r.Global[dim] + local - 1) / local * local
	}
	return r
}

// padBits is how many bits of the launch's third offset carry each dimension's
// padding, so that get_global_size can leave it out.
const padBits = 8

// HidesPadding reports whether jobs still learn their true size in a launch that pads r.
func (r Range) HidesPadding() bool { return r.Dims < 3 && slices.Max(r.Local[:]) <= 1<<padBits }

// Fit returns a shape for jobs launches of r, in the order that is wanted if they fit that, and reports whether there is one.
func Fit(wanted Order, mask Mask, r Range, jobs int) (Shape, bool) {
	for _, order := range []Order{wanted, Stacked} {
		if s := ShapeFor(order, mask, r); s.fits(r, jobs) {
			return s, true
		}
	}
	return ShapeFor(Lone, mask, r), jobs == 1
}

func (s Shape) fits(r Range, jobs int) bool {
	if s.Order.SharesGroups() {
		return true
	}
	r = r.Padded()
	if float64(r.groups(0))*float64(r.groups(1))*float64(r.groups(2))*float64(jobs) > math.MaxInt32 {
		return false
	}
	if s.Order == Interleaved {
		return r.groups(0) <= threshold.StackedDepthItems && r.Local[0]*jobs <= threshold.FusedExtentItems
	}
	return r.Global[2] <= threshold.StackedDepthItems && r.Global[2]*jobs <= threshold.FusedExtentItems
}

// Launch returns the three-dimensional launch that does r for each of jobs. Only
// with a Mask may r need padding. Packed jobs, and Serial work-items, go perGroup to a work-group.
func (s Shape) Launch(r Range, jobs, perGroup int) Range {
	padded := r.Padded()
	fused := padded
	fused.Dims = 3
	switch {
	case s.Order.SharesGroups():
		fused.Global[0], fused.Local[0] = (jobs+perGroup-1)/perGroup*perGroup, perGroup
	case s.Order == Interleaved:
		fused.Global[0], fused.Global[2] = jobs*r.Local[0], padded.groups(0)
	case s.Order == Stacked && r.Dims == 3:
		fused.Global[2], fused.Offset[2] = jobs*padded.Global[2], padded.Global[2]
	case s.Order == Stacked:
		fused.Global[2] = jobs
	}
	if s.Mask != Exact && r.HidesPadding() {
		fused.Offset[2] = (padded.Global[0] - r.Global[0]) | (padded.Global[1]-r.Global[1])<<padBits
	}
	return fused
}
