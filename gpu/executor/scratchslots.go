package executor

import (
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// errNoScratchSlots has a chunk start again, with slots for each job.
var errNoScratchSlots = errors.New("the driver has refused to run jobs in scratch slots")

// serial reports whether a size group's jobs could take turns in scratch slots. See [memory.Demand].
func (l *sizeGroup) serial(arrays []memory.Array) bool {
	serial := !l.each
	visit(l.programGroup.schedule.Tasks, func(n *graph.Node) {
		if n.Kind == graph.StepKernel {
			c := l.programGroup.program.calls[n.Index]
			serial = serial && n.OneItem() && !c.hasTails && c.takes(fuse.Shape{Order: fuse.Serial, Dims: n.Dims()})
		}
	})
	for array, a := range arrays {
		leavesRoom := func(s jobRange) bool { return s.group.checked.Arrays[array].Size() != a.Room }
		serial = serial && (a.Kind != memory.Slotted || !slices.ContainsFunc(l.jobRanges, leavesRoom))
	}
	return serial
}

// jobsAtOnce returns how many of a fused launch's jobs run at once.
func (l *launcher) jobsAtOnce(s fusedLaunch) int {
	if scratchSlots := l.chunk.workspace.ScratchSlots(); scratchSlots > 0 {
		return min(scratchSlots, len(s.jobs))
	}
	return len(s.jobs)
}

// bindScratchSlots adds the arguments that only a Serial wrapper has.
func (l *launcher) bindScratchSlots(c *call, s fusedLaunch) {
	p, scratchSlots := l.chunk, l.jobsAtOnce(s)
	turns := (len(s.jobs) + scratchSlots - 1) / scratchSlots
	buffer := len(l.args) + 1
	l.args = append(l.args, opencl.Scalar(uint32(turns)), (*opencl.Buffer)(nil).Arg())
	for i := range c.args {
		if c.wrapper.Params[i].Passing != fuse.Placed {
			continue
		}
		// The jobs' swaps may differ, but arrays that have traded places are equally large.
		array := c.args[i].given.Array
		slots, size := p.workspace.ScratchPlaces(p.storage(s.jobs[0], array)), int32(-1)
		if slots != nil {
			slots, size = slots[:scratchSlots], int32(p.array(s.jobs[0], array).Size())
			l.args[buffer] = slots[0].Buffer.Arg()
		}
		l.args = append(l.args, l.addPlaces(slots), opencl.Scalar(size))
	}
}
