package reduce

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// The digits of NonFinites.
const (
	nans = iota
	positiveInfinities
	negativeInfinities
)

func floatAdder[T float](kinds []Kind, a graph.Array) adder {
	values, withSquares := valuesOf[T](a), slices.Contains(kinds, Squares)
	singles, _ := any(values).([]float32)
	return func(p *portion) {
		for _, kind := range kinds {
			switch flip, ties := kind.Flip(), kind.SeeksJob(); {
			case kind.IsExtreme():
				addExtremes(p, kind, values, func(v T) uint64 { return floatKey(float64(v), flip, ties) })
			case kind != Sums:
			case singles != nil:
				for first, jobs := range cutAt(threshold.ReduceScaledJobs, 0, p.jobs) {
					addSingles(p, singles, first, jobs, withSquares)
				}
			default:
				for job := range p.jobs {
					for i, v := range ofJob(p, values, job) {
						p.addFloat(i, float64(v), withSquares)
					}
				}
			}
		}
	}
}

// addFloat adds any value to one of the portion's elements.
func (p *portion) addFloat(i int, v float64, withSquares bool) {
	if finite := math.Abs(v) <= math.MaxFloat64; !finite {
		p.block(NonFinites).digit(nonFiniteDigit(v))[p.element+i]++
		return
	}
	if v == 0 {
		return
	}
	sign, magnitude, exponent := decompose(v)
	p.block(Sums).add(p.element+i, sign, magnitude, exponent)
	if withSquares {
		p.block(Squares).addSquare(p.element+i, magnitude, exponent)
	}
}

// scaledBits is the size of a whole number of which [threshold.ReduceScaledJobs] add up in a word, and their squares in two.
const scaledBits = 54

// A scaledSum is that of some whole numbers, and of their squares.
type scaledSum struct {
	sum       int64
	low, high uint64
}

var spareSums = sync.Pool{New: func() any { return new([blockElements]scaledSum) }}

// addSingles scales some jobs' values by one power of two. Nearly all then are whole
// numbers, which add up many times as quickly as digits do.
func addSingles(p *portion, values []float32, first, jobs int64, withSquares bool) {
	room := spareSums.Get().(*[blockElements]scaledSum)
	defer spareSums.Put(room)
	sums := room[:p.width]
	clear(sums)
	var largest uint32 // exponent, of the first job that has any
	for job := first; job < first+jobs && largest == 0; job++ {
		for _, v := range ofJob(p, values, job) {
			largest = max(largest, (math.Float32bits(v)>>23+1)&0xff) // that of NaN becomes 0
		}
		largest &^= 1 // and so does that of 0
	}
	const bias, spare = 127, 8
	exponent := int(largest) - bias + spare - scaledBits
	scale := math.Ldexp(1, -exponent)
	for job := first; job < first+jobs; job++ {
		array := ofJob(p, values, job)
		for i := 0; i < len(array); i++ {
			if i += addScaled(sums[i:], array[i:], scale); i < len(array) {
				p.addFloat(i, float64(array[i]), withSquares)
			}
		}
	}
	if !slices.ContainsFunc(sums, func(s scaledSum) bool { return s != scaledSum{} }) {
		return
	}
	p.block(Sums).addScaledSums(p.element, sums, exponent)
	if withSquares {
		p.block(Squares).addScaledSquares(p.element, sums, 2*exponent)
	}
}

// addScaledSums is add for the elements from one on.
func (t *block) addScaledSums(first int, sums []scaledSum, exponent int) {
	d, shift := exponent>>5, uint(exponent&(digitBits-1))
	t.cover(d, d+3)
	digit := func(i int) []int64 { return t.digit(d + i)[first:][:len(sums)] }
	d0, d1, d2 := digit(0), digit(1), digit(2)
	for i, s := range sums {
		sign, magnitude := signAndMagnitude(s.sum)
		low, high := magnitude<<shift, magnitude>>(64-shift)
		d0[i] += sign * int64(uint32(low))
		d1[i] += sign * int64(low>>digitBits)
		d2[i] += sign * int64(high)
	}
}

// addScaledSquares is addScaledSums for the squares.
func (t *block) addScaledSquares(first int, sums []scaledSum, exponent int) {
	d, shift := exponent>>5, uint(exponent&(digitBits-1))
	t.cover(d, d+5)
	digit := func(i int) []int64 { return t.digit(d + i)[first:][:len(sums)] }
	d0, d1, d2, d3, d4 := digit(0), digit(1), digit(2), digit(3), digit(4)
	for i, s := range sums {
		low, middle, high := s.low<<shift, s.high<<shift|s.low>>(64-shift), s.high>>(64-shift)
		d0[i] += int64(uint32(low))
		d1[i] += int64(low >> digitBits)
		d2[i] += int64(uint32(middle))
		d3[i] += int64(middle >> digitBits)
		d4[i] += int64(high)
	}
}

// addScaled stops at the first value that does not become a whole number of scaledBits, and returns how many it has added.
func addScaled(sums []scaledSum, values []float32, scale float64) int {
	sums = sums[:len(values)]
	for i, v := range values {
		scaled := float64(v) * scale
		whole := int64(scaled)
		magnitude := uint64(whole ^ whole>>63 - whole>>63)
		if float64(whole) != scaled || magnitude >= 1<<scaledBits {
			return i
		}
		s := &sums[i]
		high, low := bits.Mul64(magnitude, magnitude)
		low, carry := bits.Add64(s.low, low, 0)
		high, _ = bits.Add64(s.high, high, carry)
		s.sum, s.low, s.high = s.sum+whole, low, high
	}
	return len(values)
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
