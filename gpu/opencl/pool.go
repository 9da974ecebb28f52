package opencl

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/sizeclass"
)

// MemoryStats describes an accelerator's buffers and images. Sizes are in bytes.
type MemoryStats struct {
	Limit int64 `json:"limit"`
	Used  int64 `json:"used"`
	Idle  int64 `json:"idle"` // kept by the pool, and given back when the room is needed
	Peak  int64 `json:"peak"` // of Used and Idle together

	Allocations int64 `json:"allocations"` // by the driver
	Reuses      int64 `json:"reuses"`      // requests that the pool served without it
	Evictions   int64 `json:"evictions"`
}

const (
	// maxIdleBlocks bounds the pool's handles, and the time to search it.
	maxIdleBlocks = 1024
	// maxBusyBlocks bounds how many blocks one request asks the driver about.
	maxBusyBlocks = 16
)

// bufferPool accounts for all device memory and keeps released blocks for reuse.
type bufferPool struct {
	limit, idleLimit int64

	// mu is never held across a driver call, so that snapshots do not wait.
	mu    sync.Mutex
	held  int64    // used and idle
	idle  []*block // oldest first
	stats MemoryStats
}

// sizeClass rounds up to one of eight steps between powers of two, which wastes
// at most an eighth. Every class is a multiple of the widest fill pattern.
func sizeClass(size int64) int64 {
	return sizeclass.Round(max(size, 1), 8, 4*maxPattern)
}

// Alloc takes a buffer from the pool and enqueues its zeroing. Later commands
// of q see zeros; those of another queue must wait for s.Event or a later one.
func (q *Queue) Alloc(size int64, opts MemOptions, s Sync) (*Buffer, error) {
	return q.alloc(size, nil, opts, s)
}

// Upload is Alloc for a buffer that starts as a copy of data.
func (q *Queue) Upload(data []byte, opts MemOptions, s Sync) (*Buffer, error) {
	return q.alloc(int64(len(data)), data, opts, s)
}

// AllocDirty takes a buffer from the pool as its last user left it, up to an
// eighth past its end. It is for a caller that overwrites every byte before
// anything reads it, and so need not pay for zeroing.
func (a *Accelerator) AllocDirty(size int64, opts MemOptions) (*Buffer, error) {
	b, err := a.pooledBlock(size, opts, nil)
	if err != nil {
		return nil, err
	}
	return newBuffer(b, size, true), nil
}

func (q *Queue) alloc(size int64, data []byte, opts MemOptions, s Sync) (*Buffer, error) {
	for retried := false; ; retried = true {
		b, err := q.acc.pooledBlock(size, opts, q)
		if err != nil {
			return nil, err
		}
		// The slack is cleared too, or a kernel that reads too far would see old data.
		buffer := newBuffer(b, b.size, true)
		err = q.initialize(buffer, data, s)
		if err == nil {
			buffer.size = size
			return buffer, nil
		}
		b.destroy()
		// GPU drivers find out that memory is short only at its first use.
		if retried || !errors.Is(err, ErrOutOfMemory) || q.acc.Trim() == 0 {
			return nil, err
		}
	}
}

func (q *Queue) initialize(b *Buffer, data []byte, s Sync) error {
	var zeros [maxPattern]byte
	alignment := b.size & -b.size // the largest power of two that divides it
	pattern := zeros[:min(alignment, maxPattern)]
	from := int64(len(data) / len(pattern) * len(pattern))
	if len(data) == 0 {
		return q.fenced(q.Fill(b, pattern, 0, b.size, s))
	}
	if from < b.size {
		if err := q.fenced(q.Fill(b, pattern, from, b.size-from, Sync{})); err != nil {
			return err
		}
	}
	return q.fenced(q.Write(b, 0, data, s))
}

// fenced makes later commands follow one that was enqueued without error.
func (q *Queue) fenced(err error) error {
	if err == nil && q.properties.OutOfOrder {
		return q.Barrier(Sync{})
	}
	return err
}

func (a *Accelerator) pooledBlock(size int64, opts MemOptions, next *Queue) (*block, error) {
	if err := a.checkSize(size); err != nil {
		return nil, err
	}
	class := min(sizeClass(size), a.device.MaxAlloc)
	if b := a.pool.take(class, opts, next); b != nil {
		return b, nil
	}
	b, err := a.newBlock(class, opts)
	if errors.Is(err, ErrOutOfMemory) && class > size {
		// Rounding up must not refuse what fits.
		return a.newBlock(max(size, 1), opts)
	}
	return b, err
}

// take returns an idle block that is ready for the next queue to use it, or nil.
func (p *bufferPool) take(size int64, opts MemOptions, next *Queue) *block {
	var busy []*block
	defer func() {
		for _, b := range busy {
			p.put(b)
		}
	}()
	for len(busy) < maxBusyBlocks {
		b := p.remove(func(b *block) bool { return b.size == size && b.options == opts })
		if b == nil {
			return nil
		}
		if b.readyFor(next) {
			p.mu.Lock()
			p.stats.Reuses++
			p.mu.Unlock()
			return b
		}
		busy = append(busy, b)
	}
	return nil
}

// remove takes the oldest idle block that matches out of the pool.
func (p *bufferPool) remove(match func(*block) bool) *block {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.idle, match)
	if i < 0 {
		return nil
	}
	b := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	p.stats.Idle -= b.size
	return b
}

func (p *bufferPool) put(b *block) {
	if _, err := b.object.get(); err != nil || b.size > p.idleLimit {
		b.destroy()
		return
	}
	p.mu.Lock()
	p.idle = append(p.idle, b)
	p.stats.Idle += b.size
	p.mu.Unlock()
	p.evictWhile(func() bool { return p.stats.Idle > p.idleLimit || len(p.idle) > maxIdleBlocks })
}

// evictWhile frees idle blocks, oldest first, and returns their size. It calls over under the lock.
func (p *bufferPool) evictWhile(over func() bool) (freed int64) {
	for {
		b := p.remove(func(*block) bool { return over() })
		if b == nil {
			return freed
		}
		b.destroy()
		freed += b.size
		p.mu.Lock()
		p.stats.Evictions++
		p.mu.Unlock()
	}
}

// charge books size bytes against the limit, making room if idle blocks stand in the way.
func (p *bufferPool) charge(size int64) error {
	p.mu.Lock()
	if used := p.held - p.stats.Idle; size > p.limit-used {
		p.mu.Unlock()
		return fmt.Errorf("%w: %d bytes asked, with %d of %d in use", ErrOutOfMemory, size, used, p.limit)
	}
	p.held += size
	p.mu.Unlock()
	p.evictWhile(func() bool { return p.held > p.limit })
	return nil
}

func (p *bufferPool) refund(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held -= size
}

// allocate gives b the memory that create makes.
func (a *Accelerator) allocate(b *block, k kind, create func() (uintptr, error)) error {
	p := &a.pool
	if err := p.charge(b.size); err != nil {
		return err
	}
	handle, err := create()
	if errors.Is(err, ErrOutOfMemory) && a.Trim() > 0 {
		handle, err = create()
	}
	if err != nil {
		p.refund(b.size)
		return err
	}
	b.charged = b.size
	a.adopt(&b.object, k, handle, b)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Allocations++
	p.stats.Peak = max(p.stats.Peak, min(p.held, p.limit))
	return nil
}

// Trim gives the pool's idle memory back to the driver and returns its size.
func (a *Accelerator) Trim() int64 { return a.pool.evictWhile(func() bool { return true }) }

// MemoryStats returns the state of the accelerator's memory.
func (a *Accelerator) MemoryStats() MemoryStats {
	p := &a.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Limit, stats.Used = p.limit, p.held-stats.Idle
	return stats
}
