package graph

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"unsafe"
)

// An Array is host data, little-endian and in C order.
type Array struct {
	Type     Type   `msgpack:"t"`
	ItemSize int    `msgpack:"i,omitempty"` // bytes of one item, for Record only
	Shape    []int  `msgpack:"s"`
	Data     []byte `msgpack:"d,omitempty"`
	// Key is an optional hash of the content. A device may keep an array that
	// has one between batches.
	Key string `msgpack:"k,omitempty"`
	// Packed, if set for an input of an executor's request, has the device decode it. The bytes of each array
	// then start with a chunk of HDF5's bitshuffle-LZ4 filter, with elements of this type: see [PlaceChunk].
	Packed Type `msgpack:"p,omitempty"`
}

// ElementSize returns the bytes of one element or record.
func (a Array) ElementSize() int {
	if a.Type == Record {
		return a.ItemSize
	}
	return a.Type.Size()
}

// Len returns the number of elements in one array of this shape, or -1 if a
// dimension is negative or the product overflows.
func (a Array) Len() int64 { return product(1, a.Shape) }

// Size returns the bytes of one array of this type and shape, whatever Data
// holds, or -1 as Len does.
func (a Array) Size() int64 { return product(a.ElementSize(), a.Shape) }

func product(unit int, shape []int) int64 {
	if unit < 0 {
		return -1
	}
	total := uint64(unit)
	for _, d := range shape {
		hi, lo := bits.Mul64(total, uint64(d))
		if d < 0 || hi != 0 || lo > math.MaxInt64 {
			return -1
		}
		total = lo
	}
	return int64(total)
}

// Element is a Go type that has an OpenCL element type.
type Element interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

var elementTypes = [...]Type{
	reflect.Int8: Char, reflect.Uint8: UChar, reflect.Int16: Short, reflect.Uint16: UShort,
	reflect.Int32: Int32, reflect.Uint32: UInt32, reflect.Int64: Long, reflect.Uint64: ULong,
	reflect.Float32: Float32, reflect.Float64: Double,
}

func typeOf[T Element]() Type { return elementTypes[reflect.TypeFor[T]().Kind()] }

func bytesOf[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(data[0])))
}

// ArrayOf wraps data without copying it. No shape means one dimension.
func ArrayOf[T Element](data []T, shape ...int) Array {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	return Array{Type: typeOf[T](), Shape: shape, Data: bytesOf(data)}
}

// Elements returns all of a's Data as a slice, without a copy where it is
// aligned. Half arrays are read as their uint16 bits.
func Elements[T Element](a Array) ([]T, error) {
	t := typeOf[T]()
	halfBits := a.Type == Half && t == UShort
	if t != a.Type.Stored() && !halfBits {
		return nil, fmt.Errorf("the array holds %s, not %s", a.Type, t)
	}
	n := len(a.Data) / t.Size()
	if n*t.Size() != len(a.Data) {
		return nil, fmt.Errorf("%d bytes are not a whole number of %s elements", len(a.Data), t)
	}
	if p := unsafe.Pointer(unsafe.SliceData(a.Data)); uintptr(p)%uintptr(t.Size()) == 0 {
		return unsafe.Slice((*T)(p), n), nil
	}
	aligned := make([]T, n)
	copy(bytesOf(aligned), a.Data)
	return aligned, nil
}
