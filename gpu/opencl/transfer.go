package opencl

import (
	"fmt"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

const (
	// maxPattern is the size of OpenCL's widest type, and so of a fill pattern.
	maxPattern = 128
	// nonBlocking is the argument that makes a transfer return once it is enqueued.
	nonBlocking = 0
)

// Write copies data into a buffer at a byte offset.
func (q *Queue) Write(dst *Buffer, offset int64, data []byte, s Sync) error {
	return q.hostTransfer(cl.EnqueueWriteBuffer, dst, offset, data, s)
}

// Read fills data from a buffer at a byte offset.
func (q *Queue) Read(src *Buffer, offset int64, data []byte, s Sync) error {
	return q.hostTransfer(cl.EnqueueReadBuffer, src, offset, data, s)
}

func (q *Queue) hostTransfer(f *cl.Func, b *Buffer, offset int64, data []byte, s Sync) error {
	size := int64(len(data))
	c := q.begin(s)
	mem, host := c.buffer(b, offset, size), c.hold(data)
	for start, length := range c.parts(size, 1) {
		c.call(f, mem, nonBlocking, uintptr(offset+start), uintptr(length), host+uintptr(start))
	}
	return c.end()
}

// Copy copies size bytes on the device. The two ranges must not overlap.
func (q *Queue) Copy(dst *Buffer, dstOffset int64, src *Buffer, srcOffset, size int64, s Sync) error {
	c := q.begin(s)
	from, to := c.buffer(src, srcOffset, size), c.buffer(dst, dstOffset, size)
	// The driver would only compare each part with itself.
	if from == to && max(srcOffset, dstOffset) < min(srcOffset, dstOffset)+size {
		c.fail(fmt.Errorf("%d bytes at offsets %d and %d of one buffer overlap", size, srcOffset, dstOffset))
	}
	for start, length := range c.parts(size, 1) {
		c.call(cl.EnqueueCopyBuffer, from, to, uintptr(srcOffset+start), uintptr(dstOffset+start), uintptr(length))
	}
	return c.end()
}

// Fill repeats a pattern over size bytes. The pattern's length is a power of
// two up to 128 that divides offset and size. The pattern is copied at once.
func (q *Queue) Fill(dst *Buffer, pattern []byte, offset, size int64, s Sync) error {
	n := int64(len(pattern))
	c := q.begin(s)
	if n == 0 || n > maxPattern || n&(n-1) != 0 || offset%n != 0 || size%n != 0 {
		c.fail(fmt.Errorf("a fill pattern's length must be a power of two up to %d that divides offset %d and size %d, got %d", maxPattern, offset, size, n))
	}
	copy(q.pattern[:], pattern)
	mem := c.buffer(dst, offset, size)
	for start, length := range c.parts(size, 1) {
		c.fillPart(dst.block, mem, n, offset+start, length)
	}
	return c.end()
}

// fillPart fills a range that lies far into a buffer through a sub-buffer. NVIDIA's
// driver faults on a fill that ends more than 2^31 patterns from its buffer's start.
func (c *command) fillPart(b *block, mem uintptr, pattern, offset, length int64) {
	acc := c.queue.acc
	if offset+length > acc.partSize {
		if b.parent != nil { // a sub-buffer cannot be divided again
			mem = b.parent.use(c)
			offset += b.origin
		}
		origin := offset - offset%max(acc.device.Alignment, maxPattern)
		offset -= origin
		sub, err := createSubBuffer(mem, origin, offset+length)
		if err != nil {
			c.fail(acc.failed(err))
			return
		}
		defer release(cl.ReleaseMemObject, sub) // the driver keeps it for the command
		mem = sub
	}
	c.call(cl.EnqueueFillBuffer, mem, cl.Addr(&c.queue.pattern), uintptr(pattern), uintptr(offset), uintptr(length))
}
