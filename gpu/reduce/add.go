package reduce

import (
	"math"
	"math/bits"

	"github.com/clfleet/clfleet/gpu/graph"
)

type (
	integer interface {
		int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
	}
	float interface{ float32 | float64 }
)

func seeksExtreme(op graph.Op) bool { return op == graph.Min || op == graph.Max || seeksJob(op) }
func seeksJob(op graph.Op) bool     { return op == graph.Argmin || op == graph.Argmax }
func seeksLeast(op graph.Op) bool   { return op == graph.Min || op == graph.Argmin }
func needsSquares(op graph.Op) bool { return op == graph.Var || op == graph.Std }

// adderFor returns the function that adds portions of an array's elements.
func adderFor(op graph.Op, a graph.Array) func(portion) {
	switch a.Type.Stored() {
	case graph.Char:
		return integerAdder[int8](op, a)
	case graph.UChar:
		return integerAdder[uint8](op, a)
	case graph.Short:
		return integerAdder[int16](op, a)
	case graph.UShort:
		return integerAdder[uint16](op, a)
	case graph.Int32:
		return integerAdder[int32](op, a)
	case graph.UInt32:
		return integerAdder[uint32](op, a)
	case graph.Long:
		return integerAdder[int64](op, a)
	case graph.ULong:
		return integerAdder[uint64](op, a)
	case graph.Half:
		return floatAdder[float32](op, widen(a))
	case graph.Float32:
		return floatAdder[float32](op, a)
	default:
		return floatAdder[float64](op, a)
	}
}

func widen(halves graph.Array) graph.Array {
	floats := make([]float32, len(halves.Data)/2)
	for i := range floats {
		floats[i] = float32(graph.Half.Get(halves.Data[2*i:]).Float())
	}
	return graph.ArrayOf(floats)
}

// valuesOf panics where the caller of Add has given an array that is not whole, or holds records.
func valuesOf[T graph.Element](a graph.Array) []T {
	values, err := graph.Elements[T](a)
	if err != nil {
		panic(err)
	}
	return values
}

// ofJob returns the elements that the nth job of a portion has in it.
func ofJob[T graph.Element](p *portion, values []T, nth int64) []T {
	return values[p.from+nth*p.total.rowLength:][:p.width]
}

func integerAdder[T integer](op graph.Op, a graph.Array) func(portion) {
	values, size := valuesOf[T](a), a.Type.Size()
	if seeksExtreme(op) {
		var signBit uint64
		if a.Type.IsSigned() {
			signBit = 1 << 63
		}
		flip := signBit ^ flipFor(op)
		return func(p portion) { addExtremes(p, values, func(v T) uint64 { return uint64(v) ^ flip }) }
	}
	return func(p portion) {
		if size <= 4 {
			addSmall(p, values)
		} else {
			addLarge(p, values)
		}
		switch {
		case !needsSquares(op):
		case size <= 2:
			addSmallSquares(p, values)
		default:
			addLargeSquares(p, values)
		}
	}
}

// addSmall adds integers that fit in one digit.
func addSmall[T integer](p portion, values []T) {
	to := p.block(sums).digit(0)[p.element:][:p.width]
	for job := range p.jobs {
		for i, v := range ofJob(&p, values, job)[:len(to)] {
			to[i] += int64(v)
		}
	}
}

func addSmallSquares[T integer](p portion, values []T) {
	to := p.block(squares).digit(0)[p.element:][:p.width]
	for job := range p.jobs {
		for i, v := range ofJob(&p, values, job)[:len(to)] {
			to[i] += int64(v) * int64(v)
		}
	}
}

func signAndMagnitude[T integer](v T) (int64, uint64) {
	if v < 0 {
		return -1, -uint64(v)
	}
	return 1, uint64(v)
}

func addLarge[T integer](p portion, values []T) {
	t := p.block(sums)
	for job := range p.jobs {
		for i, v := range ofJob(&p, values, job) {
			sign, magnitude := signAndMagnitude(v)
			t.add(p.element+i, sign, magnitude, 0)
		}
	}
}

func addLargeSquares[T integer](p portion, values []T) {
	t := p.block(squares)
	for job := range p.jobs {
		for i, v := range ofJob(&p, values, job) {
			_, magnitude := signAndMagnitude(v)
			t.addSquare(p.element+i, magnitude, 0)
		}
	}
}

// addSquare adds the square of magnitude × 2^exponent to an element.
func (t *block) addSquare(element int, magnitude uint64, exponent int) {
	high, low := bits.Mul64(magnitude, magnitude)
	t.add(element, 1, low, 2*exponent)
	if high != 0 {
		t.add(element, 1, high, 2*exponent+64)
	}
}

// The extreme that is sought has the greatest key, and of equal keys the lowest
// job has the greatest job word. An element starts below all of them, at zero.

func flipFor(op graph.Op) uint64 {
	if seeksLeast(op) {
		return math.MaxUint64
	}
	return 0
}

// floatKey puts NaN above all. Unless zeros tie, the negative one is the lesser.
func floatKey(v float64, flip uint64, zerosTie bool) uint64 {
	if math.IsNaN(v) {
		return math.MaxUint64
	}
	if zerosTie && v == 0 {
		v = 0
	}
	word := math.Float64bits(v)
	return word ^ (uint64(int64(word)>>63) | 1<<63) ^ flip
}

// floatOf is the inverse of floatKey.
func floatOf(key, flip uint64) float64 {
	if key == math.MaxUint64 {
		return math.NaN()
	}
	key ^= flip
	return math.Float64frombits(key ^ (^uint64(int64(key)>>63) | 1<<63))
}

func addExtremes[T graph.Element](p portion, values []T, keyOf func(T) uint64) {
	t := p.block(extremes)
	t.cover(0, 1)
	withJobs := seeksJob(p.total.info.Op)
	if withJobs {
		t.cover(0, 2)
	}
	for job := range p.jobs {
		var word uint64
		if withJobs {
			word = ^uint64(p.job + job)
		}
		for i, v := range ofJob(&p, values, job) {
			t.keep(p.element+i, keyOf(v), word)
		}
	}
}
