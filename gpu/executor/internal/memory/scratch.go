package memory

import (
	"bytes"
	"hash/maphash"

	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A page grows to hold several of its largest loads, within these bounds, and is then used again.
const leastFullPage, mostFullPage = 1 << 20, 32 << 20

// scratch is memory that both the host and kernels reach, for what is made while
// the device runs: tables, the values of fills, and small arrays on their way. A
// loop of any length takes turns with the device over the same two pages.
type scratch struct {
	current, previous page
	used              int64
	tables            map[tableKey]scratchBytes // those in the current page
}

// scratchBytes is bytes of the host's memory, and where kernels see them.
type scratchBytes struct {
	place Place
	data  []byte
}

// part returns some of the bytes.
func (s scratchBytes) part(at, size int64) scratchBytes {
	return scratchBytes{s.place.Plus(at), s.data[at:][:size]}
}

type page struct {
	block  *shm.Segment
	buffer *opencl.Buffer
}

// A tableKey has the queue, as another would not have waited for the table to arrive.
type tableKey struct {
	hash  uint64
	queue int
}

func (p *page) size() int64 {
	if p.block == nil {
		return 0
	}
	return int64(len(p.block.Bytes()))
}

func (p *page) free() {
	p.buffer.Release()
	if p.block != nil {
		p.block.Release()
	}
	*p = page{}
}

func (s *scratch) free() {
	s.current.free()
	s.previous.free()
}

// allocScratch returns size bytes of scratch memory. Commands may use them that are
// enqueued before the second call from now.
func (w *Workspace) allocScratch(size int64) (scratchBytes, error) {
	s := &w.scratch
	if s.current.block == nil || s.used+size > s.current.size() {
		if err := w.turnPage(size); err != nil {
			return scratchBytes{}, err
		}
	}
	room := scratchBytes{Place{s.current.buffer, s.used}, s.current.block.Bytes()[s.used:][:size]}
	s.used += roundUp(size, max(w.store.acc.Info().Alignment, widest))
	return room, nil
}

// turnPage goes on to the other page, which it makes large enough for size bytes.
func (w *Workspace) turnPage(size int64) (err error) {
	s := &w.scratch
	if s.previous.block != nil {
		if err := w.queues.Finish(); err != nil {
			return err
		}
	}
	full := min(max(8*size, leastFullPage), mostFullPage, w.store.limit/64)
	size = max(size, min(4*max(s.current.size(), size), full))
	s.current, s.previous = s.previous, s.current
	s.used = 0
	s.tables = nil
	if s.current.block != nil && s.current.size() >= size {
		return nil
	}
	s.current.free()
	if s.current.block, err = w.hostBlock(size); err != nil {
		return err
	}
	if s.current.buffer, err = w.arena.share(s.current.block.Bytes()); err != nil {
		s.current.free()
	}
	return err
}

// hostBlock returns memory that the device can reach quickly.
func (w *Workspace) hostBlock(size int64) (*shm.Segment, error) {
	block, err := w.store.blocks.Get(size)
	if err != nil {
		return nil, err
	}
	w.store.Watch(block)
	w.backend.Share(block.Bytes())
	return block, nil
}

var tableSeed = maphash.MakeSeed()

// Table puts data where the next commands of q can read it, unless it is there
// already, as it is for most passes of a loop.
func (w *Workspace) Table(q *queues.Queue, data []byte) (Place, error) {
	s := &w.scratch
	key := tableKey{maphash.Bytes(tableSeed, data), q.Number()}
	if known, ok := s.tables[key]; ok && bytes.Equal(known.data, data) {
		return known.place, nil
	}
	table, err := w.allocScratch(int64(len(data)))
	if err != nil {
		return Place{}, err
	}
	copy(table.data, data)
	if err := w.arena.publish(q, table); err != nil {
		return Place{}, err
	}
	if s.tables == nil {
		s.tables = map[tableKey]scratchBytes{}
	}
	s.tables[key] = table
	return table.place, nil
}
