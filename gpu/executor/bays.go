package executor

import (
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// errNoBays has a piece start again, with slots for each job.
var errNoBays = errors.New("the driver has refused to run jobs in bays")

// serial reports whether a lot's jobs could take turns in bays. See [memory.Demand].
func (l *lot) serial(arrays []memory.Array) bool {
	serial := !l.each
	visit(l.family.schedule.Tasks, func(n *graph.Node) {
		if n.Kind == graph.StepKernel {
			c := l.family.program.calls[n.Index]
			serial = serial && n.OneItem() && !c.hasTails && c.takes(fuse.Shape{Order: fuse.Serial, Dims: n.Dims()})
		}
	})
	for array, a := range arrays {
		leavesRoom := func(s span) bool { return s.group.checked.Arrays[array].Size() != a.Room }
		serial = serial && (a.Kind != memory.Slotted || !slices.ContainsFunc(l.spans, leavesRoom))
	}
	return serial
}

// abreast returns how many of a share's jobs are in its launch at once.
func (l *launcher) abreast(s share) int {
	if bays := l.piece.workspace.Bays(); bays > 0 {
		return min(bays, len(s.jobs))
	}
	return len(s.jobs)
}

// bindBays adds the arguments that only a Serial wrapper has.
func (l *launcher) bindBays(c *call, s share) {
	p, bays := l.piece, l.abreast(s)
	turns := (len(s.jobs) + bays - 1) / bays
	buffer := len(l.args) + 1
	l.args = append(l.args, opencl.Scalar(uint32(turns)), (*opencl.Buffer)(nil).Arg())
	for i := range c.args {
		if c.wrapper.Params[i].Passing != fuse.Placed {
			continue
		}
		// The jobs' swaps may differ, but arrays that have traded places are equally large.
		array := c.args[i].given.Array
		slots, size := p.workspace.BaySlots(p.storage(s.jobs[0], array)), int32(-1)
		if slots != nil {
			slots, size = slots[:bays], int32(p.array(s.jobs[0], array).Size())
			l.args[buffer] = slots[0].Buffer.Arg()
		}
		l.args = append(l.args, l.addPlaces(slots), opencl.Scalar(size))
	}
}
