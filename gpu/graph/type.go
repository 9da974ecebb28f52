package graph

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// Type is an array's element type. The numbers are a stored format.
type Type uint8

// The element types, named as in OpenCL C. Int32, UInt32 and Float32 are its
// int, uint and float, since Int, Uint and Float make a [Value].
const (
	Char Type = iota + 1
	UChar
	Short
	UShort
	Int32
	UInt32
	Long
	ULong
	Half
	Float32
	Double
	Record  // opaque items of Array.ItemSize bytes
	Unorm8  // image channels stored as uchar and read as 0 to 1
	Unorm16 // the same, stored as ushort
)

var (
	typeNames = [...]string{"", "char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half", "float", "double", "record", "unorm8", "unorm16"}
	typeSizes = [...]int{0, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8, 0, 1, 2}
)

// ParseType returns the type that job files call name.
func ParseType(name string) (Type, bool) {
	i := max(slices.Index(typeNames[:], name), 0)
	return Type(i), i > 0
}

// Valid reports whether t is one of the element types.
func (t Type) Valid() bool { return t >= Char && t <= Unorm16 }

func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("type %d", uint8(t))
	}
	return typeNames[t]
}

// Size returns the bytes of one element. It is zero for Record.
func (t Type) Size() int {
	if !t.Valid() {
		return 0
	}
	return typeSizes[t]
}

// IsFloat reports whether t is Half, Float32 or Double.
func (t Type) IsFloat() bool { return t >= Half && t <= Double }

// IsSigned reports whether t is a signed integer type.
func (t Type) IsSigned() bool { return t == Char || t == Short || t == Int32 || t == Long }

// Stored returns the type that holds t's elements in host memory.
func (t Type) Stored() Type {
	switch t {
	case Unorm8:
		return UChar
	case Unorm16:
		return UShort
	default:
		return t
	}
}

// Put writes v to the first Size bytes of dst. It refuses a value that t cannot
// hold, and for a float type an integer whose division dropped a remainder.
func (t Type) Put(dst []byte, v Value) error {
	bits, err := t.encode(expr.Value(v))
	if err != nil {
		return err
	}
	putBits(dst, t.Size(), bits)
	return nil
}

func putBits(dst []byte, size int, bits uint64) {
	switch size {
	case 1:
		dst[0] = byte(bits)
	case 2:
		binary.LittleEndian.PutUint16(dst, uint16(bits))
	case 4:
		binary.LittleEndian.PutUint32(dst, uint32(bits))
	default:
		binary.LittleEndian.PutUint64(dst, bits)
	}
}

func (t Type) encode(v expr.Value) (uint64, error) {
	if t.IsFloat() {
		return t.encodeFloat(v)
	}
	if t.Size() == 0 {
		return 0, fmt.Errorf("a %s is not a number", t)
	}
	whole, err := v.Whole()
	if err != nil {
		return 0, fmt.Errorf("%s does not fit %s: %w", v, t, err)
	}
	least, most := int64(0), uint64(math.MaxUint64)>>(64-8*t.Size())
	if t.IsSigned() {
		most >>= 1
		least = ^int64(most)
	}
	tooSmall := whole.Negative() && int64(whole.Bits) < least
	tooLarge := !whole.Negative() && whole.Bits > most
	if tooSmall || tooLarge {
		return 0, fmt.Errorf("%s does not fit %s, which holds %d to %d", v, t, least, most)
	}
	return whole.Bits, nil
}

func (t Type) encodeFloat(v expr.Value) (uint64, error) {
	f, err := v.Real()
	if err != nil {
		return 0, err
	}
	bits, infinite := math.Float64bits(f), false
	switch t {
	case Half:
		bits = uint64(toHalf(f))
		infinite = bits&0x7fff == halfInfinity
	case Float32:
		bits = uint64(math.Float32bits(float32(f)))
		infinite = math.IsInf(float64(float32(f)), 0)
	default:
	}
	if infinite && !math.IsInf(f, 0) {
		return 0, fmt.Errorf("%s is too large for %s", v, t)
	}
	return bits, nil
}

// Get reads one element from the start of src. For Record it is not Valid.
func (t Type) Get(src []byte) Value {
	var raw [8]byte
	copy(raw[:], src[:t.Size()])
	bits := binary.LittleEndian.Uint64(raw[:])
	switch {
	case t.Size() == 0:
		return Value{}
	case t == Half:
		return Float(fromHalf(uint16(bits)))
	case t == Float32:
		return Float(float64(math.Float32frombits(uint32(bits))))
	case t == Double:
		return Float(math.Float64frombits(bits))
	case t.IsSigned():
		spare := 64 - 8*t.Size()
		return Int(int64(bits<<spare) >> spare)
	default:
		return Uint(bits)
	}
}

const halfInfinity = 0x7c00

// toHalf rounds f once, to the nearest binary16 with ties to even.
func toHalf(f float64) uint16 {
	sign := uint16(math.Float64bits(f)>>48) & 0x8000
	f = math.Abs(f)
	switch {
	case math.IsNaN(f):
		return sign | halfInfinity | 0x200
	case f >= 65520:
		return sign | halfInfinity
	}
	exponent := max(math.Ilogb(f), -14)
	// The leading bit, and a carry out of the rounding, add into the exponent.
	return sign | (uint16(exponent+14)<<10 + uint16(math.RoundToEven(math.Ldexp(f, 10-exponent))))
}

func fromHalf(h uint16) float64 {
	exponent, fraction := int(h>>10&31), float64(h&0x3ff)
	f := math.Ldexp(1024+fraction, exponent-25)
	switch {
	case exponent == 0:
		f = math.Ldexp(fraction, -24)
	case exponent == 31 && fraction == 0:
		f = math.Inf(1)
	case exponent == 31:
		f = math.NaN()
	}
	if h&0x8000 != 0 {
		return -f
	}
	return f
}
