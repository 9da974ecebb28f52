package opencl

import "unsafe"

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
