package executor

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A fusedLaunch is the jobs that one launch of a step can serve.
type fusedLaunch struct {
	// cover has the largest of their global sizes. Its local size is zero if any will do.
	cover graph.Launch
	jobs  []int
	// uneven is set if some of the jobs have smaller launches.
	uneven bool
}

// A fusionKey is what the jobs of a fused launch have in common.
type fusionKey struct{ size, local, offset [3]int }

// stepState is what a runner remembers of a kernel step between its launches.
type stepState struct {
	// The local sizes that were chosen, by global size.
	dividing, padded choices
}

// divide evaluates the launches of jobs, and puts those that are not empty into fused launches.
func (l *launcher) divide(q *queues.Queue, c *call, jobs []int) (launching []int, err error) {
	p := l.chunk
	vary := p.env.SizesVary(c.node)
	l.fusedLaunches = l.fusedLaunches[:0]
	if !vary {
		return l.fuseAll(q, c, jobs)
	}
	l.sizes = resized(l.sizes, len(p.jobs))
	jobs, err = p.evaluate(q, c.node, jobs, true, func(job int) (err error) {
		l.sizes[job], err = l.launchOf(c)
		return err
	})
	if err != nil {
		return nil, err
	}
	// A return before a barrier, even one that whole groups take, defeats CPU compilers.
	maskable := !c.traits.SeesSize && (!c.cooperates || p.device.Type != opencl.TypeCPU) && p.programGroup.fusionBlocker(c) == ""
	numbers := map[fusionKey]int{}
	var last fusionKey
	launching = make([]int, 0, len(jobs))
	var s *fusedLaunch
	for _, job := range jobs {
		sizes := &l.sizes[job]
		if sizes.Empty() {
			continue
		}
		launching = append(launching, job)
		if key := keyOf(sizes, maskable); s == nil || key != last {
			number, known := numbers[key]
			if !known {
				number = len(l.fusedLaunches)
				numbers[key] = number
				l.fusedLaunches = append(l.fusedLaunches, fusedLaunch{cover: *sizes})
			}
			s, last = &l.fusedLaunches[number], key
		}
		s.add(job, sizes.Global)
	}
	return launching, nil
}

// fuseAll is divide for jobs that have the same launch.
func (l *launcher) fuseAll(q *queues.Queue, c *call, jobs []int) ([]int, error) {
	var sizes graph.Launch
	jobs, err := l.chunk.evaluate(q, c.node, jobs, false, func(int) (err error) {
		sizes, err = l.launchOf(c)
		return err
	})
	if err != nil || len(jobs) == 0 || sizes.Empty() {
		return nil, err
	}
	l.fusedLaunches = append(l.fusedLaunches, fusedLaunch{cover: sizes, jobs: jobs})
	return jobs, nil
}

// keyOf lets sizes within a factor of two, and all small ones, share a launch that masks the rest.
func keyOf(sizes *graph.Launch, maskable bool) fusionKey {
	key := fusionKey{sizes.Global, sizes.Local, sizes.Offset}
	if maskable && !isFar(sizes) { // how a far one is built depends on its own size
		for dim, small := range [3]int{threshold.SmallLaunchItems, threshold.SmallLaunchRows, threshold.SmallLaunchRows} {
			key.size[dim] = bits.Len(uint(max(sizes.Global[dim], small) - 1))
		}
	}
	return key
}

func (s *fusedLaunch) add(job int, global [3]int) {
	s.jobs = append(s.jobs, job)
	if global == s.cover.Global {
		return
	}
	s.uneven = true
	for dim, size := range global {
		s.cover.Global[dim] = max(s.cover.Global[dim], size)
	}
}

// launchOf returns the launch of the job in focus. If the kernel can tell its
// local size, that comes from the job alone: a reduction's last bits depend on it.
func (l *launcher) launchOf(c *call) (graph.Launch, error) {
	sizes, err := l.chunk.env.Launch(c.node)
	if err != nil || sizes.Empty() || !sizes.HasLocal && c.ignoresGroupSize() {
		return sizes, err
	}
	if !sizes.HasLocal {
		sizes.Local = l.localSize(c, sizes)
	}
	return sizes, checkSizes(c, sizes)
}

// localSize chooses one that divides the global size.
func (l *launcher) localSize(c *call, sizes graph.Launch) [3]int {
	k := c.kernel.Kernel
	local, known := l.steps[c.node.Index].dividing.get(sizes.Global, k.LocalSize)
	if !known && c.traits.SeesGroups && k.RequiredLocal[0] == 0 {
		l.chunk.recorder.notef("%s: %s uses local or group ids and has no local size; chose %s for the global size %s",
			c.node.Pos, c.node.Kernel, formatSizes(local, sizes.Dims), formatSizes(sizes.Global, sizes.Dims))
	}
	return local
}

// paddedLocalSize chooses one that need not.
func (l *launcher) paddedLocalSize(c *call, global [3]int) [3]int {
	local, _ := l.steps[c.node.Index].padded.get(global, c.kernel.Kernel.PaddedLocalSize)
	return local
}

type choices map[[3]int][3]int

func (c *choices) get(global [3]int, choose func(global ...int) [3]int) (local [3]int, known bool) {
	const remembered = 4096
	if local, known := (*c)[global]; known {
		return local, true
	}
	if *c == nil || len(*c) == remembered {
		*c = choices{}
	}
	local = choose(global[0], global[1], global[2])
	(*c)[global] = local
	return local, false
}

// wasteful reports whether a local size leaves most of a device's lanes idle, as one for a prime global size does.
func wasteful(global, local [3]int) bool {
	const narrow, few, many = 8, 32, threshold.WastefulLaunchItems
	return local[0] < narrow && global[0] > many || local[0]*local[1]*local[2] < few && slices.Max(global[:]) > many
}

func formatSizes(sizes [3]int, dims int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes[:dims]), "[]"), " ", ", ")
}

// checkSizes applies the rules of a lone launch, which a wrapper would escape.
func checkSizes(c *call, sizes graph.Launch) error {
	n, k := c.node, c.kernel.Kernel
	if k.RequiredLocal[0] != 0 && sizes.Local != k.RequiredLocal {
		return n.Pos.Errorf("%s requires the local size %s, not %s", n.Kernel, formatSizes(k.RequiredLocal, 3), formatSizes(sizes.Local, 3))
	}
	limits, items, groups := k.ItemLimits(), 1, 1
	for dim, local := range sizes.Local {
		if sizes.Global[dim]%local != 0 {
			return n.Pos.Errorf("the global size %d is not a multiple of the local size %d that %s requires; use roundup if the kernel checks its bounds", sizes.Global[dim], local, n.Kernel)
		}
		if local > limits[dim] {
			return beyondDevice(n.Pos.Errorf("the local size %d is over the device's limit of %d in dimension %d", local, limits[dim], dim))
		}
		items *= local
		groups *= sizes.Global[dim] / local
	}
	if items > k.GroupLimit() {
		return beyondDevice(n.Pos.Errorf("a work-group of %d work-items is over the device's limit of %d", items, k.GroupLimit()))
	}
	if c.takesTurns && groups > 1 {
		return beyondDevice(n.Pos.Errorf("this driver would let the %d work-groups of %s share the local variable at %s, which is in a kernel that it calls; declare it in %[2]s and pass it on",
			groups, n.Kernel, c.traits.CalledLocal.Pos))
	}
	return nil
}
