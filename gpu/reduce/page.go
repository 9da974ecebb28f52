package reduce

import (
	"cmp"
	"io"
	"iter"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	blockElements = threshold.ReduceBlockElements
	pageElements  = threshold.ReducePageElements
	// mostCores bounds the memory of the pages that are open at once.
	mostCores = 16
)

// A page is the blocks of one kind that one core works on. It is open while it is in that form.
// At rest it is packed into a piece, which takes less than half as much.
type page [pageElements / blockElements]block

type pageKey struct {
	kind  Kind
	index int64
}

// A piece is what some jobs have added to a page, packed. It is in memory or else stored.
type piece struct {
	data   []byte
	stored *io.SectionReader
}

// sparePages keep their blocks' memory, and spareBytes are for packing and reading.
var (
	sparePages = sync.Pool{New: func() any { return new(page) }}
	spareBytes = sync.Pool{New: func() any { return new([]byte) }}
)

func (p *page) release()                     { sparePages.Put(p) }
func (p *page) blockOf(element int64) *block { return &p[element%pageElements/blockElements] }

// bytes returns the piece's data, which may be in the buffer.
func (p piece) bytes(buffer *[]byte) ([]byte, error) {
	if p.stored == nil {
		return p.data, nil
	}
	*buffer = slices.Grow((*buffer)[:0], int(p.stored.Size()))[:p.stored.Size()]
	_, err := p.stored.ReadAt(*buffer, 0)
	return *buffer, err
}

// read returns a page with the value of its pieces.
func (t *total) read(key pageKey) (*page, error) { return t.unpack(key, t.pieces[key]) }

func (t *total) unpack(key pageKey, pieces []piece) (*page, error) {
	p, left := sparePages.Get().(*page), t.elements(key.kind)-key.index*pageElements
	for i := range p {
		p[i] = block{elements: int(max(min(left, blockElements), 0)), values: p[i].values[:0]}
		left -= blockElements
	}
	buffer := spareBytes.Get().(*[]byte)
	defer spareBytes.Put(buffer)
	for i, piece := range pieces {
		data, err := piece.bytes(buffer)
		if err != nil {
			return nil, err
		}
		if err := p.addPacked(key.kind, data); err != nil {
			return nil, err
		}
		if (i+1)%uncarriedPieces == 0 && !key.kind.IsExtreme() {
			for b := range p {
				p[b].carry()
			}
		}
	}
	return p, nil
}

// pack releases a page, and makes it a piece. That may take the place of earlier data.
func (t *total) pack(key pageKey, p *page, earlier []byte) {
	buffer := spareBytes.Get().(*[]byte)
	defer spareBytes.Put(buffer)
	*buffer = p.appendPacked((*buffer)[:0], key.kind)
	p.release()
	packed := piece{data: append(earlier[:0], *buffer...)}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pieces[key] = append(t.pieces[key], packed)
}

func (t *total) packOpen() {
	keys := slices.Collect(maps.Keys(t.open))
	if err := panics.Each(len(keys), cores(), func(i int) error {
		t.pack(keys[i], t.open[keys[i]], nil)
		return nil
	}); err != nil {
		panic(err) // it was one
	}
	clear(t.open)
	t.uncarried = 0
}

// keys lists the pages that have pieces, in order.
func (t *total) keys() []pageKey {
	return slices.SortedFunc(maps.Keys(t.pieces), func(a, b pageKey) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.index, b.index))
	})
}

// An editor has one page of each kind in hand, to add to. Editors of different pages may work at once.
type editor struct {
	total *total
	held  [kinds]heldPage
	err   error

	portion portion // only saves allocations
}

type heldPage struct {
	page  *page
	index int64
	spare []byte // what it was unpacked from
}

// block returns the one that has an element.
func (e *editor) block(kind Kind, element int64) *block {
	if held := &e.held[kind]; held.page == nil || held.index != element/pageElements {
		e.leave(kind)
		*held = e.take(pageKey{kind, element / pageElements})
	}
	return e.held[kind].page.blockOf(element)
}

func (e *editor) take(key pageKey) heldPage {
	t := e.total
	t.mu.Lock()
	held, pieces := heldPage{page: t.open[key], index: key.index}, t.pieces[key]
	if held.page == nil {
		delete(t.pieces, key)
	}
	t.mu.Unlock()
	if held.page != nil {
		return held
	}
	var err error
	if held.page, err = t.unpack(key, pieces); err != nil {
		e.err = err
		held.page, _ = t.unpack(key, nil)
	}
	if len(pieces) > 0 {
		held.spare = pieces[0].data
	}
	return held
}

// leave packs a page of long rows, whose turn does not come again soon.
func (e *editor) leave(kind Kind) {
	t, held := e.total, e.held[kind]
	switch key := (pageKey{kind, held.index}); {
	case held.page == nil:
	case t.rowLength > pageElements && kind != counts:
		t.pack(key, held.page, held.spare)
	default:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.open[key] = held.page
	}
}

func (e *editor) close() error {
	for kind := range kinds {
		e.leave(kind)
	}
	return e.err
}

// editPages calls edit for each page's part of some elements, on all cores.
func (t *total) editPages(first, count int64, edit func(e *editor, first, count int64)) error {
	var parts [][2]int64
	for at, n := range cutAt(pageElements, first, count) {
		parts = append(parts, [2]int64{at, n})
	}
	return panics.Each(len(parts), cores(), func(i int) error {
		e := &editor{total: t}
		edit(e, parts[i][0], parts[i][1])
		return e.close()
	})
}

// addDigits adds count of their elements, from one on, to those from another on.
func (e *editor) addDigits(to int64, d Digits, from, count int64) {
	for at, n := range cutAt(blockElements, to, count) {
		e.block(d.Kind, at).addDigits(int(at%blockElements), d, int(from+at-to), int(n))
	}
}

// cutAt yields the first and the count of each part of a range that lies between two multiples of a unit.
func cutAt(unit, first, count int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for end := first + count; first < end; {
			n := min(end-first, unit-first%unit)
			if !yield(first, n) {
				return
			}
			first += n
		}
	}
}

func cores() int { return min(runtime.GOMAXPROCS(0), mostCores) }
