package serve

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/sizeclass"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// memory is that of an array from Fleet.empty. It lasts while Python or a request
// has it. The server's mu guards it, and a nil one has no bytes.
type memory struct {
	block *jobs.Memory
	users int
}

func (m *memory) retain() *memory {
	if m != nil {
		m.users++
	}
	return m
}

func (m *memory) release() {
	if m == nil {
		return
	}
	m.users--
	if m.users == 0 {
		m.block.Release()
	}
}

func (m *memory) bytes() []byte {
	if m == nil {
		return nil
	}
	return m.block.Bytes()
}

func (r *request) empty() (reply, error) {
	s := r.server
	block, err := s.client.Alloc(r.order.Size)
	if err != nil {
		r.say(tell.Note(fmt.Sprintf("the array is an ordinary one, which calls copy: %v", err)))
		return reply{}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.ctx.Err() != nil { // nobody would free it
		block.Release()
		return reply{}, r.ctx.Err()
	}
	s.memories[r.order.ID] = &memory{block: block, users: 1}
	return reply{Memory: mappedOf(block)}, nil
}

func mappedOf(block *jobs.Memory) *mapped {
	path, offset := block.File()
	return &mapped{Path: path, Offset: offset}
}

const pullPoolIdle = 5 * time.Second

// pullPool is the shared memory that Python copies values into. Fresh pages cost
// more than the copy does, so blocks are kept for as long as calls keep coming.
type pullPool struct {
	client *jobs.Client
	link   *link

	mu    sync.Mutex
	idle  []*jobs.Memory // the last used last
	timer *time.Timer
}

// take returns at least size bytes, or nil where they should not or cannot be shared.
func (s *pullPool) take(size int64) *jobs.Memory {
	if size < threshold.SharedPullBytes {
		return nil
	}
	size = sizeclass.Round(size, 2, 1)
	if block := s.reuse(size); block != nil {
		return block
	}
	block, _ := s.client.Alloc(size)
	return block
}

func (s *pullPool) reuse(size int64) *jobs.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, block := range slices.Backward(s.idle) {
		if int64(len(block.Bytes())) == size {
			s.idle = slices.Delete(s.idle, i, i+1)
			return block
		}
	}
	return nil
}

// maxIdleBlocks bounds what calls of ever new sizes leave behind.
const maxIdleBlocks = 64

func (s *pullPool) giveBack(block *jobs.Memory) {
	s.touch()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, block)
	for len(s.idle) > maxIdleBlocks || len(s.idle) > 1 && s.idleBytes() > hostmemory.Limit()/16 {
		s.idle[0].Release()
		s.idle = slices.Delete(s.idle, 0, 1)
	}
}

func (s *pullPool) idleBytes() (bytes int64) {
	for _, block := range s.idle {
		bytes += int64(len(block.Bytes()))
	}
	return bytes
}

// touch puts off the freeing of idle blocks, and of what Python has mapped.
func (s *pullPool) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		s.timer = time.AfterFunc(pullPoolIdle, s.close)
	}
	s.timer.Reset(pullPoolIdle)
}

// close frees the idle blocks.
func (s *pullPool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, block := range s.idle {
		block.Release()
	}
	s.idle = nil
	if s.timer != nil {
		s.timer.Stop()
		s.link.send(reply{Op: "unmap"})
	}
}
