package opencl

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Access is what kernels may do with memory. The host may always do both.
type Access uint8

// The kinds of access.
const (
	ReadWrite Access = iota
	ReadOnly
	WriteOnly
)

// MemOptions says how memory will be used.
type MemOptions struct {
	Access Access
	// HostVisible asks for page-locked host memory, which Queue.Map reaches without a copy.
	HostVisible bool
}

func (o MemOptions) flags() uintptr {
	flags := uintptr(cl.MemReadWrite)
	switch o.Access {
	case ReadOnly:
		flags = cl.MemReadOnly
	case WriteOnly:
		flags = cl.MemWriteOnly
	}
	if o.HostVisible {
		flags |= cl.MemAllocHostPtr
	}
	return flags
}

// block is one cl_mem.
type block struct {
	acc     *Accelerator
	object  object
	size    int64
	charged int64 // against the memory limit
	options MemOptions
	parent  *block // of a sub-buffer
	origin  int64  // where in the parent it starts
	host    []byte // keeps wrapped memory alive

	// users counts the Buffers that stand for the block or a part of it.
	users atomic.Int32
	// uses is the last command of each queue that touched the block. Guarded by object.mu.
	uses []use
}

type use struct {
	queue   *Queue
	command uint64
}

// use returns the handle and notes that the command touches the block.
func (b *block) use(c *command) uintptr {
	if b.acc != c.queue.acc {
		c.fail(fmt.Errorf("the %s belongs to another accelerator", kinds[b.object.kind].name))
		return 0
	}
	if b.parent != nil {
		b.parent.use(c)
	}
	b.object.mu.Lock()
	defer b.object.mu.Unlock()
	if b.object.handle == 0 {
		c.fail(b.object.kind.released())
	}
	for i := range b.uses {
		if b.uses[i].queue == c.queue {
			b.uses[i].command = c.number
			return b.object.handle
		}
	}
	b.uses = slices.DeleteFunc(b.uses, func(u use) bool { return u.queue.finished.Load() >= u.command })
	b.uses = append(b.uses, use{queue: c.queue, command: c.number})
	return b.object.handle
}

// readyFor reports whether no earlier command can touch a block without users
// once the next queue, which may be nil, gets to it.
func (b *block) readyFor(next *Queue) bool {
	for _, u := range b.uses {
		q := u.queue
		if q == next && !q.properties.OutOfOrder {
			continue
		}
		last := min(u.command, q.enqueued.Load()) // a command that was refused never got its number
		if q.finished.Load() >= last {
			continue
		}
		if done, _ := q.reached(last); !done {
			return false
		}
	}
	return true
}

func (b *block) destroy() {
	if b.object.free() {
		b.acc.pool.refund(b.charged)
	}
}

// Buffer is device memory.
type Buffer struct {
	block    *block
	size     int64
	pooled   bool
	parent   *Buffer // of a sub-buffer
	released atomic.Bool
}

func newBuffer(b *block, size int64, pooled bool) *Buffer {
	b.users.Store(1)
	return &Buffer{block: b, size: size, pooled: pooled}
}

// NewBuffer allocates a buffer straight from the driver, with undefined
// contents. Alloc and Queue.Alloc are faster, and give zeros.
func (a *Accelerator) NewBuffer(size int64, opts MemOptions) (*Buffer, error) {
	if err := a.checkSize(size); err != nil {
		return nil, err
	}
	b, err := a.newBlock(max(size, 1), opts) // OpenCL has no empty buffers
	if err != nil {
		return nil, err
	}
	return newBuffer(b, size, false), nil
}

func (a *Accelerator) checkSize(size int64) error {
	if size < 0 {
		return fmt.Errorf("a buffer cannot have %d bytes", size)
	}
	if size > a.device.MaxAlloc {
		return fmt.Errorf("%w: %d bytes asked, and one allocation on %s holds at most %d", ErrOutOfMemory, size, a.ID(), a.device.MaxAlloc)
	}
	return nil
}

func (a *Accelerator) newBlock(size int64, opts MemOptions) (*block, error) {
	b := &block{acc: a, size: size, options: opts}
	return b, a.allocate(b, kindBuffer, func() (uintptr, error) {
		return a.create(cl.CreateBuffer, opts.flags(), uintptr(size), 0)
	})
}

// WrapHost makes a buffer over host memory (CL_MEM_USE_HOST_PTR). A CPU device
// works in it directly; with others, Map the buffer before looking at data.
// Memory from outside Go's heap must stay mapped until the buffer's work is done.
func (a *Accelerator) WrapHost(data []byte, access Access) (*Buffer, error) {
	if len(data) == 0 {
		return a.NewBuffer(0, MemOptions{Access: access})
	}
	flags := MemOptions{Access: access}.flags() | cl.MemUseHostPtr
	handle, err := a.create(cl.CreateBuffer, flags, uintptr(len(data)), uintptr(unsafe.Pointer(&data[0])))
	if err != nil {
		return nil, err
	}
	b := &block{acc: a, size: int64(len(data)), host: data}
	a.adopt(&b.object, kindBuffer, handle, b)
	return newBuffer(b, b.size, false), nil
}

// Size returns the buffer's length in bytes.
func (b *Buffer) Size() int64 { return b.size }

// Sub returns a buffer over part of b. The offset must be a multiple of
// Info.Alignment. The memory lives until both are released.
func (b *Buffer) Sub(offset, size int64) (*Buffer, error) {
	a := b.block.acc
	parent, err := b.block.object.get()
	if err != nil {
		return nil, err
	}
	if err := b.check(offset, size); err != nil {
		return nil, err
	}
	switch {
	case b.parent != nil:
		return nil, errors.New("a sub-buffer cannot be divided again")
	case offset%a.device.Alignment != 0:
		return nil, fmt.Errorf("a sub-buffer's offset must be a multiple of %d on %s, got %d", a.device.Alignment, a.ID(), offset)
	case size == 0:
		return a.NewBuffer(0, b.block.options)
	}
	handle, err := createSubBuffer(parent, offset, size)
	if err != nil {
		return nil, a.failed(err)
	}
	part := &block{acc: a, size: size, parent: b.block, origin: offset}
	a.adopt(&part.object, kindBuffer, handle, part)
	b.block.users.Add(1)
	sub := newBuffer(part, size, false)
	sub.parent = b
	return sub, nil
}

func createSubBuffer(parent uintptr, origin, size int64) (uintptr, error) {
	region := [2]int64{origin, size}
	return cl.CreateSubBuffer.Create(parent, 0, cl.BufferRegion, uintptr(unsafe.Pointer(&region)))
}

// check fails unless the buffer is live and holds size bytes at offset. The
// driver would check against the block, which may be larger.
func (b *Buffer) check(offset, size int64) error {
	if b.released.Load() {
		return kindBuffer.released()
	}
	if offset < 0 || size < 0 || size > b.size-offset {
		return fmt.Errorf("%d bytes at offset %d do not lie in a buffer of %d bytes", size, offset, b.size)
	}
	return nil
}

func (c *command) buffer(b *Buffer, offset, size int64) uintptr {
	c.fail(b.check(offset, size))
	if c.err != nil {
		return 0
	}
	return b.block.use(c)
}

// Release gives the memory back. Commands already enqueued are not affected:
// the pool reuses it only after them. A nil buffer is ignored.
func (b *Buffer) Release() {
	if b != nil && !b.released.Swap(true) {
		b.leave()
	}
}

func (b *Buffer) leave() {
	if b.block.users.Add(-1) > 0 {
		return
	}
	if b.pooled {
		b.block.acc.pool.put(b.block)
	} else {
		b.block.retire()
	}
	if b.parent != nil {
		b.parent.leave()
	}
}

// retire frees a block without users. The driver keeps its own memory for the
// commands in flight, and their queues keep ours.
func (b *block) retire() {
	if b.host != nil {
		for _, u := range b.uses {
			u.queue.holdUntil(u.command, b.host)
		}
	}
	b.destroy()
}
