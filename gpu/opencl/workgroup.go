package opencl

import (
	"fmt"
	"slices"
)

// GroupLimit returns the most work-items that a work-group of this kernel may have.
// That can be more than the device's MaxWorkGroupSize: ROCm reports the size that
// it prefers there, and runs any that the kernel was compiled for.
func (k *Kernel) GroupLimit() int {
	if k.acc.adapter.exactGroups {
		return k.MaxWorkGroupSize
	}
	return k.acc.device.MaxWorkGroupSize
}

// ItemLimits returns the largest local size that a launch of this kernel may have in each dimension.
func (k *Kernel) ItemLimits() [3]int {
	limits := k.acc.device.MaxWorkItemSizes
	for d := range limits {
		limits[d] = min(limits[d], k.GroupLimit())
	}
	return limits
}

// LocalSize chooses the work-group size for a launch of one to three global
// sizes. It is the kernel's reqd_work_group_size if there is one. Otherwise it
// divides the global size, and depends on nothing but that, the kernel and the
// device, so a reduction gives the same bits every time. Unused dimensions are 1.
func (k *Kernel) LocalSize(global ...int) [3]int { return k.chooseLocal(global, divides) }

// PaddedLocalSize is LocalSize for a launch that rounds each global size up to a
// multiple of the local one, so that a prime size does not mean groups of one. It
// chooses among powers of two, as PoCL compiles a kernel again for each local size.
func (k *Kernel) PaddedLocalSize(global ...int) [3]int { return k.chooseLocal(global, pads) }

// divides and pads say whether a local size is a candidate for a global size.
func divides(local, global int) bool { return global%local == 0 }
func pads(local, global int) bool    { return local&(local-1) == 0 && local/2 < global }

func (k *Kernel) chooseLocal(global []int, candidate func(local, global int) bool) [3]int {
	if k.RequiredLocal[0] != 0 {
		return k.RequiredLocal
	}
	sizes := [3]int{1, 1, 1}
	copy(sizes[:], global)
	goal := groupGoal{
		items:  min(k.acc.adapter.GroupSize, k.MaxWorkGroupSize),
		limits: k.ItemLimits(),
		lanes:  max(k.PreferredMultiple, 1),
	}
	return goal.best(sizes, candidate)
}

// groupGoal is the work-group that suits a kernel on a device.
type groupGoal struct {
	items  int    // at most
	limits [3]int // in each dimension
	lanes  int    // work-items that run in step
}

// best returns the candidate with the highest score. Among equals it takes the
// widest, since neighbours in dimension 0 are usually neighbours in memory.
func (g groupGoal) best(global [3]int, candidate func(local, global int) bool) [3]int {
	var space [3][64]int // keeps the candidates off the heap
	var candidates [3][]int
	for d := range candidates {
		candidates[d] = space[d][:0]
		for n := min(2*global[d], g.limits[d], g.items); n > 0; n-- {
			if candidate(n, global[d]) {
				candidates[d] = append(candidates[d], n)
			}
		}
	}
	best, bestScore := [3]int{1, 1, 1}, 0
	for _, x := range candidates[0] {
		for _, y := range candidates[1] {
			for _, z := range candidates[2] {
				local := [3]int{x, y, z}
				if score := g.score(global, local); score > bestScore {
					best, bestScore = local, score
				}
			}
		}
	}
	return best
}

// score is higher the more lanes a local size keeps at useful work. That share
// counts for more than the size, once a group is large enough to hide latency.
func (g groupGoal) score(global, local [3]int) int {
	items := local[0] * local[1] * local[2]
	if items > g.items {
		return 0
	}
	share := 1024 * items / roundUp(items, g.lanes)
	for d := range global {
		// A little padding costs less than a narrow group would.
		if padded := roundUp(global[d], local[d]); padded-global[d] > global[d]/16 {
			share = share * global[d] / padded
		}
	}
	return share*min(items, g.items/4+1)*g.items + items
}

func roundUp[T int | int64](n, step T) T { return (n + step - 1) / step * step }

// complete checks a range and chooses its local size if it has none. An
// empty range has nothing to run. The caller holds k.object.mu.
func (k *Kernel) complete(r *Range) (empty bool, err error) {
	if r.Dims < 1 || r.Dims > 3 {
		return false, fmt.Errorf("a launch has 1 to 3 dimensions, got %d", r.Dims)
	}
	for d := r.Dims; d < 3; d++ {
		r.Global[d], r.Offset[d] = 1, 0
	}
	if least := min(slices.Min(r.Global[:]), slices.Min(r.Offset[:])); least < 0 {
		return false, fmt.Errorf("a global size or offset is negative: %d", least)
	}
	if bits, most := k.acc.adapter.OffsetBits, slices.Max(r.Offset[:]); bits > 0 && most>>bits != 0 {
		return false, fmt.Errorf("the offset %d does not fit the %d bits that %s keeps of it", most, bits, k.acc.ID())
	}
	if slices.Contains(r.Global[:], 0) {
		return true, nil
	}
	if r.Local == [3]int{} {
		if k.chosenFor != r.Global {
			k.chosenFor, k.chosen = r.Global, k.LocalSize(r.Global[:]...)
		}
		r.Local = k.chosen
	}
	for d := r.Dims; d < 3; d++ {
		r.Local[d] = 1
	}
	return false, k.checkLocal(r.Global, r.Local)
}

func (k *Kernel) checkLocal(global, local [3]int) error {
	if k.RequiredLocal[0] != 0 && local != k.RequiredLocal {
		return fmt.Errorf("requires the local size %v, got %v", k.RequiredLocal, local)
	}
	limits := k.ItemLimits()
	for d, n := range local {
		if n < 1 || n > limits[d] {
			return fmt.Errorf("the local size in dimension %d must be 1 to %d, got %d", d, limits[d], n)
		}
		if global[d]%n != 0 {
			return fmt.Errorf("the local size %d does not divide the global size %d: round the global size up", n, global[d])
		}
	}
	if items := local[0] * local[1] * local[2]; items > k.GroupLimit() {
		return fmt.Errorf("a work-group has at most %d work-items on %s, got %d", k.GroupLimit(), k.acc.ID(), items)
	}
	return nil
}
