package differ

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"
)

// An element is the type of an array's items.
type element struct {
	name  string // in a job file
	descr string // in a .npy file
	size  int
	kind  elementKind
}

type elementKind int

const (
	signed elementKind = iota
	unsigned
	floating
	normalized // stored as unsigned, and seen by kernels as 0 to 1
	opaque
)

var (
	charType    = &element{"char", "|i1", 1, signed}
	ucharType   = &element{"uchar", "|u1", 1, unsigned}
	shortType   = &element{"short", "<i2", 2, signed}
	ushortType  = &element{"ushort", "<u2", 2, unsigned}
	intType     = &element{"int", "<i4", 4, signed}
	uintType    = &element{"uint", "<u4", 4, unsigned}
	longType    = &element{"long", "<i8", 8, signed}
	ulongType   = &element{"ulong", "<u8", 8, unsigned}
	halfType    = &element{"half", "<f2", 2, floating}
	floatType   = &element{"float", "<f4", 4, floating}
	doubleType  = &element{"double", "<f8", 8, floating}
	unorm8Type  = &element{"unorm8", "|u1", 1, normalized}
	unorm16Type = &element{"unorm16", "<u2", 2, normalized}
	// recordType is the struct item of basic.cl.
	recordType = &element{"record", "[('id', '<i4'), ('weight', '<f4'), ('tag', '<u8')]", 16, opaque}

	integerTypes = []*element{charType, ucharType, shortType, ushortType, intType, uintType, longType, ulongType}
	numberTypes  = slices.Concat(integerTypes, []*element{halfType, floatType, doubleType})
	allTypes     = slices.Concat(numberTypes, []*element{unorm8Type, unorm16Type, recordType})
)

// limits returns the least and greatest values of an integer type.
func (t *element) limits() (least, most *big.Int) {
	unused := 64 - 8*t.size
	if t.kind == signed {
		return big.NewInt(math.MinInt64 >> unused), big.NewInt(math.MaxInt64 >> unused)
	}
	return new(big.Int), new(big.Int).SetUint64(math.MaxUint64 >> unused)
}

// An array is little-endian and in C order.
type array struct {
	typ   *element
	shape []int
	data  []byte
}

func zeros(t *element, shape ...int) array {
	return array{t, shape, make([]byte, t.size*product(shape))}
}

func product(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

func (a array) len() int { return len(a.data) / a.typ.size }

// rows returns a range of the first axis, which shares a's data.
func (a array) rows(from, to int) array {
	row := a.typ.size * product(a.shape[1:])
	return array{a.typ, slices.Concat([]int{to - from}, a.shape[1:]), a.data[from*row : to*row]}
}

// stack joins arrays of one type and shape along a new first axis.
func stack(rows []array) array {
	whole := array{typ: rows[0].typ, shape: slices.Concat([]int{len(rows)}, rows[0].shape)}
	for _, row := range rows {
		whole.data = append(whole.data, row.data...)
	}
	return whole
}

func (a array) get(i int) number {
	var word [8]byte
	copy(word[:], a.data[i*a.typ.size:][:a.typ.size])
	bits := binary.LittleEndian.Uint64(word[:])
	unused := 64 - 8*a.typ.size
	switch {
	case a.typ == halfType:
		return float(fromHalf(uint16(bits)))
	case a.typ == floatType:
		return float(float64(math.Float32frombits(uint32(bits))))
	case a.typ == doubleType:
		return float(math.Float64frombits(bits))
	case a.typ.kind == signed:
		return integer(int(int64(bits) << unused >> unused))
	default:
		return number{integer: new(big.Int).SetUint64(bits)}
	}
}

// set stores a number, or raises a fault if it does not fit.
func (a array) set(i int, v number) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], a.typ.encode(v))
	copy(a.data[i*a.typ.size:], word[:a.typ.size])
}

func (t *element) encode(v number) uint64 {
	if t.kind != floating {
		whole := v.whole()
		least, most := t.limits()
		require(whole.Cmp(least) >= 0 && whole.Cmp(most) <= 0, "a number does not fit its type")
		if whole.Sign() < 0 {
			return uint64(whole.Int64())
		}
		return whole.Uint64()
	}
	x := v.real()
	bits, rounded := math.Float64bits(x), x
	switch t {
	case halfType:
		bits = uint64(toHalf(x))
		rounded = fromHalf(uint16(bits))
	case floatType:
		bits = uint64(math.Float32bits(float32(x)))
		rounded = float64(float32(x))
	}
	require(finite(rounded) || !finite(x), "a number is too large for its type")
	return bits
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

const halfInfinity = 0x7c00

func fromHalf(bits uint16) float64 {
	exponent, fraction := int(bits>>10&31), float64(bits&1023)
	x := math.Ldexp(1024+fraction, exponent-25)
	switch {
	case exponent == 0:
		x = math.Ldexp(fraction, -24)
	case exponent == 31 && fraction == 0:
		x = math.Inf(1)
	case exponent == 31:
		x = math.NaN()
	}
	if bits>>15 == 1 {
		return -x
	}
	return x
}

// toHalf searches the halves, which are in the order of their bits, for the nearest. A tie goes to the even one.
func toHalf(x float64) uint16 {
	switch {
	case math.IsNaN(x):
		return halfInfinity | 0x200
	case math.Signbit(x):
		return 0x8000 | toHalf(-x)
	case x >= 65520:
		return halfInfinity
	}
	below, above := uint16(0), uint16(halfInfinity)
	for above-below > 1 {
		if middle := (below + above) / 2; fromHalf(middle) <= x {
			below = middle
		} else {
			above = middle
		}
	}
	if tie := (fromHalf(below) + fromHalf(above)) / 2; x < tie || x == tie && below%2 == 0 {
		return below
	}
	return above
}
