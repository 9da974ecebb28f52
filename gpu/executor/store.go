package executor

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A store is one array's storage for all jobs of a piece.
type store struct {
	slab.Layout // with Stride 0 if they share one copy
	buffer      *opencl.Buffer
	image       *opencl.Image
	views       []*opencl.Buffer // each job's part, as it is needed
	host        []byte           // the slab, if the host lays it out
	base        int64            // where that is in the mirror
	resident    *resident        // which then owns buffer or image
	inResult    *output          // the output that host is part of
}

// at is where a job's array starts in the buffer that whole returns.
func (s *store) at(job int) int64 { return s.base + s.Offset(job) }

// guarded reports whether the store is a slab with guards. Images have none.
func (s *store) guarded() bool { return s.Guarded() && s.image == nil }

// upload gives every array its storage and its first contents.
func (p *piece) upload() error {
	p.stores = append(p.stores[:0], make([]store, len(p.uses))...)
	var slabs []int
	var size int64
	for array, u := range p.uses {
		if !u.stored {
			continue
		}
		s := &p.stores[array]
		s.Layout = p.layout(p.group, array, p.count, p.separate())
		var err error
		switch source := p.source(array); {
		case p.program.plan.Arrays()[array].Image != 0:
			err = p.placeImage(array)
		case p.inHost && !u.written && usableInPlace(source, s.Layout):
			s.host = source
		case u.shared && p.worthKeeping(array):
			if s.resident, err = p.resident(array, opencl.ImageDesc{}); err == nil {
				s.buffer = s.resident.buffer
			}
		case p.inHost && p.placeInResult(array):
			p.lay(array)
		default:
			slabs, size = append(slabs, array), size+p.room(s)
		}
		if err != nil {
			return err
		}
	}
	var err error
	// A buffer that a kernel takes as constant memory has to be small.
	if p.inHost || size <= p.mirrored && !slices.ContainsFunc(slabs, func(array int) bool { return p.uses[array].constant }) {
		err = p.placeInHost(slabs, size)
	} else {
		for i := 0; i < len(slabs) && err == nil; i++ {
			err = p.placeOnDevice(slabs[i])
		}
	}
	for array, u := range p.uses {
		if u.shared {
			p.stores[array].Stride = 0
		}
	}
	return err
}

// small is the size below which copying an array is cheaper than avoiding the copy.
const small = 16 << 10

func usableInPlace(source []byte, l slab.Layout) bool {
	return len(source) >= small && l.Dense() && shm.Address(source)%uintptr(slab.Alignment(l.Size)) == 0
}

// worthKeeping reports whether an input that is one array should outlive the piece.
func (p *piece) worthKeeping(array int) bool {
	u, size := p.uses[array], p.Arrays[array].Size()
	return int64(len(u.data)) == size && size >= small && (u.key != "" || p.batch.Count > 1)
}

// room is what a slab takes of a block that holds several. The gap after it lets
// a long overrun be told from the next array's, and keeps arrays of equal size
// from competing for the same cache sets.
func (p *piece) room(s *store) int64 {
	return slab.RoundUp(s.Bytes()+slab.MaxGuard+1, max(p.info.Alignment, 128))
}

// placeInHost lays slabs out in one block of the host's memory, which the device
// works in directly or gets a copy of.
func (p *piece) placeInHost(arrays []int, size int64) (err error) {
	if p.block, err = p.hostBlock(size); err != nil {
		return err
	}
	if !p.inHost {
		if p.mirror, err = p.alloc(size + 2*slack); err != nil {
			return err
		}
	}
	p.laid = p.block.Bytes()[:size]
	var at int64
	for _, array := range arrays {
		s := &p.stores[array]
		if s.host = p.laid[at:][:s.Bytes()]; !p.inHost {
			s.base, s.buffer = slack+at, p.mirror
		}
		at += p.room(s)
		p.lay(array)
	}
	if p.inHost {
		return nil
	}
	return p.main().write(nil, p.mirror, slack, p.laid)
}

// hostBlock returns memory that the device can reach quickly.
func (p *piece) hostBlock(size int64) (*shm.Segment, error) {
	block, err := p.blocks.Get(size)
	if err != nil {
		return nil, environmental(err)
	}
	if !p.inHost {
		block.Watch(&p.pins)
		p.pins.add(block.Bytes())
	}
	return block, nil
}

func (p *piece) lay(array int) {
	s, source, start := &p.stores[array], p.source(array), p.now()
	s.Lay(s.host, slab.PatternFor(array), source)
	direction := opencl.ToDevice
	if source == nil {
		direction = opencl.Filling
	}
	p.copied(direction, s.Size*int64(s.Count), start)
}

// placeInResult lets a lone job compute a large output where it is to end up.
func (p *piece) placeInResult(array int) bool {
	if p.count > 1 || p.req.Alone || p.uses[array].swapped || !p.uses[array].written {
		return false
	}
	for i, out := range p.program.plan.Outputs() {
		if o := &p.outputs[i]; o.Guarded() && p.schedule.Arrays[out.Array].Owner == array {
			s := &p.stores[array]
			s.Layout = slab.Layout{Count: 1, Size: o.Size, Lead: o.Lead, Stride: o.Stride - o.Lead}
			s.host, s.inResult = p.results[o.at+int64(p.first)*o.Stride:][:s.Bytes()], o
			return true
		}
	}
	return false
}

// storage returns where a name's storage is among the stores.
func (p *piece) storage(array int) int { return p.schedule.Arrays[p.env.Storage(array)].Owner }

// whole returns a store's slab as a buffer.
func (p *piece) whole(s *store) (_ *opencl.Buffer, err error) {
	if s.buffer == nil {
		s.buffer, err = p.window(s, 0, int64(len(s.host)))
	}
	return s.buffer, err
}

// view returns a buffer that starts at a job's array.
func (p *piece) view(s *store, job int) (_ *opencl.Buffer, err error) {
	if s.at(job) == 0 && s.Count == 1 {
		return p.whole(s)
	}
	if s.views == nil {
		s.views = make([]*opencl.Buffer, s.Count)
	}
	if job %= s.Count; s.views[job] == nil { // a shared array has one view
		// An empty array still points at its guard.
		s.views[job], err = p.window(s, s.Offset(job), max(s.Size, 1))
	}
	return s.views[job], err
}

// window makes a buffer of part of a slab.
func (p *piece) window(s *store, offset, size int64) (*opencl.Buffer, error) {
	if p.inHost && s.host != nil {
		return p.own(p.acc.WrapHost(s.host[offset:][:size], opencl.ReadWrite))
	}
	return p.own(s.buffer.Sub(s.base+offset, size))
}

// own has a buffer released with the piece.
func (p *piece) own(b *opencl.Buffer, err error) (*opencl.Buffer, error) {
	if err == nil {
		p.owned = append(p.owned, b)
	}
	return b, err
}
