package memory

import (
	"cmp"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
)

// mirrorArena is a deviceArena for one small job, whose time is that of its
// commands. The host lays all of its arrays out, and they cross the bus as one
// block each way. All else is done as on any device.
type mirrorArena struct {
	*deviceArena
	segment *shm.Segment
	// block runs from a little of the first guard to the end of the last array.
	block scratchBytes
	// first is the array whose guard that is. The kernel that checks guards changes it, if any other has changed.
	first   int
	watched bool // that kernel has been enqueued since the block was sent
	fetched bool // and a read of the block behind it
}

func openMirror(a *deviceArena) (_ arena, err error) {
	w := a.w
	m := &mirrorArena{deviceArena: a, first: slices.IndexFunc(w.slots, func(slots []slot) bool { return slots != nil })}
	start := w.places[m.first][0].Plus(-a.align)
	var end int64
	for array, slots := range w.slots {
		if slots != nil {
			end = slots[0].at + w.layout.Arrays[array].Room
		}
	}
	if m.segment, err = w.hostBlock(end - start.At); err != nil {
		a.free()
		return nil, err
	}
	m.block = scratchBytes{start, m.segment.Bytes()[:end-start.At]}
	for array, slots := range w.slots {
		if slots != nil {
			from, to := max(slots[0].first, start.At), min(slots[0].end, end)
			guardPattern(array).paint(m.block.data[from-start.At:to-start.At], from)
		}
	}
	return m, nil
}

func (m *mirrorArena) free() {
	m.segment.Release()
	m.deviceArena.free()
}

// has reports whether a range lies in the block.
func (m *mirrorArena) has(s Range) bool { return m.w.slots[s.Array] != nil }

// bytes returns the block's copy of a range.
func (m *mirrorArena) bytes(s Range) []byte {
	return m.block.data[m.w.slots[s.Array][0].at+s.Offset-m.block.place.At:][:s.Size]
}

func (m *mirrorArena) load(q *queues.Queue, transfers []transfer, ranges []Range) error {
	m.watched, m.fetched = false, false
	transfers = slices.DeleteFunc(transfers, func(f transfer) bool {
		if f.other.Buffer == nil {
			Pattern(f.other.At).paint(m.bytes(f.arrayRange), f.arrayRange.Offset)
		}
		return f.other.Buffer == nil
	})
	ranges = slices.DeleteFunc(ranges, func(s Range) bool {
		if m.has(s) {
			copy(m.bytes(s), s.Data)
		}
		return m.has(s)
	})
	if err := m.publish(q, m.block); err != nil {
		return err
	}
	return m.deviceArena.load(q, transfers, ranges)
}

func (m *mirrorArena) watch(q *queues.Queue, jobs int) error {
	m.watched = true
	return m.launchChecks(q, jobs, m.block.place)
}

func (m *mirrorArena) read(q *queues.Queue, ranges []Range) error {
	if !m.watched {
		return m.deviceArena.read(q, ranges)
	}
	m.fetched = true
	ranges = slices.Clone(ranges)
	q.Then(func() {
		for _, s := range ranges {
			copy(s.Data, m.bytes(s))
		}
	})
	return m.collect(q, m.block)
}

// checkResult only tells that there is an out-of-bounds write. An exact layout can say where.
func (m *mirrorArena) checkResult(q *queues.Queue, _ int) (*OutOfBounds, error) {
	var err error
	if !m.fetched {
		err = m.collect(q, m.block)
	}
	if err := cmp.Or(err, q.Finish()); err != nil {
		return nil, err
	}
	origin := m.w.slots[m.first][0].at
	return guard{m.first, m.block.place.At, origin, origin}.findWrite(m.block.data[:m.align]), nil
}
