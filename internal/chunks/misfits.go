package chunks

import (
	"slices"
	"sync"
)

// maxMisfits bounds the items whose faults are kept. A Reading fails at one more.
const maxMisfits = 1 << 14

// Misfits collects the items of a Reading that have a value which does not fit, so that the Reading can go on
// with the others. It serves a Reading with one Add, and is safe for concurrent use.
type Misfits struct {
	// Bytes is the size of all that is read, and ItemBytes that of an item.
	Bytes, ItemBytes int64

	mu     sync.Mutex
	byItem map[int64]itemFault
}

type itemFault struct {
	chunk int // its place among those of the Reading
	err   error
}

// Among returns the fault of the first of count items that has one. They are counted from the first that was read.
func (m *Misfits) Among(first, count int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for item := first; item < first+count; item++ {
		if fault, ok := m.byItem[item]; ok {
			return &Error{Err: fault.err}
		}
	}
	return nil
}

// add keeps the fault of an item's first chunk, which a Reading of that item alone would give. It reports whether it had room.
func (m *Misfits) add(item int64, fault itemFault) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byItem == nil {
		m.byItem = map[int64]itemFault{}
	}
	if known, ok := m.byItem[item]; !ok || fault.chunk < known.chunk {
		m.byItem[item] = fault
	}
	return len(m.byItem) <= maxMisfits
}

// itemOf returns the item that a paste writes to, if it is only one. Its elements have a size.
func (m *Misfits) itemOf(p paste, size int64) (item int64, ok bool) {
	first := m.Bytes - int64(len(p.dst))
	last := first
	for _, l := range p.loops {
		last += (l.count - 1) * l.to * size
	}
	return first / m.ItemBytes, first/m.ItemBytes == last/m.ItemBytes
}

// halves cuts a paste of several elements, which have a size, along its outermost axis.
func (p paste) halves(size int64) []paste {
	axis := slices.IndexFunc(p.loops, func(l loop) bool { return l.count > 1 })
	l, half := p.loops[axis], p.loops[axis].count/2
	front := paste{p.dst, p.start, slices.Clone(p.loops)}
	back := paste{p.dst[half*l.to*size:], p.start + half*l.from, slices.Clone(p.loops)}
	front.loops[axis].count, back.loops[axis].count = half, l.count-half
	return []paste{front, back}
}
