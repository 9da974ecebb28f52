package opencl

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Kernel is a function of a program, and lives as long as the Program does.
// Any number of goroutines may launch it at once.
type Kernel struct {
	KernelInfo
	acc       *Accelerator
	object    object
	widenings widenings

	// Guarded by object.mu, which a launch holds from its first argument to the enqueue.
	bound             []binding
	chosenFor, chosen [3]int // the last global size without a local one, and its LocalSize
}

// binding is what the driver last got for a parameter, so that a loop sets only what changes.
type binding struct {
	object *object // handles are reused, so they do not tell objects apart
	value  []byte
	valid  bool
}

// Range is the work-items of a launch, in its first Dims dimensions.
type Range struct {
	Dims                  int
	Global, Local, Offset [3]int // with Local all zero, Kernel.LocalSize chooses it
}

// Global returns the Range of one to three global sizes.
func Global(sizes ...int) Range {
	r := Range{Dims: len(sizes)}
	copy(r.Global[:], sizes)
	return r
}

// Launch enqueues a kernel. A global size of zero runs nothing.
func (q *Queue) Launch(k *Kernel, r Range, args []Arg, s Sync) error {
	// A launch behind a user event might wait for one that is made to wait for it.
	if q.acc.adapter.miscountsLaunches && !q.acc.hadUserEvent.Load() {
		return q.launchApart(k, r, args, s)
	}
	return q.launch(k, r, args, s)
}

func (q *Queue) launch(k *Kernel, r Range, args []Arg, s Sync) error {
	c := q.begin(s)
	k.object.mu.Lock()
	defer k.object.mu.Unlock()
	empty, err := k.complete(&r)
	c.fail(err)
	if c.err == nil {
		k.bind(&c, args)
	}
	if !empty {
		global, local, offset := c.triple(0, r.Global), c.triple(1, r.Local), c.triple(2, r.Offset)
		c.call(cl.EnqueueNDRangeKernel, k.object.handle, uintptr(r.Dims), offset, global, local)
	}
	if err := c.end(); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	return nil
}

func (k *Kernel) bind(c *command, args []Arg) {
	switch {
	case k.object.handle == 0:
		c.fail(kindKernel.released())
	case k.acc != c.queue.acc:
		c.fail(errors.New("it belongs to another accelerator"))
	case len(args) != len(k.Params):
		names := make([]string, len(k.Params))
		for i, p := range k.Params {
			names[i] = p.Name
		}
		c.fail(fmt.Errorf("takes %d arguments, got %d: (%s)", len(k.Params), len(args), strings.Join(names, ", ")))
	}
	local := k.LocalMemory
	for i := 0; i < len(args) && c.err == nil; i++ {
		k.bindOne(c, i, &args[i])
		if c.err != nil {
			c.err = fmt.Errorf("argument %d (%s %s): %w", i+1, k.Params[i].Type, k.Params[i].Name, c.err)
		}
		if args[i].class == argLocal {
			local += int64(args[i].size)
		}
	}
	// PoCL aborts the process on this instead of refusing.
	if most := k.acc.device.LocalMemory; local > most {
		c.fail(fmt.Errorf("needs %d bytes of local memory, and %s has %d", local, k.acc.ID(), most))
	}
}

func (k *Kernel) bindOne(c *command, i int, arg *Arg) {
	if !k.Params[i].accepts(arg.class) {
		c.fail(fmt.Errorf("cannot take %s", argNames[arg.class]))
		return
	}
	var (
		word   = arg.bits
		size   = 8
		object *object
	)
	switch arg.class {
	case argValue:
		size = arg.size
	case argLocal:
		word = uint64(arg.size)
	case argBuffer, argImage:
		word = uint64(c.buffer(arg.buffer, 0, 0))
		object = &arg.buffer.block.object
	case argSampler:
		handle, err := arg.object.get()
		c.fail(err)
		word, object = uint64(handle), arg.object
	}
	value := (*[8]byte)(unsafe.Pointer(&word))[:min(size, 8)]
	if arg.data != nil {
		value = unsafe.Slice(arg.data, size)
	}
	b := &k.bound[i]
	unchanged := b.valid && b.object == object && bytes.Equal(b.value, value)
	if c.err != nil || unchanged {
		return
	}
	b.object = object
	b.value = append(b.value[:0], value...)
	address := cl.Addr(unsafe.SliceData(b.value))
	if arg.class == argLocal {
		size, address = arg.size, 0
	}
	err := cl.SetKernelArg.CallWithHeap(k.object.handle, uintptr(i), uintptr(size), address)
	c.fail(k.acc.failed(err))
	b.valid = c.err == nil
}
