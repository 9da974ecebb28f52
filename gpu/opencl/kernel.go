package opencl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Space is an OpenCL address space.
type Space uint8

// The address spaces, in the order of their OpenCL constants. Parameters passed
// by value are in SpacePrivate.
const (
	SpaceGlobal Space = iota
	SpaceLocal
	SpaceConstant
	SpacePrivate
)

// Param is one parameter of a kernel.
type Param struct {
	Name string
	// Type is the name in the source without qualifiers, such as "float4*",
	// "uint" or "image2d_t". A typedef keeps its own name.
	Type   string
	Space  Space
	Const  bool   // of what a pointer points to
	Access Access // of an image
}

// Pointer reports whether the parameter is a pointer.
func (p Param) Pointer() bool { return strings.HasSuffix(p.Type, "*") }

// KernelInfo is a kernel's signature and its needs on one device.
type KernelInfo struct {
	Name   string
	Params []Param
	// Attributes is what the driver tells of the kernel's __attribute__ list, such as
	// "reqd_work_group_size(4,1,1)". A driver may leave any of them out.
	Attributes string
	// RequiredLocal is reqd_work_group_size, or zeros.
	RequiredLocal     [3]int
	MaxWorkGroupSize  int
	PreferredMultiple int
	// LocalMemory is the bytes of local memory that the kernel takes without its arguments.
	LocalMemory int64
}

func (a *Accelerator) describeKernel(name string, handle uintptr) (KernelInfo, error) {
	k := &cl.Getter{Func: cl.GetKernelInfo, Of: []uintptr{handle}}
	g := &cl.Getter{Func: cl.GetKernelWorkGroupInfo, Of: []uintptr{handle, a.device.id}}
	info := KernelInfo{
		Name:              name,
		Params:            make([]Param, k.Int(cl.KernelNumArgs)),
		Attributes:        k.Text(cl.KernelAttributes),
		RequiredLocal:     g.Sizes(cl.KernelRequiredSize),
		MaxWorkGroupSize:  int(g.Int(cl.KernelWorkGroupSize)),
		PreferredMultiple: int(g.Int(cl.KernelPreferredMultiple)),
		LocalMemory:       g.Int(cl.KernelLocalMemory),
	}
	if info.LocalMemory <= a.adapter.LocalOverhead {
		info.LocalMemory = 0
	}
	arg := &cl.Getter{Func: cl.GetKernelArgInfo, Err: cmp.Or(k.Err, g.Err)}
	for i := range info.Params {
		arg.Of = []uintptr{handle, uintptr(i)}
		p := Param{
			Name:  a.adapter.sourceName(arg.Text(cl.ArgName)),
			Type:  arg.Text(cl.ArgTypeName),
			Space: Space(arg.Int(cl.ArgAddress) - cl.ArgAddressGlobal),
		}
		p.Const = p.Space == SpaceConstant || arg.Int(cl.ArgTypeQualifier)&cl.ArgTypeConst != 0
		switch arg.Int(cl.ArgAccess) {
		case cl.ArgAccessReadOnly:
			p.Access = ReadOnly
		case cl.ArgAccessWriteOnly:
			p.Access = WriteOnly
		}
		info.Params[i] = p
	}
	return info, a.failed(arg.Err)
}

// Arg is a kernel argument. Make one with Scalar, Bytes, Local, or the Arg
// method of a buffer, image or sampler. The zero Arg is a null pointer.
type Arg struct {
	class  argClass
	size   int     // of a value or of local memory
	bits   uint64  // a value of up to eight bytes
	data   *byte   // a longer value
	buffer *Buffer // or an image's
	object *object // a sampler
}

type argClass uint8

const (
	argNull argClass = iota
	argValue
	argLocal
	argBuffer
	argImage
	argSampler
)

// Element is a Go type with the layout of an OpenCL scalar.
type Element interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// Scalar passes a number. T must be the parameter's type: int32 for an int.
func Scalar[T Element](v T) Arg {
	arg := Arg{class: argValue, size: int(unsafe.Sizeof(v))}
	*(*T)(unsafe.Pointer(&arg.bits)) = v
	return arg
}

// Bytes passes a scalar, vector or struct by value. Launch copies it.
func Bytes(value []byte) Arg {
	return Arg{class: argValue, size: len(value), data: unsafe.SliceData(value)}
}

// Local gives a local pointer size bytes in each work-group.
func Local(size int) Arg { return Arg{class: argLocal, size: size} }

// Arg passes the buffer to a global or constant pointer. A nil buffer is a null pointer.
func (b *Buffer) Arg() Arg {
	if b == nil {
		return Arg{}
	}
	return Arg{class: argBuffer, buffer: b}
}

// accepts catches the mix-ups on which drivers crash, such as a number taken for a handle.
func (p Param) accepts(class argClass) bool {
	switch {
	case p.Space == SpaceLocal:
		return class == argLocal
	case p.Pointer():
		return class == argBuffer || class == argNull
	case p.Space != SpacePrivate:
		return class == argImage
	}
	return class == argSampler || class == argValue && p.Type != "sampler_t"
}

var argNames = [...]string{argNull: "null", argValue: "a value", argLocal: "local memory", argBuffer: "a buffer", argImage: "an image", argSampler: "a sampler"}

// Kernel is a function of a program, and lives as long as the Program does.
// Any number of goroutines may launch it at once.
type Kernel struct {
	KernelInfo
	object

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
	c := q.begin(s)
	k.mu.Lock()
	defer k.mu.Unlock()
	empty, err := k.complete(&r)
	c.fail(err)
	if c.err == nil {
		k.bind(&c, args)
	}
	if !empty {
		global, local, offset := c.triple(0, r.Global), c.triple(1, r.Local), c.triple(2, r.Offset)
		c.call(cl.EnqueueNDRangeKernel, k.handle, uintptr(r.Dims), offset, global, local)
	}
	if err := c.end(); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	return nil
}

func (k *Kernel) bind(c *command, args []Arg) {
	switch {
	case k.handle == 0:
		c.fail(kindKernel.released())
	case k.acc != c.acc:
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
		if k.bindOne(c, i, &args[i]); c.err != nil {
			c.err = fmt.Errorf("argument %d (%s %s): %w", i+1, k.Params[i].Type, k.Params[i].Name, c.err)
		} else if args[i].class == argLocal {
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
		word, object = uint64(c.buffer(arg.buffer, 0, 0)), &arg.buffer.block.object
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
	if c.err != nil || b.valid && b.object == object && bytes.Equal(b.value, value) {
		return
	}
	b.object, b.value = object, append(b.value[:0], value...)
	address := cl.Addr(unsafe.SliceData(b.value))
	if arg.class == argLocal {
		size, address = arg.size, 0
	}
	c.fail(k.acc.failed(c.frame.Call(cl.SetKernelArg, k.handle, uintptr(i), uintptr(size), address)))
	b.valid = c.err == nil
}
