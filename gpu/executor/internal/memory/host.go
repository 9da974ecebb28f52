package memory

import (
	"cmp"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/fence"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const (
	// hostPiece is the bytes of a piece that is loaded, computed and read while it is in the cache.
	hostPiece = 2 << 20
	// maxHostSlots keeps a piece's pages within what a processor can translate without a walk.
	maxHostJobs  = 512
	maxHostSlots = 2048
	// slotSpacing lies between the slots of one job. It also bounds the number
	// of mappings, of which Linux allows a process 65,530.
	slotSpacing = 11 << 28
	// stagger keeps slots from competing for the same entries of caches and page tables.
	stagger = 16<<20 + 36<<10
	// patientWaits is how often the host waits for the device, and then moves bytes
	// itself, before that has cost what building the helper kernels would.
	patientWaits = 256
)

// host is the medium of a device whose kernels work in the host's memory. Slots
// are windows in a zone of the fence, and inputs stay where they are.
type host struct {
	store          *Store
	inputsReadOnly bool
	waits          atomic.Int64
}

// Host returns the medium of the host's memory, for a device that can use it. If
// no kernel can change the memory that inputs are in, even small ones stay there.
func (s *Store) Host(inputsReadOnly bool) (Medium, error) {
	return &host{store: s, inputsReadOnly: inputsReadOnly}, fence.Start()
}

func (h *host) Lends(data []byte, size int64) bool {
	align := alignment(size)
	aligned := shm.Address(data)%uintptr(align) == 0 && (int64(len(data)) == size || size%align == 0)
	return aligned && size > 0 && (h.inputsReadOnly || len(data) >= worthKeeping)
}

func (h *host) Share(...[]byte) {}

var pageSize = int64(os.Getpagesize())

// windowSize leaves a large array room to start anywhere in a page, as a small one can.
func windowSize(room int64) int64 { return roundUp(max(room+min(room/2, pageSize/2), 1), pageSize) }

func (h *host) plan(d Demand, limit int64) Layout {
	l := Layout{Arrays: d.Arrays, Streams: h.store.acc.Info().ComputeUnits + 1, reach: int64(min(max(d.Widest, 4), widest)) << 32}
	shared := bytesOf(d.Arrays, Shared, SharedImage)
	slots, perJob := 0, bytesOf(d.Arrays, Lent, Image)
	for _, a := range d.Arrays {
		if a.Kind == Slotted {
			slots++
			perJob += windowSize(a.Room)
		}
	}
	// Jobs that read a large input together gain more from that than they lose.
	target := max(hostPiece, min(shared, 16*hostPiece))
	most := min(target/max(bytesOf(d.Arrays, Slotted, Lent, Image), 1), (limit-shared)/max(perJob, 1), fence.Size()/6/l.stride())
	l.Jobs = max(min(int(most), d.Jobs, maxHostJobs, maxHostSlots/max(slots, 1)), 1)
	l.Footprint = shared + int64(l.Jobs)*perJob
	return l
}

// spacing is the distance from one slot of a job to its next. An index may be
// negative, which reaches half as far as an unsigned one.
func (l *Layout) spacing() int64 {
	if own := l.reach * 3 / 2; l.lone() && own*int64(len(l.Arrays)) < fence.Size()/16 {
		return own
	}
	return slotSpacing
}

// stride is the distance from one job's first slot to the next job's.
func (l *Layout) stride() int64 {
	stride := l.reach + stagger - l.spacing()
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			stride += windowSize(a.Room) + l.spacing()
		}
	}
	return roundUp(max(stride, l.reach), pageSize)
}

// hostArena's places are all in anchor, a buffer of one page at the start of the
// zone. Their offsets lead far outside it, to wherever the bytes are.
type hostArena struct {
	host   *host
	w      *Workspace
	zone   *fence.Zone
	anchor *opencl.Buffer
	opened int // jobs whose slots can be written
	moves  []Move
}

func (h *host) open(w *Workspace) (_ arena, err error) {
	l := &w.layout
	lead, stride, spacing := l.reach/2+pageSize, l.stride(), l.spacing()
	a := &hostArena{host: h, w: w, zone: fence.Reserve(lead+stride, lead+int64(l.Jobs)*stride)}
	if a.zone == nil && lead+stride > fence.Size() {
		return nil, opencl.ErrOutOfMemory
	}
	if a.zone == nil {
		return nil, errNoRoom
	}
	if a.anchor, err = h.store.acc.WrapHost(a.zone.Bytes()[:pageSize], opencl.ReadWrite); err != nil {
		a.zone.Release()
		return nil, err
	}
	a.zone.OnRunaway(a.runaway)
	l.Jobs = min(l.Jobs, int((int64(len(a.zone.Bytes()))-lead)/stride))
	first := lead
	for array, info := range l.Arrays {
		if info.Kind != Slotted {
			continue
		}
		window := windowSize(info.Room)
		w.buffers[array], w.slots[array] = a.anchor, make([]slot, l.Jobs)
		for job := range l.Jobs {
			s := slot{first: first + int64(job)*stride}
			s.at = s.first + scatter(job*len(l.Arrays)+array)%((window-info.Room)/widest+1)*widest%window
			s.end = s.first + window
			w.slots[array][job] = s
		}
		first += window + spacing
	}
	return a, nil
}

func (a *hostArena) free() {
	a.anchor.Release()
	a.zone.Release()
}

func (a *hostArena) placeOf(data []byte) Place {
	return Place{a.anchor, int64(shm.Address(data) - shm.Address(a.zone.Bytes()))}
}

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
			for _, g := range s.gaps(array) {
				guardPattern(array).paint(a.bytes(g.from, g.to-g.from), g.from)
			}
		}
	}
	return nil
}

func (a *hostArena) lend(_ *queues.Queue, _ int, start *Start, places []Place) error {
	for job := range places {
		places[job] = a.placeOf(start.Of(job))
	}
	return nil
}

func (a *hostArena) write(q *queues.Queue, transfers []Transfer) error {
	a.moves = a.moves[:0]
	for _, t := range transfers {
		a.moves = append(a.moves, Move{t.Place, a.placeOf(t.Data), int64(len(t.Data))})
	}
	return a.move(q, queues.Command{Direction: opencl.ToDevice}, a.moves)
}

func (a *hostArena) read(q *queues.Queue, transfers []Transfer) error {
	a.moves = a.moves[:0]
	for _, t := range transfers {
		a.moves = append(a.moves, Move{a.placeOf(t.Data), t.Place, int64(len(t.Data))})
	}
	return a.move(q, queues.Command{Direction: opencl.FromDevice}, a.moves)
}

func (a *hostArena) readsBehind() bool { return false }

// move has the host do moves itself, unless it would have to wait for the queue.
func (a *hostArena) move(q *queues.Queue, what queues.Command, moves []Move) error {
	switch {
	case len(moves) == 0:
		return nil
	case !q.Busy():
	case len(moves) <= fewMoves && !slices.ContainsFunc(moves, func(m Move) bool { return !m.suitsCommand() }):
		return a.moveByCommands(q, what, moves)
	case a.host.waits.Add(1) > patientWaits:
		return a.w.moveByKernel(q, what, moves)
	}
	if err := q.Finish(); err != nil {
		return err
	}
	for i := range moves {
		what.Bytes += moves[i].Size
	}
	q.DoOnHost(what, func() {
		for i := range moves {
			m := &moves[i]
			if m.fills() {
				Pattern(m.From.At).paint(a.bytes(m.To.At, m.Size), m.To.At)
			} else {
				copy(a.bytes(m.To.At, m.Size), a.bytes(m.From.At, m.Size))
			}
		}
	})
	return nil
}

// moveByCommands gives each move buffers of its own, as the driver keeps a command within their bounds.
func (a *hostArena) moveByCommands(q *queues.Queue, what queues.Command, moves []Move) error {
	for _, m := range moves {
		var err error
		m.To, err = a.within(m.To, m.Size)
		if err == nil && !m.fills() {
			m.From, err = a.within(m.From, m.Size)
		}
		if err == nil {
			err = moveByCommand(q, what, m)
		}
		m.To.Buffer.Release()
		if m.From.Buffer != a.anchor {
			m.From.Buffer.Release()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// within gives an offset that keeps a pattern's phase.
func (a *hostArena) within(p Place, size int64) (Place, error) {
	phase := p.At & (widest - 1)
	buffer, err := a.window(nil, p.Plus(-phase), phase+size)
	return Place{buffer, phase}, err
}

func (a *hostArena) window(_ *queues.Queue, p Place, size int64) (*opencl.Buffer, error) {
	return a.mirror(a.bytes(p.At, size))
}

func (a *hostArena) asConstant(_ *queues.Queue, _ int, places []Place) ([]Place, error) {
	return places, nil
}

func (a *hostArena) mirror(block []byte) (*opencl.Buffer, error) {
	return a.host.store.acc.WrapHost(block, opencl.ReadWrite)
}

func (a *hostArena) publish(*queues.Queue, Transfer) error { return nil }
func (a *hostArena) collect(*queues.Queue, Transfer) error { return nil }
func (a *hostArena) inScratch(t Transfer) Place            { return a.placeOf(t.Data) }

func (a *hostArena) inspect(q *queues.Queue, jobs int) (*Stray, error) {
	if err := q.Finish(); err != nil {
		return nil, err
	}
	return a.firstStray(jobs), nil
}

// firstStray looks at the rest of each window, and then at what has faulted.
func (a *hostArena) firstStray(jobs int) *Stray {
	for array, slots := range a.w.slots {
		for job := range min(jobs, len(slots)) {
			for _, g := range slots[job].gaps(array) {
				if stray := g.stray(a.bytes(g.from, g.to-g.from)); stray != nil {
					return stray
				}
			}
		}
	}
	faults := a.zone.Strays()
	if len(faults) == 0 {
		return nil
	}
	return a.nearest(faults[0])
}

// nearest returns an offset in the zone as one from the array that is most likely to have led there.
func (a *hostArena) nearest(at int64) *Stray {
	distance := func(s Stray) int64 { return max(s.Offset, -2*s.Offset-1) }
	var best *Stray
	for array, slots := range a.w.slots {
		for _, s := range slots {
			if stray := (Stray{array, at - s.at}); best == nil || distance(stray) < distance(*best) {
				best = &stray
			}
		}
	}
	return cmp.Or(best, &Stray{})
}

func (a *hostArena) runaway() {
	if report := a.w.runaway.Load(); report != nil {
		(*report)(*a.firstStray(1))
	}
}
