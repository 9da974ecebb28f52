package opencl

import (
	"fmt"
	"slices"
)

// LocalSize chooses the work-group size for a launch of one to three global
// sizes. It is the kernel's reqd_work_group_size if there is one. Otherwise it
// divides the global size, and depends on nothing but that, the kernel and the
// device, so a reduction gives the same bits every time. Unused dimensions are 1.
func (k *Kernel) LocalSize(global ...int) [3]int {
	if k.RequiredLocal[0] != 0 {
		return k.RequiredLocal
	}
	sizes := [3]int{1, 1, 1}
	copy(sizes[:], global)
	return chooseLocal(sizes, k.acc.device.MaxWorkItemSizes, min(k.acc.adapter.GroupSize, k.MaxWorkGroupSize), k.PreferredMultiple)
}

// chooseLocal returns the divisors of global that keep the most lanes busy in a
// group of at most target work-items. Among equals it takes the widest, since
// neighbours in dimension 0 are usually neighbours in memory.
func chooseLocal(global, limit [3]int, target, lanes int) [3]int {
	lanes = max(lanes, 1)
	best, bestScore := [3]int{1, 1, 1}, 0
	var space [3][64]int
	var divisors [3][]int
	for d := range divisors {
		divisors[d] = space[d][:0]
		for n := min(global[d], limit[d], target); n > 0; n-- {
			if global[d]%n == 0 {
				divisors[d] = append(divisors[d], n)
			}
		}
	}
	for _, x := range divisors[0] {
		for _, y := range divisors[1] {
			for _, z := range divisors[2] {
				items := x * y * z
				if items > target {
					continue
				}
				// The share of lanes in use counts for more than the size, once a
				// group is large enough to hide latency.
				filled := 1024 * items / ((items + lanes - 1) / lanes * lanes)
				if score := filled*min(items, target/4+1)*target + items; score > bestScore {
					best, bestScore = [3]int{x, y, z}, score
				}
			}
		}
	}
	return best
}

// complete checks a range and chooses its local size if it has none. It returns
// 0 if there is nothing to run. The caller holds k.mu.
func (k *Kernel) complete(r *Range) (smallest int64, err error) {
	if r.Dims < 1 || r.Dims > 3 {
		return 0, fmt.Errorf("a launch has 1 to 3 dimensions, got %d", r.Dims)
	}
	for d := r.Dims; d < 3; d++ {
		r.Global[d], r.Offset[d] = 1, 0
	}
	if least := min(slices.Min(r.Global[:]), slices.Min(r.Offset[:])); least < 0 {
		return 0, fmt.Errorf("a global size or offset is negative: %d", least)
	}
	if bits, most := k.acc.adapter.OffsetBits, slices.Max(r.Offset[:]); bits > 0 && most>>bits != 0 {
		return 0, fmt.Errorf("the offset %d does not fit the %d bits that %s keeps of it", most, bits, k.acc.ID())
	}
	if slices.Contains(r.Global[:], 0) {
		return 0, nil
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
	return 1, k.checkLocal(r.Global, r.Local)
}

func (k *Kernel) checkLocal(global, local [3]int) error {
	if k.RequiredLocal[0] != 0 && local != k.RequiredLocal {
		return fmt.Errorf("requires the local size %v, got %v", k.RequiredLocal, local)
	}
	for d, n := range local {
		if most := k.acc.device.MaxWorkItemSizes[d]; n < 1 || n > most {
			return fmt.Errorf("the local size in dimension %d must be 1 to %d, got %d", d, most, n)
		}
		if global[d]%n != 0 {
			return fmt.Errorf("the local size %d does not divide the global size %d: round the global size up", n, global[d])
		}
	}
	// NVIDIA's driver reports 256 for every kernel and still runs larger groups,
	// so only the device's limit is certain.
	if items, most := local[0]*local[1]*local[2], k.acc.device.MaxWorkGroupSize; items > most {
		return fmt.Errorf("a work-group has at most %d work-items on %s, got %d", most, k.acc.ID(), items)
	}
	return nil
}
