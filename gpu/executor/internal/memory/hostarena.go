package memory

import (
	"cmp"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/guardpages"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// hostArena's places are all in anchor, a buffer of one page at the start of the
// zone. Their offsets lead far outside it, to wherever the bytes are.
type hostArena struct {
	host      *host
	w         *Workspace
	zone      *guardpages.Zone
	anchor    *opencl.Buffer
	opened    int        // jobs whose slots can be written
	transfers []transfer // only saves allocations
}

func (h *host) open(w *Workspace) (arena, error) {
	if w.layout.ScratchSlots > 0 {
		return h.openScratchSlots(w)
	}
	a, jobs, err := h.openSlots(w, w.layout.Jobs)
	w.layout.Jobs = jobs
	return a, err
}

// openSlots gives a workspace the slots of some jobs, or of as many as there is room for.
func (h *host) openSlots(w *Workspace, wanted int) (_ *hostArena, jobs int, err error) {
	l := &w.layout
	lead, stride, spacing := l.reach/2+pageSize, l.stride(), l.spacing()
	a := &hostArena{host: h, w: w, zone: guardpages.Reserve(lead+stride, lead+int64(wanted)*stride)}
	if a.zone == nil && lead+stride > guardpages.Size() {
		return nil, 0, opencl.ErrOutOfMemory
	}
	if a.zone == nil {
		return nil, 0, errNoRoom
	}
	if a.anchor, err = h.store.acc.WrapHost(a.zone.Bytes()[:pageSize], opencl.ReadWrite); err != nil {
		a.zone.Release()
		return nil, 0, err
	}
	a.zone.OnRunaway(a.runaway)
	jobs = min(wanted, int((int64(len(a.zone.Bytes()))-lead)/stride))
	first := lead
	for array, info := range l.Arrays {
		if info.Kind != Slotted {
			continue
		}
		window := windowSize(info.Room)
		w.slots[array], w.places[array] = make([]slot, jobs), make([]Place, jobs)
		for job := range jobs {
			s := slot{first: first + int64(job)*stride}
			s.at = s.first + scatter(job*len(l.Arrays)+array)%((window-info.Room)/widest+1)*widest
			s.end = s.first + window
			w.slots[array][job], w.places[array][job] = s, Place{a.anchor, s.at}
		}
		first += window + spacing
	}
	return a, jobs, nil
}

func (a *hostArena) free() {
	a.anchor.Release()
	a.zone.Release()
}

func (a *hostArena) locate(data []byte) Place {
	return Place{a.anchor, int64(shm.Address(data) - shm.Address(a.zone.Bytes()))}
}

// bytes is the inverse of locate, and so may lead into Go's heap, which a program built with -race would refuse.
//
//go:nocheckptr
func (a *hostArena) bytes(at, size int64) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(a.zone.Bytes())), at)), size)
}

func (a *hostArena) prepare(_ *queues.Queue, jobs int) error {
	for ; a.opened < jobs; a.opened++ {
		for array, slots := range a.w.slots {
			if slots == nil {
				continue
			}
			s := &slots[a.opened]
			if err := a.zone.Open(s.first, s.end-s.first); err != nil {
				return err
			}
			s.used = a.w.layout.Arrays[array].Room // Load paints what the array leaves of that
			for _, g := range s.guards(array) {
				guardPattern(array).paint(a.bytes(g.from, g.to-g.from), g.from)
			}
		}
	}
	return nil
}

func (a *hostArena) placeReadOnly(array int, start *Start) ([]Range, error) {
	places := a.w.places[array][:0]
	for i := range start.Ranges {
		arrayRange := &start.Ranges[i]
		first, step := a.locate(arrayRange.Data), arrayRange.step()
		for job := range int64(arrayRange.Count) {
			places = append(places, first.Plus(job*step))
		}
	}
	a.w.places[array] = places
	return nil, nil
}

func (a *hostArena) keep(start *Start) (Place, error) { return a.locate(start.Ranges[0].Data), nil }

func (a *hostArena) load(q *queues.Queue, transfers []transfer, ranges []Range) error {
	if err := a.w.transfer(q, queues.Command{Direction: opencl.Filling}, transfers); err != nil {
		return err
	}
	return a.w.transfer(q, queues.Command{Direction: opencl.ToDevice}, a.transfersOf(ranges, false))
}

func (a *hostArena) read(q *queues.Queue, ranges []Range) error {
	return a.w.transfer(q, queues.Command{Direction: opencl.FromDevice}, a.transfersOf(ranges, true))
}

func (a *hostArena) transfersOf(ranges []Range, out bool) []transfer {
	a.transfers = a.transfers[:0]
	for _, arrayRange := range ranges {
		f := transfer{arrayRange, a.locate(arrayRange.Data), arrayRange.step(), out}
		f.arrayRange.Data = nil // an idle workspace must not keep it alive
		a.transfers = append(a.transfers, f)
	}
	return a.transfers
}

func (a *hostArena) readsBehind() bool { return false }

func (a *hostArena) movesByKernel(q *queues.Queue) bool {
	return a.host.longLoops && q.Busy() && a.host.waits.Load() >= threshold.HostMoveWaits
}

// move has the host do moves itself, unless it has often had to wait for the queue, and would again.
func (a *hostArena) move(q *queues.Queue, what queues.Command, moves []Move) error {
	if len(moves) == 0 {
		return nil
	}
	if a.movesByKernel(q) {
		return a.w.moveByKernel(q, what, moves)
	}
	for i := range moves {
		what.Bytes += moves[i].Size
	}
	return a.onHost(q, what, func() {
		for i := range moves {
			m := &moves[i]
			if m.fills() {
				Pattern(m.From.At).paint(a.bytes(m.To.At, m.Size), m.To.At)
			} else {
				copy(a.bytes(m.To.At, m.Size), a.bytes(m.From.At, m.Size))
			}
		}
	})
}

// onHost waits for the queue, and does the work of a command.
func (a *hostArena) onHost(q *queues.Queue, what queues.Command, work func()) error {
	if q.Busy() {
		a.host.waits.Add(1)
	}
	if err := q.Finish(); err != nil {
		return err
	}
	q.DoOnHost(what, work)
	return nil
}

// within gives an offset that keeps a pattern's phase.
func (a *hostArena) within(p Place, size int64) (Place, error) {
	phase := p.At & (widest - 1)
	buffer, err := a.window(nil, p.Plus(-phase), phase+size)
	return Place{buffer, phase}, err
}

func (a *hostArena) window(_ *queues.Queue, p Place, size int64) (*opencl.Buffer, error) {
	return a.share(a.bytes(p.At, size))
}

func (a *hostArena) asConstant(_ *queues.Queue, _ int, places []Place) ([]Place, error) {
	return places, nil
}

func (a *hostArena) share(block []byte) (*opencl.Buffer, error) {
	return a.host.store.acc.WrapHost(block, opencl.ReadWrite)
}

func (a *hostArena) publish(*queues.Queue, scratchBytes) error { return nil }
func (a *hostArena) collect(*queues.Queue, scratchBytes) error { return nil }
func (a *hostArena) placeOf(s scratchBytes) Place              { return a.locate(s.data) }

func (a *hostArena) check(q *queues.Queue, jobs int) (*OutOfBounds, error) {
	if err := q.Finish(); err != nil {
		return nil, err
	}
	return a.firstOutOfBounds(jobs), nil
}

// firstOutOfBounds looks at the rest of each window, and then at what has faulted.
func (a *hostArena) firstOutOfBounds(jobs int) *OutOfBounds {
	for array, slots := range a.w.slots {
		for job := range min(jobs, len(slots)) {
			for _, g := range slots[job].guards(array) {
				if write := g.findWrite(a.bytes(g.from, g.to-g.from)); write != nil {
					return write
				}
			}
		}
	}
	faults := a.zone.Faults()
	if len(faults) == 0 {
		return nil
	}
	return a.nearest(faults[0])
}

// nearest returns an offset in the zone as one from the array that is most likely to have led there.
func (a *hostArena) nearest(at int64) *OutOfBounds {
	distance := func(s OutOfBounds) int64 { return max(s.Offset, -2*s.Offset-1) }
	var best *OutOfBounds
	for array, slots := range a.w.slots {
		for _, s := range slots {
			if write := (OutOfBounds{array, at - s.at}); best == nil || distance(write) < distance(*best) {
				best = &write
			}
		}
	}
	return cmp.Or(best, &OutOfBounds{})
}

func (a *hostArena) runaway() {
	if report := a.w.runaway.Load(); report != nil {
		(*report)(*a.firstOutOfBounds(1))
	}
}
