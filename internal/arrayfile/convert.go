package arrayfile

import (
	"fmt"
	"io"
	"math"
	"math/bits"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// checkType decides whether the stored type can become the input's.
func (f *File) checkType() error {
	from, in := f.from, f.input
	if in.Type == graph.Record {
		if from.kind != 'V' {
			return fmt.Errorf("it holds %s, but %s takes records: a NumPy structured array, whose dtype is made with align=True", from, in.Name)
		}
		return nil
	}
	to := dtypeOf(in.Type)
	switch {
	case from.kind == 'V':
		return fmt.Errorf("it is a structured array, but %s takes %s; declare %[1]s as record, or save one field", in.Name, in.Type)
	case from.kind == 'c':
		return fmt.Errorf("it holds %s, but %s takes %s; declare %[2]s with a last axis of 2, for the real and imaginary parts", from, in.Name, in.Type)
	case casts[from.code()] == nil:
		return fmt.Errorf("it holds %s, but %s takes %s; convert it with astype(np.%s) and save it again", from, in.Name, in.Type, to)
	case from.code() == to.code():
		return nil
	case (in.Type == graph.Unorm8 || in.Type == graph.Unorm16) && (from.kind == 'f' || from.size <= 2):
		// The numbers might fit, but white would no longer be 1.0.
		return fmt.Errorf("it holds %s, but %s takes %s, which is %s with %d for 1.0; scale the data, or declare a type that matches it",
			from, in.Name, in.Type, to, 1<<(8*to.size)-1)
	}
	f.notes = append(f.notes, fmt.Sprintf("%s is converted to %s", from, in.Type))
	return nil
}

// splitComplex makes pairs of complex numbers, which is how kernels take them: as float2 or double2.
func (f *File) splitComplex() {
	if f.from.kind != 'c' || f.input.Last != 2 {
		return
	}
	f.notes = append(f.notes, fmt.Sprintf("%s is read as pairs of real and imaginary parts", f.from))
	f.Shape = append(f.Shape, 2)
	f.from.kind, f.from.size = 'f', f.from.size/2
	for i := range f.from.swaps {
		f.from.swaps[i].count = 1
	}
}

// converter takes a file's elements and writes the input's.
type converter struct {
	file     *File
	w        io.Writer
	direct   bool // nothing changes
	cast     cast // nil where only the byte order changes
	to       dtype
	in, out  []byte
	seen     int64 // elements
	written  int64 // bytes
	writeErr error // from w, and so no fault of the file
}

// newConverter takes count elements, from the first on.
func newConverter(f *File, first, count int64, w io.Writer) *converter {
	c := &converter{file: f, w: w, seen: first}
	items := int(max(1, min(count, int64(threshold.ConvertElements*8/max(8, f.from.size)))))
	if f.input.Type != graph.Record {
		c.to = dtypeOf(f.input.Type)
		if c.to.code() != f.from.code() {
			c.cast, c.out = casts[f.from.code()], aligned(items*c.to.size)
		}
	}
	c.direct = c.cast == nil && f.from.swaps == nil
	if !c.direct {
		c.in = aligned(items * f.from.size)[:0]
	}
	return c
}

func (c *converter) Write(p []byte) (int, error) {
	if c.direct {
		return len(p), c.emit(p)
	}
	for rest := p; len(rest) > 0; {
		n := min(len(rest), cap(c.in)-len(c.in))
		c.in, rest = append(c.in, rest[:n]...), rest[n:]
		if len(c.in) == cap(c.in) {
			if err := c.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (c *converter) flush() error {
	from, data := c.file.from, c.in
	if len(data) == 0 {
		return nil
	}
	items := len(data) / from.size
	if from.swaps != nil && from.kind != 'V' {
		reverseEach(data, from.size)
	} else if from.swaps != nil {
		swap{size: from.size, count: items, inner: from.swaps}.toLittleEndian(data)
	}
	if c.cast != nil {
		out := c.out[:items*c.to.size]
		if m := c.cast(c.to, out, data); m != nil {
			return fmt.Errorf("the value %s at index %s does not fit %s, which takes %s",
				m.value, FormatShape(unravel(c.seen+int64(m.index), c.file.Shape)), c.file.input.Name, c.file.input.Type)
		}
		data = out
	}
	c.in, c.seen = c.in[:0], c.seen+int64(items)
	return c.emit(data)
}

// reverseEach turns round the bytes of each number of 2, 4 or 8 bytes.
func reverseEach(data []byte, size int) {
	switch size {
	case 2:
		numbers := view[uint16](data)
		for i, n := range numbers {
			numbers[i] = bits.ReverseBytes16(n)
		}
	case 4:
		numbers := view[uint32](data)
		for i, n := range numbers {
			numbers[i] = bits.ReverseBytes32(n)
		}
	case 8:
		numbers := view[uint64](data)
		for i, n := range numbers {
			numbers[i] = bits.ReverseBytes64(n)
		}
	}
}

func (c *converter) emit(p []byte) error {
	var n int
	n, c.writeErr = c.w.Write(p)
	c.written += int64(n)
	return c.writeErr
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type number interface{ integer | float32 | float64 }

// cast fills dst, whose type is to, from src. It stops at a value that does not fit.
type cast func(to dtype, dst, src []byte) *misfit

type misfit struct {
	index int
	value string
}

// casts is keyed by the code of the source type.
var casts = map[string]cast{
	"b1": castFrom[uint8],
	"i1": castFrom[int8], "i2": castFrom[int16], "i4": castFrom[int32], "i8": castFrom[int64],
	"u1": castFrom[uint8], "u2": castFrom[uint16], "u4": castFrom[uint32], "u8": castFrom[uint64],
	"f2": castFromHalf, "f4": castFrom[float32], "f8": castFrom[float64],
}

func castFromHalf(to dtype, dst, src []byte) *misfit {
	wide := aligned(2 * len(src))
	floats := view[float32](wide)
	for i := range floats {
		floats[i] = float32(graph.Half.Get(src[2*i:]).Float())
	}
	return castFrom[float32](to, dst, wide)
}

func castFrom[S number](to dtype, dst, data []byte) *misfit {
	src := view[S](data)
	var n int
	switch to.code() {
	case "i1":
		n = exact(view[int8](dst), src)
	case "i2":
		n = exact(view[int16](dst), src)
	case "i4":
		n = exact(view[int32](dst), src)
	case "i8":
		n = exact(view[int64](dst), src)
	case "u1":
		n = exact(dst, src)
	case "u2":
		n = exact(view[uint16](dst), src)
	case "u4":
		n = exact(view[uint32](dst), src)
	case "u8":
		n = exact(view[uint64](dst), src)
	case "f2":
		n = roundedToHalf(dst, src)
	case "f4":
		n = rounded(view[float32](dst), src)
	case "f8":
		n = rounded(view[float64](dst), src)
	}
	if n < len(src) {
		return &misfit{n, fmt.Sprint(src[n])}
	}
	return nil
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

// aligned allocates bytes that view can take.
func aligned(size int) []byte {
	words := make([]uint64, (size+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), size)
}

// view reads bytes as numbers. Every supported host is little-endian.
func view[T number](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(T(0))))
}
