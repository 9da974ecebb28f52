package executor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/opencl"
)

const maxResidents = 256

// A resident is an input on the device that outlives a piece. No kernel that
// may write is given one: its jobs get copies.
type resident struct {
	key   residentKey
	users int // guarded by residentCache.mu

	uploading chan struct{} // its holder sets buffer or image, once
	buffer    *opencl.Buffer
	image     *opencl.Image
}

// An input is known by its Key or else, within one run, by its address.
type residentKey struct {
	content string
	owner   *run
	data    *byte
	size    int64
	image   opencl.ImageDesc
}

// ResidentStats describes the shared inputs on a device.
type ResidentStats struct {
	Arrays  int   `json:"arrays"`
	Bytes   int64 `json:"bytes"`
	Hits    int64 `json:"hits"`
	Uploads int64 `json:"uploads"`
}

type residentCache struct {
	limit int64

	mu     sync.Mutex
	recent []*resident // oldest first
	stats  ResidentStats
}

// resident returns an input's copy on the device, to be left afterwards.
func (p *piece) resident(array int, image opencl.ImageDesc) (_ *resident, err error) {
	u, data := p.uses[array], p.source(array)
	key := residentKey{content: u.key, size: int64(len(data)), image: image}
	if u.key == "" {
		key.owner, key.data = p.run, unsafe.SliceData(data)
	}
	r := p.residents.join(key)
	defer func() {
		if err != nil {
			p.residents.leave(r)
		}
	}()
	select {
	case r.uploading <- struct{}{}:
		defer func() { <-r.uploading }()
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	}
	if r.buffer != nil || r.image != nil {
		return r, nil
	}
	if image.Width > 0 {
		if r.image, err = p.acc.NewImage(image); err == nil {
			err = p.main().writeImage(nil, r.image, data)
		}
	} else if r.buffer, err = p.acc.NewBuffer(key.size, opencl.MemOptions{}); err == nil {
		err = p.main().write(nil, r.buffer, 0, data)
	}
	// Other queues will use it without knowing of this one.
	if err = cmp.Or(p.finish(), err); err != nil {
		r.free()
		return nil, err
	}
	return r, nil
}

func (r *resident) free() {
	r.buffer.Release()
	r.image.Release()
	r.buffer, r.image = nil, nil
}

func (c *residentCache) join(key residentKey) *resident {
	c.mu.Lock()
	r := &resident{key: key, uploading: make(chan struct{}, 1)}
	if i := slices.IndexFunc(c.recent, func(r *resident) bool { return r.key == key }); i >= 0 {
		r = c.recent[i]
		c.recent = slices.Delete(c.recent, i, i+1)
		c.stats.Hits++
	} else {
		c.stats.Uploads++
		c.stats.Arrays++
		c.stats.Bytes += key.size
	}
	r.users++
	c.recent = append(c.recent, r)
	c.mu.Unlock()
	c.drop(c.overfull)
	return r
}

func (c *residentCache) leave(r *resident) {
	c.mu.Lock()
	r.users--
	c.mu.Unlock()
	c.drop(c.overfull)
}

func (c *residentCache) overfull(*resident) bool {
	return c.stats.Bytes > c.limit || c.stats.Arrays > maxResidents
}

func (c *residentCache) dropIdle() { c.drop(func(*resident) bool { return true }) }

func (c *residentCache) dropOwned(owner *run) {
	c.drop(func(r *resident) bool { return r.key.owner == owner })
}

// drop frees the unused residents that unwanted picks, oldest first. Freeing may
// wait for the device, so it happens outside the lock.
func (c *residentCache) drop(unwanted func(*resident) bool) {
	var dropped []*resident
	c.mu.Lock()
	c.recent = slices.DeleteFunc(c.recent, func(r *resident) bool {
		if r.users > 0 || !unwanted(r) {
			return false
		}
		c.stats.Arrays--
		c.stats.Bytes -= r.key.size
		dropped = append(dropped, r)
		return true
	})
	c.mu.Unlock()
	for _, r := range dropped {
		r.free()
	}
}

func (c *residentCache) snapshot() ResidentStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// pins keeps blocks of host memory page-locked for as long as they exist. A GPU
// copies to and from such memory about eight times as fast, and without blocking
// the caller. Making a buffer over a block is what locks it; nothing uses that buffer.
type pins struct {
	acc *opencl.Accelerator

	mu      sync.Mutex
	buffers map[uintptr]*opencl.Buffer // nil for a block that the driver refused
}

func (p *pins) add(blocks ...[]byte) {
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

func (p *pins) has(block []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.buffers[shm.Address(block)] != nil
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
