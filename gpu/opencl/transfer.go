package opencl

import (
	"context"
	"fmt"
	"math"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// maxPattern is the size of OpenCL's widest type, and so of a fill pattern.
const maxPattern = 128

// transfer is end for a command that moves size bytes. OpenCL refuses an empty
// one, so that becomes a marker.
func (c *command) transfer(size int64, f *cl.Func, args ...uintptr) error {
	if size == 0 {
		return c.end(cl.EnqueueMarkerWithWaitList)
	}
	return c.end(f, args...)
}

// Write copies data into a buffer at a byte offset.
func (q *Queue) Write(dst *Buffer, offset int64, data []byte, s Sync) error {
	return q.hostTransfer(cl.EnqueueWriteBuffer, dst, offset, data, s)
}

// Read fills data from a buffer at a byte offset.
func (q *Queue) Read(src *Buffer, offset int64, data []byte, s Sync) error {
	return q.hostTransfer(cl.EnqueueReadBuffer, src, offset, data, s)
}

func (q *Queue) hostTransfer(f *cl.Func, b *Buffer, offset int64, data []byte, s Sync) error {
	c, size := q.begin(s), int64(len(data))
	return c.transfer(size, f, c.buffer(b, offset, size), 0, uintptr(offset), uintptr(size), c.hold(data))
}

// Copy copies size bytes on the device. The two ranges must not overlap.
func (q *Queue) Copy(dst *Buffer, dstOffset int64, src *Buffer, srcOffset, size int64, s Sync) error {
	c := q.begin(s)
	return c.transfer(size, cl.EnqueueCopyBuffer, c.buffer(src, srcOffset, size), c.buffer(dst, dstOffset, size),
		uintptr(srcOffset), uintptr(dstOffset), uintptr(size))
}

// Fill repeats a pattern over size bytes. The pattern's length is a power of
// two up to 128 that divides offset and size. The pattern is copied at once.
func (q *Queue) Fill(dst *Buffer, pattern []byte, offset, size int64, s Sync) error {
	c, n := q.begin(s), int64(len(pattern))
	if n == 0 || n > maxPattern || n&(n-1) != 0 || (offset|size)%n != 0 {
		c.fail(fmt.Errorf("a fill pattern's length must be a power of two up to %d that divides offset %d and size %d, got %d", maxPattern, offset, size, n))
	}
	copy(q.pattern[:], pattern)
	return c.transfer(size, cl.EnqueueFillBuffer, c.buffer(dst, offset, size), cl.Addr(&q.pattern), uintptr(n), uintptr(offset), uintptr(size))
}

// Rect is Rows rows of Width bytes. Row i starts at Offset + i*Pitch on each side.
type Rect struct {
	Width, Rows         int64
	SrcOffset, SrcPitch int64
	DstOffset, DstPitch int64
}

// span returns the bytes from the start of the first row to the end of the last.
func (c *command) span(r Rect, pitch int64) int64 {
	switch {
	case r.Width == 0 || r.Rows == 0:
		return 0
	case r.Width < 0 || r.Rows < 0 || pitch < r.Width || r.Rows > math.MaxInt64/pitch:
		c.fail(fmt.Errorf("%d rows of %d bytes cannot lie %d bytes apart", r.Rows, r.Width, pitch))
	}
	return (r.Rows-1)*pitch + r.Width
}

// origin returns an offset as a column and a row, as some drivers insist.
func (c *command) origin(slot int, offset, pitch int64) uintptr {
	pitch = max(pitch, 1)
	return c.triple(slot, [3]int{int(offset % pitch), int(offset / pitch)})
}

func (c *command) region(r Rect) uintptr { return c.triple(2, [3]int{int(r.Width), int(r.Rows), 1}) }

// WriteRect copies rows from data into a buffer.
func (q *Queue) WriteRect(dst *Buffer, data []byte, r Rect, s Sync) error {
	r.SrcOffset, r.SrcPitch, r.DstOffset, r.DstPitch = r.DstOffset, r.DstPitch, r.SrcOffset, r.SrcPitch
	return q.hostRect(cl.EnqueueWriteBufferRect, dst, data, r, s)
}

// ReadRect copies rows from a buffer into data.
func (q *Queue) ReadRect(src *Buffer, data []byte, r Rect, s Sync) error {
	return q.hostRect(cl.EnqueueReadBufferRect, src, data, r, s)
}

// hostRect takes the buffer's side as r's source, whichever way f copies.
func (q *Queue) hostRect(f *cl.Func, b *Buffer, data []byte, r Rect, s Sync) error {
	c := q.begin(s)
	if span := c.span(r, r.DstPitch); r.DstOffset < 0 || span > int64(len(data))-r.DstOffset {
		c.fail(fmt.Errorf("%d bytes at offset %d do not lie in %d bytes of host memory", span, r.DstOffset, len(data)))
	}
	span := c.span(r, r.SrcPitch)
	return c.transfer(span, f, c.buffer(b, r.SrcOffset, span), 0, c.origin(0, r.SrcOffset, r.SrcPitch), c.triple(1, [3]int{}),
		c.region(r), uintptr(r.SrcPitch), 0, uintptr(r.DstPitch), 0, c.hold(data)+uintptr(r.DstOffset))
}

// CopyRect copies rows on the device.
func (q *Queue) CopyRect(dst, src *Buffer, r Rect, s Sync) error {
	c := q.begin(s)
	span := c.span(r, r.SrcPitch)
	return c.transfer(span, cl.EnqueueCopyBufferRect, c.buffer(src, r.SrcOffset, span), c.buffer(dst, r.DstOffset, c.span(r, r.DstPitch)),
		c.origin(0, r.SrcOffset, r.SrcPitch), c.origin(1, r.DstOffset, r.DstPitch), c.region(r),
		uintptr(r.SrcPitch), 0, uintptr(r.DstPitch), 0)
}

// Map returns a range of a buffer as host memory. It may be read and written
// from the command's completion until Unmap.
func (q *Queue) Map(b *Buffer, offset, size int64, s Sync) ([]byte, error) {
	c := q.begin(s)
	mem := c.buffer(b, offset, size)
	if c.err != nil || size == 0 {
		return nil, c.end(cl.EnqueueMarkerWithWaitList)
	}
	defer q.mu.Unlock()
	address, err := q.frame.Create(cl.EnqueueMapBuffer, c.arguments(nil, []uintptr{mem, 0, cl.MapReadWrite, uintptr(offset), uintptr(size)})...)
	if err := c.commit(err); err != nil {
		return nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
}

// Unmap hands back what Map returned.
func (q *Queue) Unmap(b *Buffer, mapped []byte, s Sync) error {
	c := q.begin(s)
	return c.transfer(int64(len(mapped)), cl.EnqueueUnmapMemObject, c.buffer(b, 0, 0), c.hold(mapped))
}

// Pinned is page-locked host memory. A GPU copies to and from it several times
// faster than with other memory, and while kernels run.
type Pinned struct {
	buffer *Buffer
	queue  *Queue
	data   []byte
}

// NewPinned allocates pinned memory, all zero. That is slow, so keep it for many transfers.
func (a *Accelerator) NewPinned(ctx context.Context, size int64) (p *Pinned, err error) {
	p = new(Pinned)
	if p.queue, err = a.NewQueue(QueueProperties{}); err != nil {
		return nil, err
	}
	if p.buffer, err = a.NewBuffer(size, MemOptions{HostVisible: true}); err == nil {
		if p.data, err = p.queue.Map(p.buffer, 0, size, Sync{}); err == nil {
			err = p.queue.Finish(ctx)
		}
	}
	if err != nil {
		p.Release()
		return nil, err
	}
	clear(p.data)
	return p, nil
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
