package memory

import (
	"sync"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// pins keeps blocks of host memory page-locked for as long as they exist. A GPU
// copies to and from such memory about eight times as fast, and without blocking
// the caller. Making a buffer over a block is what locks it; nothing uses that buffer.
type pins struct {
	acc *opencl.Accelerator

	mu      sync.Mutex
	buffers map[uintptr]*opencl.Buffer // nil for a block that the driver refused
}

func (p *pins) add(blocks ...[]byte) {
	if !p.acc.Adapter().PinsHost {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, block := range blocks {
		if _, known := p.buffers[shm.Address(block)]; known {
			continue
		}
		if p.buffers == nil {
			p.buffers = map[uintptr]*opencl.Buffer{}
		}
		var buffer *opencl.Buffer
		if int64(len(block)) <= p.acc.Info().MaxAlloc {
			buffer, _ = p.acc.WrapHost(block, opencl.ReadWrite) // copies still work, slowly
		}
		p.buffers[shm.Address(block)] = buffer
	}
}

func (p *pins) remove(block []byte) {
	p.mu.Lock()
	buffer := p.buffers[shm.Address(block)]
	delete(p.buffers, shm.Address(block))
	p.mu.Unlock()
	buffer.Release()
}

// Freed implements shm.Watcher.
func (p *pins) Freed(s *shm.Segment) { p.remove(s.Bytes()) }

func (p *pins) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, buffer := range p.buffers {
		buffer.Release()
	}
	p.buffers = nil
}
