package executor

import (
	"encoding/binary"
	"errors"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// launchFused gives some jobs one launch of a wrapper, and reports whether it could.
func (l *launcher) launchFused(q *queues.Queue, c *call, s fusedLaunch) (bool, error) {
	p := l.chunk
	if c.fusionBlocker != "" || len(s.jobs) > 1 && p.programGroup.fusionBlocker(c) != "" {
		return false, nil
	}
	r, mask := l.rangeOf(c, s)
	// A lone job has a wrapper only for the sake of its work-groups, or of pointers into arrays.
	lone := len(p.jobs) == 1 && mask == fuse.Exact && p.workspace.ScratchSlots() == 0
	if (lone || p.programGroup.fusionBlocker(c) != "") && !c.hasTails {
		return false, nil
	}
	order := l.orderOf(c, r, mask)
	if order == fuse.Interleaved && p.device.Type == opencl.TypeCPU && mask == fuse.Exact && s.cover.Local[0] == 0 {
		r.Local = r.Narrow(l.sharedBytes(c) / threshold.InterleavedInputBytes)
	}
	shape, fits := fuse.Fit(order, mask, r, len(s.jobs))
	if !fits {
		return false, nil
	}
	wrapper, err := l.wrapper(c, shape)
	if err != nil || wrapper == nil {
		return false, err
	}
	if err := l.bindWrapper(q, c, s); err != nil {
		return false, err
	}
	// Jobs share work-groups only once there are enough to keep every unit busy.
	jobsAtOnce, perGroup := l.jobsAtOnce(s), min(threshold.PackedGroupJobs, wrapper.Kernel.MaxWorkGroupSize)
	if jobsAtOnce < perGroup*p.device.ComputeUnits {
		perGroup = 1
	}
	err = q.Launch(queues.Command{Node: c.node, Jobs: len(s.jobs)}, wrapper, opencl.Range(shape.Launch(r, jobsAtOnce, perGroup)), l.args)
	if l.refused(err) || errors.Is(err, opencl.ErrOutOfMemory) {
		return false, nil // a wrapper may need more registers or argument space than the kernel
	}
	p.launches++
	p.fused = p.fused || len(s.jobs) > 1
	return true, err
}

// rangeOf returns the range that covers a fused launch's jobs, and how they end that it has room for beyond theirs.
func (l *launcher) rangeOf(c *call, s fusedLaunch) (fuse.Range, fuse.Mask) {
	p := l.chunk
	r := fuse.Range{Dims: s.cover.Dims, Global: s.cover.Global, Local: s.cover.Local, Offset: s.cover.Offset}
	masked := fuse.ByItem
	if p.device.Type == opencl.TypeCPU {
		masked = fuse.ByGroup
	}
	if r.Local[0] == 0 && l.wantsPadding(c, s) {
		r.Local = l.paddedLocalSize(c, r.Global)
		if !c.traits.SeesSize || r.HidesPadding() {
			return r, masked
		}
		r.Local = [3]int{}
	}
	if r.Local[0] == 0 {
		r.Local = l.localSize(c, s.cover)
	}
	if s.uneven {
		return r, masked
	}
	return r, fuse.Exact
}

// wantsPadding reports whether a kernel that ignores its groups should get a
// size of them that need not divide its launch. Jobs that differ do, since a
// driver may compile again for each local size.
func (l *launcher) wantsPadding(c *call, s fusedLaunch) bool {
	p := l.chunk
	differ := s.uneven || p.programGroup.uneven && !p.request.Alone
	if differ {
		return s.uneven || s.cover.Items() > 1
	}
	return s.cover.Items()*len(s.jobs) >= threshold.PaddedLaunchItems && wasteful(s.cover.Global, l.localSize(c, s.cover))
}

func (l *launcher) orderOf(c *call, r fuse.Range, mask fuse.Mask) fuse.Order {
	switch {
	case l.chunk.workspace.ScratchSlots() > 0:
		return fuse.Serial
	case r.Global == [3]int{1, 1, 1} && mask == fuse.Exact && c.takes(fuse.Shape{Order: fuse.Packed, Dims: r.Dims}):
		return fuse.Packed
	case r.Dims < 3 && !hasFarOffset(r.Offset) && l.sharedBytes(c) > threshold.InterleavedInputBytes:
		return fuse.Interleaved
	default:
		return fuse.Stacked
	}
}

// sharedBytes is how much a kernel is given that is the same memory for all jobs.
func (l *launcher) sharedBytes(c *call) (size int64) {
	p := l.chunk
	for i := range c.args {
		a := &c.args[i]
		if a.role == asImage || a.role == asPointer && p.programGroup.arrays[a.given.Array].Kind == memory.Shared {
			size += p.array(0, a.given.Array).Size()
		}
	}
	return size
}

// wrapper returns a call's wrapper, or nil if the driver has refused it.
func (l *launcher) wrapper(c *call, shape fuse.Shape) (*queues.Kernel, error) {
	p := l.chunk
	program, key := p.programGroup.program, wrapperKey{shape, c.unoptimised}
	set, built := program.builtWrappers(key)
	if !built {
		err := p.queues.Compile(func() (err error) {
			set, err = p.compiler.buildWrappers(program, key)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	if set.refusal != "" {
		p.recorder.notef("%s: each job gets a launch of %s to itself: %s", c.node.Pos, c.node.Kernel, set.refusal)
	}
	return set.kernels[c.wrapperName], nil
}

// bindWrapper sends the table of a fused launch's jobs, and sets the arguments of the wrapper that reads it.
func (l *launcher) bindWrapper(q *queues.Queue, c *call, s fusedLaunch) error {
	const leading = 4 // arguments, which are known last
	l.table = l.table[:0]
	l.args = resized(l.args, leading)
	for i := range c.args {
		switch a := &c.args[i]; c.wrapper.Params[i].Passing {
		case fuse.Placed:
			places, err := l.placesOf(q, a, s.jobs)
			if err != nil {
				return err
			}
			if a.isTail() {
				places = l.tailsOf(c, i, s.jobs, places)
			}
			l.args = append(l.args, places[0].Buffer.Arg(), l.addPlaces(places))
		case fuse.Tabled:
			l.args = append(l.args, l.addOperand(&l.operands[i], s.jobs))
		case fuse.Direct:
			l.args = append(l.args, l.direct(c, i, s.jobs))
		}
	}
	if l.chunk.workspace.ScratchSlots() > 0 {
		l.bindScratchSlots(c, s)
	}
	sizes := l.addSizes(s)
	table, err := l.chunk.workspace.Table(q, l.table)
	copy(l.args, []opencl.Arg{opencl.Scalar(uint32(len(s.jobs))), table.Buffer.Arg(), opencl.Scalar(table.At), sizes})
	return err
}

// placesOf returns where an array of each job is, or one place if they share it.
func (l *launcher) placesOf(q *queues.Queue, a *argument, jobs []int) ([]memory.Place, error) {
	p, array := l.chunk, a.given.Array
	if p.programGroup.arrays[array].Kind == memory.Shared {
		jobs = jobs[:1]
	}
	storage := p.storage(jobs[0], array)
	places := p.workspace.Places(storage)[jobs[0]:][:len(jobs)]
	if !p.sideBySide(jobs, array) {
		l.places = resized(l.places, len(jobs))
		for row, job := range jobs {
			l.places[row] = p.place(job, array)
		}
		places = l.places
	}
	if a.param.Space == opencl.SpaceConstant {
		return p.workspace.ConstantPlaces(q, storage, places)
	}
	return places, nil
}

// tailsOf moves the places of an array on to where x[a:] points.
func (l *launcher) tailsOf(c *call, arg int, jobs []int, places []memory.Place) []memory.Place {
	tails := make([]memory.Place, len(jobs))
	for row, job := range jobs {
		tails[row] = places[min(row, len(places)-1)].Plus(l.offsetOf(c, arg, job))
	}
	return tails
}

// addColumn makes room in the table for some values, and returns the argument that finds them.
func (l *launcher) addColumn(size, rows int) (column opencl.Arg, entries []byte) {
	const align = 128 // suits every type
	at := (len(l.table) + align - 1) / align * align
	l.table = append(l.table, make([]byte, at+size*rows-len(l.table))...)
	if rows == 1 {
		size = 0
	}
	return opencl.Scalar(fuse.Column{At: uint32(at), Step: uint32(size)}.Word()), l.table[at:]
}

func (l *launcher) addPlaces(places []memory.Place) opencl.Arg {
	column, entries := l.addColumn(8, len(places))
	for row, place := range places {
		binary.LittleEndian.PutUint64(entries[8*row:], uint64(place.At))
	}
	return column
}

func (l *launcher) addOperand(o *operand, jobs []int) opencl.Arg {
	if !o.varies {
		jobs = jobs[:1]
	}
	column, entries := l.addColumn(o.size, len(jobs))
	if len(entries) == len(o.values) {
		copy(entries, o.values)
		return column
	}
	for row, job := range jobs {
		copy(entries[row*o.size:], o.of(job))
	}
	return column
}

func (l *launcher) addSizes(s fusedLaunch) opencl.Arg {
	jobs, dims := s.jobs, s.cover.Dims
	if !s.uneven {
		jobs = jobs[:1]
	}
	column, entries := l.addColumn(8*dims, len(jobs))
	for row, job := range jobs {
		global := &s.cover.Global
		if s.uneven {
			global = &l.sizes[job].Global
		}
		for dim := range dims {
			binary.LittleEndian.PutUint64(entries[8*(row*dims+dim):], uint64(global[dim]))
		}
	}
	return column
}
