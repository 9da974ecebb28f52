package executor

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	// A piece on a CPU is laid out, computed and checked while it is in the cache.
	// On other devices it is large enough to hide the cost of a command, and small
	// enough that one piece's copies overlap another's kernels.
	hostPiece   = 2 << 20
	devicePiece = 32 << 20
	// maxPieceJobs keeps launches below the size at which PoCL compiles a
	// kernel once more, and which NVIDIA's hardware takes in one grid.
	maxPieceJobs = 65536 - 128
	// maxViews bounds the jobs of a piece that needs a sub-buffer for each.
	// NVIDIA's driver takes longer over one the more its parent has.
	maxViews = 64
	// mirroredPiece is the size up to which a device's slabs are made and checked
	// on the host, and cross the bus whole: two commands, however many arrays.
	mirroredPiece = 512 << 10
	// slack is unused memory on both sides of a slab on a device. An overrun that
	// is longer than the guard ends there, and not in another request's memory.
	slack = 256 << 10
)

// A use is what a group's steps do with an array.
type use struct {
	stored   bool   // it has storage of its own, rather than none or another array's
	written  bool   // so it needs guards, and a copy for each job
	shared   bool   // all jobs read the same bytes
	swapped  bool   // its name may come to stand for other storage
	constant bool   // a kernel takes it as a constant pointer
	data     []byte // an input's: one array, or one for each job of the batch
	key      string
}

// source returns an input's data for some jobs of a group: one array if they share it.
func (s stretch) source(array int) []byte {
	data, size := s.uses[array].data, s.Arrays[array].Size()
	if int64(len(data)) <= size {
		return data
	}
	return data[int64(s.First+s.first)*size:][:int64(s.count)*size]
}

// size finds how a group uses its arrays, and how many of its jobs make a piece.
func (r *run) size(g *group) error {
	alone, err := g.findUses()
	if err != nil {
		return err
	}
	if need := r.footprint(g, 1, false); need > r.limit {
		return tooLarge(need, r.limit)
	}
	g.most = maxPieceJobs
	var perJob, shared int64
	for array, u := range g.uses {
		size := g.Arrays[array].Size()
		if u.stored && r.slabBytes(g, array, 1, false) > r.info.MaxAlloc {
			return &Failure{Code: OutOfMemory, Scope: ScopeDevice, Message: fmt.Sprintf("%s needs %s, and one array on the device can have at most %s, with its guards",
				g.program.plan.Arrays()[array].Name, formatBytes(size), formatBytes(r.info.MaxAlloc))}
		}
		switch {
		case u.shared:
			shared += size
		case u.stored:
			layout := r.layout(g, array, 2, false)
			perJob += layout.Stride
			if u.constant && !r.inHost {
				g.most = min(g.most, int((r.info.ConstantMemory-layout.Lead)/r.layout(g, array, 2, true).Stride))
			}
		}
	}
	target := int64(devicePiece)
	if r.inHost {
		// Jobs that read a large input together gain more from that than they lose.
		target = max(hostPiece, min(shared, devicePiece))
	}
	g.most = max(min(g.most, g.Count, int(target/max(perJob, 1))), 1)
	if alone || r.req.Alone {
		g.most = 1
	}
	for g.most > 1 && r.footprint(g, g.most, true) > r.limit {
		g.most /= 2
	}
	return nil
}

// findUses reports whether each job needs a piece of its own.
func (g *group) findUses() (alone bool, err error) {
	plan := g.program.plan
	g.uses = make([]use, len(g.Arrays))
	for array, place := range g.schedule.Arrays {
		g.uses[array] = use{stored: place.Used && place.Owner == array, written: place.Written}
	}
	for _, in := range plan.Inputs() {
		u, size, given := &g.uses[in.Array], g.Arrays[in.Array].Size(), g.batch.Inputs[in.Name]
		one := int64(len(given.Data)) == size
		if !one && (size == 0 || int64(len(given.Data))%size != 0 || int64(len(given.Data))/size != int64(g.batch.Count)) {
			return false, fmt.Errorf("the input %s has %d bytes, which is neither one array of %d bytes nor one for each of %d jobs",
				in.Name, len(given.Data), size, g.batch.Count)
		}
		u.data, u.shared = given.Data, u.stored && one && !u.written
		if one {
			u.key = given.Key
		}
	}
	visit(g.schedule.Tasks, func(n *graph.Node) {
		switch n.Kind {
		case graph.StepSwap:
			g.uses[n.Dst.Array].swapped, g.uses[n.Src.Array].swapped = true, true
		case graph.StepCopy, graph.StepWrite, graph.StepRead:
			alone = alone || plan.Arrays()[n.Src.Array].Image != 0
		case graph.StepKernel:
			for i := range g.program.calls[n.Index].args {
				a := &g.program.calls[n.Index].args[i]
				if a.role == asPointer && a.param.Space == opencl.SpaceConstant {
					g.uses[g.schedule.Arrays[a.Array].Owner].constant = true
				}
				// Such a struct has to be read back before each launch.
				alone = alone || a.role == asStruct && g.uses[a.Array].written
			}
		default:
		}
	})
	if slices.ContainsFunc(g.uses, func(u use) bool { return u.swapped && u.constant }) {
		for array := range g.uses {
			g.uses[array].constant = g.uses[array].constant || g.uses[array].swapped
		}
	}
	for array, info := range plan.Arrays() {
		// Images cannot be laid side by side.
		alone = alone || info.Image != 0 && g.uses[array].stored && !g.uses[array].shared
	}
	return alone || plan.Sequential(), nil
}

// layout returns an array's slab for count jobs. With separate, each job's part
// can be a buffer of its own.
func (r *run) layout(g *group, array, count int, separate bool) slab.Layout {
	u, size := g.uses[array], g.Arrays[array].Size()
	if u.shared {
		count = 1
	}
	align := int64(1)
	if !r.inHost && (separate || count == 1) {
		align = r.info.Alignment
	}
	return slab.New(count, size, align, u.written)
}

// slackOf returns the slack before and after an array's slab, if that is a buffer
// of its own. Constant memory is too small for any.
func (r *run) slackOf(g *group, array int) (before, after int64) {
	if u := g.uses[array]; r.inHost || !u.written || u.constant {
		return 0, 0
	}
	return slack, min(max(g.Arrays[array].Size()/16, slack), devicePiece)
}

func (r *run) slabBytes(g *group, array, count int, separate bool) int64 {
	before, after := r.slackOf(g, array)
	return before + r.layout(g, array, count, separate).Bytes() + after
}

// footprint is the device memory that a piece needs.
func (r *run) footprint(g *group, count int, separate bool) (total int64) {
	for array, u := range g.uses {
		if !u.stored {
			continue
		}
		total += r.slabBytes(g, array, count, separate)
		if !r.inHost && !u.shared && count > 1 {
			total += int64(count) * g.Arrays[array].Size() // for packing
		}
	}
	return total
}
