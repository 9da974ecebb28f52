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

// A portion is the same elements of consecutive jobs, which go to the same elements of one block.
type portion struct {
	editor         *editor
	first          int64 // of the total's elements
	element, width int   // in the block
	job, jobs      int64
	from           int64 // the first element's place among those that are being added
	step           int64 // from there to the next job's
}

func (p *portion) block(kind Kind) *block { return p.editor.block(kind, p.first) }

// An adder adds a portion of an array's elements.
type adder func(*portion)

// add cuts the elements of consecutive jobs, which start at an offset, into portions.
func (t *total) add(add adder, first, count, offset, step int64) error {
	short := &editor{total: t}
	for job, jobs := range t.axis.Runs(first, count) {
		start := t.axis.Row(job) * t.rowLength
		edit := func(e *editor, element, elements int64) {
			for at, n := range cutAt(blockElements, element, elements) {
				e.portion = portion{e, at, int(at % blockElements), int(n), job, jobs, offset + (job-first)*step + at - start, step}
				add(&e.portion)
			}
		}
		if t.rowLength <= pageElements {
			edit(short, start, t.rowLength)
		} else if err := t.editPages(start, t.rowLength, edit); err != nil {
			return err
		}
	}
	return short.close()
}

func adderFor(kinds []Kind, a graph.Array) adder {
	switch a.Type.Stored() {
	case graph.Char:
		return integerAdder[int8](kinds, a)
	case graph.UChar:
		return integerAdder[uint8](kinds, a)
	case graph.Short:
		return integerAdder[int16](kinds, a)
	case graph.UShort:
		return integerAdder[uint16](kinds, a)
	case graph.Int32:
		return integerAdder[int32](kinds, a)
	case graph.UInt32:
		return integerAdder[uint32](kinds, a)
	case graph.Long:
		return integerAdder[int64](kinds, a)
	case graph.ULong:
		return integerAdder[uint64](kinds, a)
	case graph.Half:
		return floatAdder[float32](kinds, widen(a))
	case graph.Float32:
		return floatAdder[float32](kinds, a)
	default:
		return floatAdder[float64](kinds, a)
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
	return values[p.from+nth*p.step:][:p.width]
}

func integerAdder[T integer](kinds []Kind, a graph.Array) adder {
	values, size := valuesOf[T](a), a.Type.Size()
	var signBit uint64
	if a.Type.IsSigned() {
		signBit = 1 << 63
	}
	return func(p *portion) {
		for _, kind := range kinds {
			switch flip := signBit ^ kind.Flip(); {
			case kind.IsExtreme():
				addExtremes(p, kind, values, func(v T) uint64 { return uint64(v) ^ flip })
			case kind == Sums && size <= 4:
				addSmall(p, values)
			case kind == Sums:
				addLarge(p, values)
			case size <= 2:
				addSmallSquares(p, values)
			default:
				addLargeSquares(p, values)
			}
		}
	}
}

// addSmall adds integers that fit in one digit.
func addSmall[T integer](p *portion, values []T) {
	to := p.block(Sums).digit(0)[p.element:][:p.width]
	array := func(job int64) []T { return ofJob(p, values, job)[:len(to)] }
	var job int64
	// Four at once take half the time, as most of that goes to storing the sums.
	for ; job+4 <= p.jobs; job += 4 {
		first, second, third, fourth := array(job), array(job+1), array(job+2), array(job+3)
		for i := range to {
			to[i] += int64(first[i]) + int64(second[i]) + int64(third[i]) + int64(fourth[i])
		}
	}
	for ; job < p.jobs; job++ {
		for i, v := range array(job) {
			to[i] += int64(v)
		}
	}
}

func addSmallSquares[T integer](p *portion, values []T) {
	to := p.block(Squares).digit(0)[p.element:][:p.width]
	for job := range p.jobs {
		for i, v := range ofJob(p, values, job)[:len(to)] {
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

func addLarge[T integer](p *portion, values []T) {
	t := p.block(Sums)
	for job := range p.jobs {
		for i, v := range ofJob(p, values, job) {
			sign, magnitude := signAndMagnitude(v)
			t.add(p.element+i, sign, magnitude, 0)
		}
	}
}

func addLargeSquares[T integer](p *portion, values []T) {
	t := p.block(Squares)
	for job := range p.jobs {
		for i, v := range ofJob(p, values, job) {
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

func addExtremes[T graph.Element](p *portion, kind Kind, values []T, keyOf func(T) uint64) {
	t := p.block(kind)
	t.cover(0, 1)
	withJobs := kind.SeeksJob()
	if withJobs {
		t.cover(0, 2)
	}
	for job := range p.jobs {
		var word uint64
		if withJobs {
			word = ^uint64(p.job + job)
		}
		for i, v := range ofJob(p, values, job) {
			t.keep(p.element+i, keyOf(v), word)
		}
	}
}
