package reduce

import (
	"math/big"
	"slices"
)

// A block has a number of several digits for each of some elements, and keeps them
// digit by digit. It holds only those from the lowest to the highest in use: the others are all zero.
//
// In a sum, digit d is worth 2^(32p). A digit may be
// negative, and may pass 32 bits, so that adding needs no carries.
type block struct {
	elements       int
	lowest, digits int
	values         []int64
}

const digitBits = 32

// cover makes the block hold the digits from one up to, but not including, another.
func (t *block) cover(from, to int) {
	if t.digits == 0 {
		t.lowest = from
	}
	from, to = min(from, t.lowest), max(to, t.lowest+t.digits)
	if to-from == t.digits {
		return
	}
	values := make([]int64, (to-from)*t.elements)
	copy(values[(t.lowest-from)*t.elements:], t.values)
	t.lowest, t.digits, t.values = from, to-from, values
}

// digit returns one digit of every element. It is valid until the block grows.
func (t *block) digit(d int) []int64 {
	t.cover(d, d+1)
	return t.values[(d-t.lowest)*t.elements:][:t.elements]
}

// at returns one digit of one element. The block may be nil.
func (t *block) at(d, element int) int64 {
	if t == nil || d < t.lowest || d >= t.lowest+t.digits {
		return 0
	}
	return t.values[(d-t.lowest)*t.elements+element]
}

// add adds sign × magnitude × 2^exponent to an element.
func (t *block) add(element int, sign int64, magnitude uint64, exponent int) {
	d, shift := exponent>>5, uint(exponent&(digitBits-1))
	if d < t.lowest || d+3 > t.lowest+t.digits {
		t.cover(d, d+3)
	}
	low, high := magnitude<<shift, magnitude>>(64-shift)
	at := (d-t.lowest)*t.elements + element
	t.values[at] += sign * int64(uint32(low))
	t.values[at+t.elements] += sign * int64(low>>digitBits)
	t.values[at+2*t.elements] += sign * int64(high)
}

func (t *block) addBlock(other *block) {
	if other.digits == 0 {
		return
	}
	t.cover(other.lowest, other.lowest+other.digits)
	to := t.values[(other.lowest-t.lowest)*t.elements:][:len(other.values)]
	for i, v := range other.values {
		to[i] += v
	}
}

// keepExtremes gives each element the greater of two keys and, of equal ones, the greater job word.
func (t *block) keepExtremes(other *block) {
	if other.digits == 0 {
		return
	}
	t.cover(0, other.lowest+other.digits)
	for element := range t.elements {
		t.keep(element, uint64(other.at(0, element)), uint64(other.at(1, element)))
	}
}

// keep needs the block to start at digit 0.
func (t *block) keep(element int, key, job uint64) {
	old := uint64(t.values[element])
	if key < old || key == old && job <= uint64(t.at(1, element)) {
		return
	}
	t.values[element] = int64(key)
	if t.digits > 1 {
		t.values[t.elements+element] = int64(job)
	}
}

// carry leaves every digit within 32 bits.
func (t *block) carry() {
	t.cover(t.lowest, t.lowest+t.digits+1)
	for at := range len(t.values) - t.elements {
		low := int64(int32(t.values[at]))
		t.values[at+t.elements] += (t.values[at] - low) >> digitBits
		t.values[at] = low
	}
	t.trim()
}

// trim drops the digits at either end that are all zero.
func (t *block) trim() {
	inUse := func(v int64) bool { return v != 0 }
	for t.digits > 0 && !slices.ContainsFunc(t.values[len(t.values)-t.elements:], inUse) {
		t.digits--
		t.values = t.values[:len(t.values)-t.elements]
	}
	for t.digits > 0 && !slices.ContainsFunc(t.values[:t.elements], inUse) {
		t.lowest++
		t.digits--
		t.values = t.values[t.elements:]
	}
}

// exact sets z so that an element's sum is z × 2^exponent. The block may be nil.
func (t *block) exact(z, scratch *big.Int, element int) (exponent int) {
	z.SetInt64(0)
	if t == nil {
		return 0
	}
	for d := t.digits - 1; d >= 0; d-- {
		z.Lsh(z, digitBits).Add(z, scratch.SetInt64(t.values[d*t.elements+element]))
	}
	return t.lowest * digitBits
}
