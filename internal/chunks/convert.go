package chunks

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// A Cast fills dst from little-endian elements. It stops at a value that does not fit.
type Cast func(dst, src []byte) *Misfit

// A Misfit is a value that an input's type cannot hold.
type Misfit struct {
	Index int // among those that were cast
	Value string
}

// In returns the error of a misfit that has an index in its array.
func (m *Misfit) In(index []int, input string, to graph.Type) error {
	return fmt.Errorf("the value %s at index %s does not fit %s, which takes %s", m.Value, FormatShape(index), input, to)
}

// CastTo returns the conversion to an input's type, or nil if there is none.
func (t Type) CastTo(to graph.Type) Cast {
	if t.Is(to) {
		return func(dst, src []byte) *Misfit {
			copy(dst, src)
			return nil
		}
	}
	if from := casts[t.Code()]; from != nil {
		return from(TypeOf(to))
	}
	return nil
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type number interface{ integer | float32 | float64 }

// casts is keyed by the code of the source type.
var casts = map[string]func(to Type) Cast{
	"b1": castFrom[uint8],
	"i1": castFrom[int8], "i2": castFrom[int16], "i4": castFrom[int32], "i8": castFrom[int64],
	"u1": castFrom[uint8], "u2": castFrom[uint16], "u4": castFrom[uint32], "u8": castFrom[uint64],
	"f4": castFrom[float32], "f8": castFrom[float64],
	"f2": castThroughFloat(func(b []byte) float32 { return float32(graph.Half.Get(b).Float()) }),
	"E2": castThroughFloat(func(b []byte) float32 { return math.Float32frombits(uint32(b[0])<<16 | uint32(b[1])<<24) }),
}

// castThroughFloat is castFrom for a type of two bytes that Go lacks.
func castThroughFloat(widen func([]byte) float32) func(Type) Cast {
	return func(to Type) Cast {
		narrow := castFrom[float32](to)
		return func(dst, src []byte) *Misfit {
			wide := scratch.Borrow(2 * int64(len(src)))
			defer wide.Release()
			floats := view[float32](wide.Bytes)
			for i := range floats {
				floats[i] = widen(src[2*i:])
			}
			return narrow(dst, wide.Bytes)
		}
	}
}

func castFrom[S number](to Type) Cast {
	switch to.Code() {
	case "i1":
		return castBy(exact[int8, S])
	case "i2":
		return castBy(exact[int16, S])
	case "i4":
		return castBy(exact[int32, S])
	case "i8":
		return castBy(exact[int64, S])
	case "u1":
		return castBy(exact[uint8, S])
	case "u2":
		return castBy(exact[uint16, S])
	case "u4":
		return castBy(exact[uint32, S])
	case "u8":
		return castBy(exact[uint64, S])
	case "f2":
		return castBy(roundedToHalf[S])
	case "f4":
		return castBy(rounded[float32, S])
	}
	return castBy(rounded[float64, S])
}

func castBy[D, S number](convert func(dst []D, src []S) int) Cast {
	return func(dst, data []byte) *Misfit {
		src := view[S](data)
		if n := convert(view[D](dst), src); n < len(src) {
			return &Misfit{n, fmt.Sprint(src[n])}
		}
		return nil
	}
}

// exact converts up to the first value that D cannot hold, and returns its index.
func exact[D integer, S number](dst []D, src []S) int {
	// Some processors saturate, and D's greatest value may round back to the
	// float just past it.
	limit := math.Inf(1)
	if one := S(1); one/2 > 0 {
		width := 8 * int(unsafe.Sizeof(D(0)))
		if ^D(0) < 0 {
			width--
		}
		limit = math.Ldexp(1, width)
	}
	for i, s := range src {
		d := D(s)
		if S(d) != s || (d < 0) != (s < 0) || float64(s) >= limit {
			return i
		}
		dst[i] = d
	}
	return len(src)
}

// rounded converts up to the first finite value that would become infinite.
func rounded[D float32 | float64, S number](dst []D, src []S) int {
	for i, s := range src {
		dst[i] = D(s)
		if math.IsInf(float64(dst[i]), 0) && !math.IsInf(float64(s), 0) {
			return i
		}
	}
	return len(src)
}

func roundedToHalf[S number](dst []byte, src []S) int {
	for i, s := range src {
		if graph.Half.Put(dst[2*i:], graph.Float(float64(s))) != nil {
			return i
		}
	}
	return len(src)
}

// view reads bytes as numbers. Every supported host is little-endian.
func view[T number](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}
