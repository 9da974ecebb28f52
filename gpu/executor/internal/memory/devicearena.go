package memory

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// deviceArena has the slots in one buffer or, for a lone job that needs it, in several.
type deviceArena struct {
	w       *Workspace
	align   int64
	buffers []*opencl.Buffer
	painted bool
	dense   []*opencl.Buffer // by array: for a ReadOnly input, or a copy that is constant
	checks  checks
}

func (*device) open(w *Workspace) (arena, error) {
	info := w.store.acc.Info()
	a := &deviceArena{w: w, align: max(info.Alignment, widest), dense: make([]*opencl.Buffer, len(w.layout.Arrays))}
	var slotted []int
	for array, a := range w.layout.Arrays {
		if a.Kind == Slotted {
			slotted = append(slotted, array)
		}
	}
	perBuffer := max(len(slotted), 1)
	if w.layout.exact() && w.layout.jobBytes(a.align) > info.MaxAlloc {
		perBuffer = 1
	}
	for arrays := range slices.Chunk(slotted, perBuffer) {
		buffer, err := w.store.acc.NewBuffer(a.spread(arrays, info.MaxAlloc), opencl.MemOptions{})
		if err != nil {
			a.free()
			return nil, err
		}
		a.buffers = append(a.buffers, buffer)
		for _, array := range arrays {
			for _, s := range w.slots[array] {
				w.places[array] = append(w.places[array], Place{buffer, s.at})
			}
		}
	}
	return a, nil
}

// spread gives arrays their slots in one buffer, and returns its size. Every byte
// of it is in a slot or in the guards of one.
func (a *deviceArena) spread(arrays []int, maxAlloc int64) (size int64) {
	l := &a.w.layout
	for job := range l.Jobs {
		for i, array := range arrays {
			room := roundUp(l.Arrays[array].Room, a.align)
			// An array that nearly fills a buffer has what is left over for its guards.
			side := max(min(l.sideOf(l.Arrays[array], a.align), (maxAlloc-room)/2/a.align*a.align), 0)
			before, after := side, side
			if !l.exact() && i == 0 {
				before = a.distance(job)
			}
			if !l.exact() && i == len(arrays)-1 {
				after = a.distance(job + 1)
			}
			s := slot{first: size, at: size + before, end: size + before + room + after}
			a.w.slots[array] = append(a.w.slots[array], s)
			size = s.end
		}
	}
	return size
}

// distance is half the guard before a job, or the whole at an end of the buffer.
// The guards are uneven, so that an index that would reach one job misses the next.
func (a *deviceArena) distance(job int) int64 {
	l := &a.w.layout
	if job == 0 || job == l.Jobs {
		return roundUp(l.edge(), a.align)
	}
	guard := l.jobGuard()
	return roundUp((guard+scatter(job)%(guard/closer))/2, a.align)
}

func (a *deviceArena) free() {
	release(a.buffers)
	release(a.dense)
	a.checks.free()
}

// prepare paints all of the buffers with their patterns, once.
func (a *deviceArena) prepare(q *queues.Queue, _ int) error {
	if a.painted {
		return nil
	}
	var moves []Move
	for array, slots := range a.w.slots {
		for job, s := range slots {
			moves = append(moves, Fill(Place{a.w.places[array][job].Buffer, s.first}, s.end-s.first, guardPattern(array)))
		}
	}
	if err := a.w.moveByKernel(q, queues.Command{}, moves); err != nil {
		return err
	}
	a.painted = true
	return nil
}

// densePlaces returns places for an array of all jobs, close together in a buffer of their own.
func (a *deviceArena) densePlaces(array int) (places []Place, err error) {
	l := &a.w.layout
	step := denseStride(l.Arrays[array].Room)
	size := step * int64(l.Jobs)
	if l.Arrays[array].Kind == Shared {
		size, step = step, 0
	}
	if a.dense[array] == nil {
		a.dense[array], err = a.w.store.acc.AllocDirty(size, opencl.MemOptions{})
	}
	for job := range int64(l.Jobs) {
		places = append(places, Place{a.dense[array], job * step})
	}
	return places, err
}

func (a *deviceArena) keep(start *Start) (Place, error) {
	r, err := a.w.cachedInput(start, opencl.ImageDesc{})
	return Place{Buffer: r.buffer}, err
}

func (a *deviceArena) placeReadOnly(array int, start *Start) (_ []Range, err error) {
	places := &a.w.places[array]
	if start.stays() {
		place, err := a.keep(start)
		*places = slices.Repeat([]Place{place}, a.w.layout.Jobs)
		return nil, err
	}
	if a.dense[array] == nil || (*places)[0].Buffer != a.dense[array] {
		*places, err = a.densePlaces(array)
	}
	if a.w.layout.Arrays[array].Kind == Shared {
		one := start.Ranges[0]
		one.Count = 1
		return []Range{one}, err
	}
	return start.Ranges, err
}

// asConstant copies slots close together, as constant memory is small.
func (a *deviceArena) asConstant(q *queues.Queue, array int, places []Place) ([]Place, error) {
	copies, err := a.densePlaces(array)
	if err != nil {
		return nil, err
	}
	moves := make([]Move, len(places))
	for i, place := range places {
		moves[i] = Move{copies[i], place, a.w.layout.Arrays[array].Room}
	}
	// Kernels on other queues may be reading the last copies.
	if a.w.queues.Len() > 1 {
		if err := a.w.queues.Finish(); err != nil {
			return nil, err
		}
	}
	return copies[:len(places)], a.move(q, queues.Command{Direction: opencl.OnDevice}, moves)
}

func (a *deviceArena) movesByKernel(*queues.Queue) bool { return true }

func (a *deviceArena) move(q *queues.Queue, what queues.Command, moves []Move) error {
	return a.w.moveByKernel(q, what, moves)
}

func (a *deviceArena) window(q *queues.Queue, p Place, size int64) (*opencl.Buffer, error) {
	// An input that stays is at 0. NVIDIA's driver crashes if threads make sub-buffers of one at once.
	if p.At == 0 {
		return p.Buffer, nil
	}
	if p.At%a.align == 0 {
		return p.Buffer.Sub(p.At, size)
	}
	// Only a ReadOnly input can lie where no buffer can start, and a copy of it will do.
	buffer, err := a.w.store.acc.AllocDirty(size, opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	q.Unordered = false
	return buffer, copyByCommand(q, queues.Command{Direction: opencl.OnDevice}, Move{Place{Buffer: buffer}, p, size})
}

func (a *deviceArena) within(p Place, _ int64) (Place, error) { return p, nil }

func (a *deviceArena) share(block []byte) (*opencl.Buffer, error) {
	return a.w.store.acc.AllocDirty(int64(len(block)), opencl.MemOptions{})
}

func (a *deviceArena) placeOf(s scratchBytes) Place { return s.place }
