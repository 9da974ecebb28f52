package executor

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// fullScratch is the size at which scratch memory is used again instead of grown.
const fullScratch = 8 << 20

// scratch is host memory for what the host makes while the device runs: tables
// of scalars, the values of fills, and the guards' verdicts. A loop of any length
// takes turns with the device over the same bytes.
type scratch struct {
	block  *shm.Segment
	used   int64
	round  int            // counts the times that its contents were given up
	mirror *opencl.Buffer // the same offsets as kernels see them, once needed
}

// borrow returns size bytes and their offset. They are the caller's until the
// commands that it enqueues next are done.
func (p *piece) borrow(size int64) (_ []byte, offset int64, err error) {
	s := &p.scratch
	var have int64
	if s.block != nil {
		have = int64(len(s.block.Bytes()))
	}
	if s.block == nil || s.used+size > have {
		if s.block != nil {
			if err := p.finish(); err != nil {
				return nil, 0, err
			}
		}
		s.used = 0
		s.round++
		if have < fullScratch || have < size {
			p.dropScratch()
			if s.block, err = p.hostBlock(max(size, 2*have)); err != nil {
				return nil, 0, err
			}
		}
	}
	offset = s.used
	s.used += slab.RoundUp(size, 128)
	return s.block.Bytes()[offset:][:size], offset, nil
}

// publish lets later kernels on a lane read borrowed bytes, through the mirror.
func (p *piece) publish(l *lane, data []byte, offset int64) (err error) {
	s := &p.scratch
	switch {
	case s.mirror != nil:
	case p.inHost:
		s.mirror, err = p.acc.WrapHost(s.block.Bytes(), opencl.ReadOnly)
	default:
		s.mirror, err = p.acc.AllocDirty(int64(len(s.block.Bytes())), opencl.MemOptions{})
	}
	if err != nil || p.inHost {
		return err
	}
	return l.write(nil, s.mirror, offset, data)
}

func (p *piece) dropScratch() {
	s := &p.scratch
	s.mirror.Release()
	if s.block != nil {
		s.block.Release()
	}
	*s = scratch{round: s.round + 1}
}
