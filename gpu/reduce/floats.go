package reduce

import (
	"math"
	"math/bits"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The digits of nonFinites.
const (
	nans = iota
	positiveInfinities
	negativeInfinities
)

func floatAdder[T float](op graph.Op, a graph.Array) func(portion) {
	values := valuesOf[T](a)
	if seeksExtreme(op) {
		flip, ties := flipFor(op), seeksJob(op)
		return func(p portion) { addExtremes(p, values, func(v T) uint64 { return floatKey(float64(v), flip, ties) }) }
	}
	pairs := make([]pair, 2*min(a.Len(), threshold.ReduceBlockElements))
	return func(p portion) { addFloats(p, values, pairs, needsSquares(op)) }
}

// A pair is two doubles whose sum is exact. Most series of values fit in one, and
// adding to it is several times as quick as adding to digits.
type pair struct{ high, low float64 }

// add reports whether the pair could take v without rounding. If not, it is as it was.
func (p *pair) add(v float64) bool {
	high, lost := twoSum(p.high, v)
	if lost == 0 {
		p.high = high
		return true
	}
	low, lost := twoSum(p.low, lost)
	if lost != 0 { // also if it is NaN, as after an overflow
		return false
	}
	p.high, p.low = high, low
	return true
}

// twoSum returns a + b, and what rounding has taken from that.
func twoSum(a, b float64) (sum, lost float64) {
	sum = a + b
	ofB := sum - a
	return sum, (a - (sum - ofB)) + (b - ofB)
}

// addFloats keeps the sums of each element in pairs, for as long as it can.
func addFloats[T float](p portion, values []T, pairs []pair, withSquares bool) {
	sum := p.block(sums)
	var square *block
	if withSquares {
		square = p.block(squares)
	}
	_, squaresFit := any(values).([]float32) // in a double
	sumPairs, squarePairs := pairs[:p.width], pairs[p.width:][:p.width]
	for job := range p.jobs {
		for i, given := range ofJob(&p, values, job) {
			v := float64(given)
			if finite := math.Abs(v) <= math.MaxFloat64; !finite {
				p.block(nonFinites).digit(nonFiniteDigit(v))[p.element+i]++
				continue
			}
			if !sumPairs[i].add(v) {
				sum.addFloat(p.element+i, v)
			}
			if withSquares && v != 0 && (!squaresFit || !squarePairs[i].add(v*v)) {
				_, magnitude, exponent := decompose(v)
				square.addSquare(p.element+i, magnitude, exponent)
			}
		}
	}
	sum.takePairs(p.element, sumPairs)
	if withSquares {
		square.takePairs(p.element, squarePairs)
	}
}

// takePairs adds pairs to the elements from one on, and empties them.
func (t *block) takePairs(element int, pairs []pair) {
	for i, p := range pairs {
		t.addFloat(element+i, p.high)
		t.addFloat(element+i, p.low)
	}
	clear(pairs)
}

func (t *block) addFloat(element int, v float64) {
	if v != 0 {
		sign, magnitude, exponent := decompose(v)
		t.add(element, sign, magnitude, exponent)
	}
}

func nonFiniteDigit(v float64) int {
	switch {
	case v > 0:
		return positiveInfinities
	case v < 0:
		return negativeInfinities
	default:
		return nans
	}
}

// decompose returns a finite number other than zero as sign × magnitude × 2^exponent, with an odd magnitude.
func decompose(v float64) (sign int64, magnitude uint64, exponent int) {
	const fractionBits, bias = 52, 1023
	word := math.Float64bits(v)
	magnitude, exponent = word&(1<<fractionBits-1), int(word<<1>>(fractionBits+1))
	if exponent > 0 {
		magnitude |= 1 << fractionBits
	}
	zeros := bits.TrailingZeros64(magnitude)
	return int64(word)>>63 | 1, magnitude >> (zeros & 63), max(exponent, 1) - bias - fractionBits + zeros
}
