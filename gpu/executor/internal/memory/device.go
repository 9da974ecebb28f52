package memory

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	// devicePiece is the bytes of a piece that is large enough to hide the cost of a
	// command, and small enough that its copies overlap another's kernels.
	devicePiece = 8 << 20
	// maxDeviceJobs keeps launches below the size at which PoCL compiles a kernel
	// once more, and which NVIDIA's hardware takes in one grid.
	maxDeviceJobs = 65536 - 128
	// An arena is read whole at each inspection, so it is small unless the device
	// needs more jobs at once to be busy.
	usualArena   = 256 << 20
	largestArena = 4 << 30
	// itemsPerUnit is about how many work-items a compute unit can have under way.
	itemsPerUnit = 2048

	// Jobs lie apart times an array's size apart, within these bounds.
	apart             = 256
	leastGap, mostGap = 8 << 10, 64 << 20
	// The arrays of one job are this much closer, unless it is alone.
	closer = 16
	// margin is the least gap at both ends of a buffer, where memory allows. An
	// overrun of a small array ends there, and not in another request's memory.
	margin = 256 << 10
)

// device is the medium of a device with memory of its own. Slots are spread over
// a large buffer, and the gaps between them are checked by a kernel.
type device struct{ store *Store }

// Device returns the medium of the device's own memory, which any device can use.
func (s *Store) Device() Medium { return &device{s} }

func (d *device) Lends(_ []byte, size int64) bool { return size > 0 }

func (d *device) Share(blocks ...[]byte) { d.store.pins.add(blocks...) }

func (d *device) plan(demand Demand, limit int64) Layout {
	info := d.store.acc.Info()
	l := Layout{Arrays: demand.Arrays, Jobs: 2, reach: mostGap}
	shared := bytesOf(l.Arrays, Shared, SharedImage)
	own := max(bytesOf(l.Arrays, Slotted, Lent, Image), 1)
	filling := int64(info.ComputeUnits*itemsPerUnit/max(demand.Items, 1) + 1) // jobs

	stride := l.jobBytes(info.Alignment)
	arena := min(max(usualArena, filling*stride), largestArena, limit/4, info.MaxAlloc/2)
	most := min(devicePiece/own, arena/stride, (limit/2-shared)/(stride+2*own))
	for _, a := range l.Arrays {
		if a.Constant && a.Kind != Shared {
			most = min(most, info.ConstantMemory/roundUp(max(a.Room, 1), alignment(a.Room)))
		}
	}
	l.Jobs = max(min(int(most), demand.Jobs, maxDeviceJobs), 1)
	l.Streams = int(filling/int64(l.Jobs)) + 2
	if !l.lone() {
		l.Footprint = shared + int64(l.Jobs)*(stride+2*own) + 2*l.edge()
		return l
	}
	l.Streams++ // one for each way across the bus
	for {
		l.Footprint = shared + bytesOf(l.Arrays, Lent, Image) + l.jobBytes(info.Alignment)
		if gaps := l.Footprint - shared - own; l.reach <= leastGap/2 || !demand.Tight && gaps <= limit/4 && l.Footprint <= limit {
			return l
		}
		l.reach /= 2
	}
}

// gapOf is the distance that the slots of an array keep from other jobs'.
func (l *Layout) gapOf(a Array) int64 {
	if l.lone() {
		return min(max(apart*a.Room, margin), l.reach)
	}
	return min(max(apart*a.Room, leastGap), l.reach)
}

// jobGap is the distance between jobs.
func (l *Layout) jobGap() (gap int64) {
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			gap = max(gap, l.gapOf(a))
		}
	}
	return gap
}

// edge is the distance from the ends of a buffer to the jobs in it.
func (l *Layout) edge() int64 { return max(l.jobGap(), margin) }

// sideOf is what a slot has on each side, within its job's part of a buffer.
func (l *Layout) sideOf(a Array, align int64) int64 {
	if l.lone() {
		return roundUp(l.gapOf(a), align)
	}
	return roundUp(max(l.gapOf(a)/closer, leastGap)/2, align)
}

// jobBytes is at least what one job takes of a buffer, with its gaps.
func (l *Layout) jobBytes(align int64) (total int64) {
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			total += roundUp(a.Room, align) + 2*l.sideOf(a, align)
		}
	}
	if l.lone() {
		return total
	}
	return max(total+l.jobGap()+l.jobGap()/closer, 1)
}

// deviceArena has the slots in one buffer or, for a lone job that needs it, in several.
type deviceArena struct {
	w       *Workspace
	buffers []*opencl.Buffer
	painted bool
	inputs  []*opencl.Buffer // by array, for those that are lent or copied to be constant
	watch   watch

	// These only save allocations.
	moves []Move
	runs  []Transfer
}

func (d *device) open(w *Workspace) (arena, error) {
	a := &deviceArena{w: w, inputs: make([]*opencl.Buffer, len(w.layout.Arrays))}
	var slotted []int
	for array, info := range w.layout.Arrays {
		if info.Kind == Slotted {
			slotted = append(slotted, array)
		}
	}
	perBuffer := max(len(slotted), 1)
	if info := d.store.acc.Info(); w.layout.lone() && w.layout.jobBytes(info.Alignment) > info.MaxAlloc {
		perBuffer = 1
	}
	for arrays := range slices.Chunk(slotted, perBuffer) {
		buffer, err := d.store.acc.NewBuffer(a.spread(arrays), opencl.MemOptions{})
		if err != nil {
			a.free()
			return nil, err
		}
		a.buffers = append(a.buffers, buffer)
		for _, array := range arrays {
			w.buffers[array] = buffer
		}
	}
	return a, nil
}

// spread gives arrays their slots in one buffer, and returns its size. Every byte
// of it is in a slot or in the gaps of one.
func (a *deviceArena) spread(arrays []int) (size int64) {
	l, info := &a.w.layout, a.w.store.acc.Info()
	align := max(info.Alignment, widest)
	for _, array := range arrays {
		a.w.slots[array] = make([]slot, l.Jobs)
	}
	for job := range l.Jobs {
		for i, array := range arrays {
			room := roundUp(l.Arrays[array].Room, align)
			// An array that fills a buffer has what is left over for its gaps.
			side := max(min(l.sideOf(l.Arrays[array], align), (info.MaxAlloc-room)/2/align*align), 0)
			before, after := side, side
			if !l.lone() && i == 0 {
				before = a.distance(job, align)
			}
			if !l.lone() && i == len(arrays)-1 {
				after = a.distance(job+1, align)
			}
			s := slot{first: size, at: size + before, end: size + before + room + after}
			a.w.slots[array][job] = s
			size = s.end
		}
	}
	return size
}

// distance is half the gap before a job, or the whole at an end of the buffer.
// The gaps are uneven, so that an index that would reach one job misses the next.
func (a *deviceArena) distance(job int, align int64) int64 {
	l := &a.w.layout
	if job == 0 || job == l.Jobs {
		return roundUp(l.edge(), align)
	}
	return roundUp((l.jobGap()+scatter(job)%(l.jobGap()/closer))/2, align)
}

func (a *deviceArena) free() {
	release(a.buffers)
	release(a.inputs)
	a.watch.free()
}

// prepare paints all of the buffers with their patterns, once.
func (a *deviceArena) prepare(q *queues.Queue, _ int) error {
	if a.painted {
		return nil
	}
	var moves []Move
	for array, slots := range a.w.slots {
		for _, s := range slots {
			moves = append(moves, Fill(Place{a.w.buffers[array], s.first}, s.end-s.first, guardPattern(array)))
		}
	}
	if err := a.w.moveByKernel(q, queues.Command{}, moves); err != nil {
		return err
	}
	a.painted = true
	return nil
}

// input returns the buffer in which all jobs' parts of an array lie close together.
func (a *deviceArena) input(array int) (_ *opencl.Buffer, err error) {
	if a.inputs[array] == nil {
		info := a.w.layout.Arrays[array]
		size := roundUp(max(info.Room, 1), alignment(info.Room))
		if info.Kind != Shared {
			size *= int64(a.w.layout.Jobs)
		}
		a.inputs[array], err = a.w.store.acc.AllocDirty(size, opencl.MemOptions{})
	}
	return a.inputs[array], err
}

func (a *deviceArena) lend(q *queues.Queue, array int, start *Start, places []Place) error {
	if start.Name != (Name{}) && start.Sizes[0] >= worthKeeping {
		r, err := a.w.resident(start, opencl.ImageDesc{})
		for job := range places {
			places[job] = Place{Buffer: r.buffer}
		}
		return err
	}
	buffer, err := a.input(array)
	if err != nil {
		return err
	}
	transfers := make([]Transfer, len(start.Data))
	var at int64
	for job, data := range start.Data {
		at = roundUp(at, alignment(int64(len(data))))
		transfers[job] = Transfer{Place{buffer, at}, data}
		at += int64(len(data))
	}
	for job := range places {
		places[job] = transfers[min(job, len(transfers)-1)].Place
	}
	return a.write(q, transfers)
}

// asConstant copies slots close together, as constant memory is small.
func (a *deviceArena) asConstant(q *queues.Queue, array int, places []Place) ([]Place, error) {
	buffer, err := a.input(array)
	if err != nil {
		return nil, err
	}
	room := a.w.layout.Arrays[array].Room
	copies, moves := make([]Place, len(places)), make([]Move, len(places))
	for i, place := range places {
		copies[i] = Place{buffer, int64(i) * roundUp(room, alignment(room))}
		moves[i] = Move{copies[i], place, room}
	}
	// Kernels on other queues may be reading the last copies.
	if a.w.queues.Len() > 1 {
		if err := a.w.queues.Finish(); err != nil {
			return nil, err
		}
	}
	return copies, a.move(q, queues.Command{Direction: opencl.OnDevice}, moves)
}

func (a *deviceArena) move(q *queues.Queue, what queues.Command, moves []Move) error {
	if len(moves) > fewMoves || slices.ContainsFunc(moves, func(m Move) bool { return !m.suitsCommand() }) {
		return a.w.moveByKernel(q, what, moves)
	}
	for _, m := range moves {
		if err := moveByCommand(q, what, m); err != nil {
			return err
		}
	}
	return nil
}

func (a *deviceArena) window(q *queues.Queue, p Place, size int64) (*opencl.Buffer, error) {
	if p.At%a.w.store.acc.Info().Alignment == 0 {
		return p.Buffer.Sub(p.At, size)
	}
	// Only an input that is lent can lie where no buffer can start, and a copy of it will do.
	buffer, err := a.w.store.acc.AllocDirty(size, opencl.MemOptions{})
	if err != nil {
		return nil, err
	}
	q.Unordered = false
	return buffer, moveByCommand(q, queues.Command{Direction: opencl.OnDevice}, Move{Place{Buffer: buffer}, p, size})
}

func (a *deviceArena) within(p Place, _ int64) (Place, error) { return p, nil }

func (a *deviceArena) mirror(block []byte) (*opencl.Buffer, error) {
	return a.w.store.acc.AllocDirty(int64(len(block)), opencl.MemOptions{})
}

func (a *deviceArena) inScratch(t Transfer) Place { return t.Place }
