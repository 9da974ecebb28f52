package opencl

import (
	"context"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Map returns a range of a buffer as host memory. It may be read and written
// from the command's completion until Unmap.
func (q *Queue) Map(b *Buffer, offset, size int64, s Sync) ([]byte, error) {
	c := q.begin(s)
	mem := c.buffer(b, offset, size)
	if c.err != nil || size == 0 {
		return nil, c.end()
	}
	args := []uintptr{mem, nonBlocking, cl.MapReadWrite, uintptr(offset), uintptr(size)}
	address, err := cl.EnqueueMapBuffer.Create(c.arguments(nil, args)...)
	c.called(err)
	if err := c.end(); err != nil {
		return nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
}

// Unmap hands back what Map returned.
func (q *Queue) Unmap(b *Buffer, mapped []byte, s Sync) error {
	c := q.begin(s)
	mem := c.buffer(b, 0, 0)
	if len(mapped) > 0 {
		c.call(cl.EnqueueUnmapMemObject, mem, c.hold(mapped))
	}
	return c.end()
}

// Pinned is page-locked host memory. A GPU copies to and from it several times
// faster than with other memory, and while kernels run.
type Pinned struct {
	buffer *Buffer
	queue  *Queue
	data   []byte
}

// NewPinned allocates pinned memory, all zero. That is slow, so keep it for many transfers.
func (a *Accelerator) NewPinned(ctx context.Context, size int64) (*Pinned, error) {
	queue, err := a.NewQueue(QueueProperties{})
	if err != nil {
		return nil, err
	}
	p := &Pinned{queue: queue}
	if err := p.allocate(ctx, size); err != nil {
		p.Release()
		return nil, err
	}
	clear(p.data)
	return p, nil
}

func (p *Pinned) allocate(ctx context.Context, size int64) (err error) {
	p.buffer, err = p.queue.acc.NewBuffer(size, MemOptions{HostVisible: true})
	if err != nil {
		return err
	}
	p.data, err = p.queue.Map(p.buffer, 0, size, Sync{})
	if err != nil {
		return err
	}
	return p.queue.Finish(ctx)
}

// Bytes returns the memory, which is valid until Release, a hard reset or Close.
func (p *Pinned) Bytes() []byte { return p.data }

// Release frees the memory. No transfer may still be using it.
func (p *Pinned) Release() {
	if p.buffer != nil && p.queue.Unmap(p.buffer, p.data, Sync{}) == nil {
		_ = p.queue.Finish(context.Background()) // Health counts the error
	}
	p.buffer.Release()
	p.queue.Release()
}
