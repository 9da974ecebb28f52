package opencl

import (
	"fmt"
	"math"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Rect is Rows rows of Width bytes. Row i starts at Offset + i*Pitch on each side.
type Rect struct {
	Width, Rows         int64
	SrcOffset, SrcPitch int64
	DstOffset, DstPitch int64
}

// WriteRect copies rows from data into a buffer.
func (q *Queue) WriteRect(dst *Buffer, data []byte, r Rect, s Sync) error {
	r.SrcOffset, r.DstOffset = r.DstOffset, r.SrcOffset
	r.SrcPitch, r.DstPitch = r.DstPitch, r.SrcPitch
	return q.hostRect(cl.EnqueueWriteBufferRect, dst, data, r, s)
}

// ReadRect copies rows from a buffer into data.
func (q *Queue) ReadRect(src *Buffer, data []byte, r Rect, s Sync) error {
	return q.hostRect(cl.EnqueueReadBufferRect, src, data, r, s)
}

// hostRect takes the buffer's side as r's source, whichever way f copies.
func (q *Queue) hostRect(f *cl.Func, b *Buffer, data []byte, r Rect, s Sync) error {
	c := q.begin(s)
	hostSize := c.extent(r, r.DstPitch)
	if r.DstOffset < 0 || hostSize > int64(len(data))-r.DstOffset {
		c.fail(fmt.Errorf("%d bytes at offset %d do not lie in %d bytes of host memory", hostSize, r.DstOffset, len(data)))
	}
	mem := c.buffer(b, r.SrcOffset, c.extent(r, r.SrcPitch))
	host := c.hold(data)
	c.eachRect(r, r.SrcPitch, func(part Rect) {
		origin, hostOrigin, region := c.origin(0, part.SrcOffset, part.SrcPitch), c.triple(1, [3]int{}), c.region(2, part)
		c.call(f, mem, nonBlocking, origin, hostOrigin, region,
			uintptr(part.SrcPitch), 0, uintptr(part.DstPitch), 0, host+uintptr(part.DstOffset))
	})
	return c.end()
}

// CopyRect copies rows on the device. No row that it reads may overlap one that it writes.
func (q *Queue) CopyRect(dst, src *Buffer, r Rect, s Sync) error {
	c := q.begin(s)
	from := c.buffer(src, r.SrcOffset, c.extent(r, r.SrcPitch))
	to := c.buffer(dst, r.DstOffset, c.extent(r, r.DstPitch))
	c.eachRect(r, max(r.SrcPitch, r.DstPitch), func(part Rect) {
		srcOrigin, dstOrigin := c.origin(0, part.SrcOffset, part.SrcPitch), c.origin(1, part.DstOffset, part.DstPitch)
		c.call(cl.EnqueueCopyBufferRect, from, to, srcOrigin, dstOrigin, c.region(2, part),
			uintptr(part.SrcPitch), 0, uintptr(part.DstPitch), 0)
	})
	return c.end()
}

// eachRect cuts r into parts, given the distance between its rows on the device.
func (c *command) eachRect(r Rect, pitch int64, enqueue func(Rect)) {
	if r.Width == 0 {
		return
	}
	for row, rows := range c.parts(r.Rows, pitch) {
		for column, width := range c.parts(r.Width, 1) {
			part := Rect{
				Width: width, Rows: rows,
				SrcOffset: r.SrcOffset + row*r.SrcPitch + column, SrcPitch: r.SrcPitch,
				DstOffset: r.DstOffset + row*r.DstPitch + column, DstPitch: r.DstPitch,
			}
			// Such a part has one row, and spares the driver a pitch that it may not take.
			if pitch > c.queue.acc.partSize {
				part.SrcPitch, part.DstPitch = width, width
			}
			enqueue(part)
		}
	}
}

// extent returns the bytes from the start of the first row to the end of the last.
func (c *command) extent(r Rect, pitch int64) int64 {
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
	return c.triple(slot, [3]int{int(offset % pitch), int(offset / pitch)})
}

func (c *command) region(slot int, r Rect) uintptr {
	return c.triple(slot, [3]int{int(r.Width), int(r.Rows), 1})
}
