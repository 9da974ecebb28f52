package reduce

import (
	"math/big"
	"slices"
)

// A block has a number of several digits for each of some elements, and keeps them
// digit by digit. It holds only those from the lowest to the highest in use: the others are all zero.
//
// In a sum, digit d is worth 2^(32d). A digit may be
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
	size, old, shift := (to-from)*t.elements, len(t.values), (t.lowest-from)*t.elements
	values := slices.Grow(t.values, size-old)[:size]
	copy(values[shift:], values[:old])
	clear(values[:shift])
	clear(values[shift+old:])
	t.lowest, t.digits, t.values = from, to-from, values
}

// digit returns one digit of every element. It is valid until the block grows.
func (t *block) digit(d int) []int64 {
	t.cover(d, d+1)
	return t.values[(d-t.lowest)*t.elements:][:t.elements]
}

// at returns one digit of one element.
func (t *block) at(d, element int) int64 {
	if d < t.lowest || d >= t.lowest+t.digits {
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

// asDigits is valid until the block grows.
func (t *block) asDigits(kind Kind) Digits {
	d := Digits{Kind: kind, Lowest: t.lowest}
	for i := range t.digits {
		d.Values = append(d.Values, t.digit(t.lowest+i))
	}
	return d
}

// addDigits adds count of their elements, from one on, to those from another on.
func (t *block) addDigits(to int, d Digits, from, count int) {
	if len(d.Values) == 0 {
		return
	}
	if d.Kind.IsExtreme() {
		t.cover(0, d.Lowest+len(d.Values))
		for i := range count {
			t.keep(to+i, d.word(0, from+i), d.word(1, from+i))
		}
		return
	}
	t.cover(d.Lowest, d.Lowest+len(d.Values))
	for digit, values := range d.Values {
		sums := t.digit(d.Lowest + digit)[to:][:count]
		for i, v := range values[from:][:count] {
			sums[i] += v
		}
	}
}

// keep gives an element the greater of two keys and, of equal ones, the greater job word.
// The block must start at digit 0.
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

// carry leaves every digit within 33 bits.
func (t *block) carry() {
	if t.digits > 0 && widthOf(t.digit(t.lowest+t.digits-1)) > 3 {
		t.cover(t.lowest, t.lowest+t.digits+1)
	}
	for at := range len(t.values) - t.elements {
		low := int64(int32(t.values[at]))
		t.values[at+t.elements] += (t.values[at] - low) >> digitBits
		t.values[at] = low
	}
}

// exact sets z so that an element's sum is z × 2^exponent.
func (t *block) exact(z, scratch *big.Int, element int) (exponent int) {
	z.SetInt64(0)
	for d := t.digits - 1; d >= 0; d-- {
		z.Lsh(z, digitBits).Add(z, scratch.SetInt64(t.values[d*t.elements+element]))
	}
	return t.lowest * digitBits
}
