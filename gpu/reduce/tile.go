package reduce

import (
	"math/big"
	"slices"
)

// A tile has planes of numbers, each with one number for each cell. It holds
// only the planes from the lowest to the highest in use: the others are all zero.
//
// In a sum, plane p has the digits that are worth 2^(32p). A digit may be
// negative, and may pass 32 bits, so that adding needs no carries.
type tile struct {
	cells          int
	lowest, planes int
	values         []int64
}

const digitBits = 32

// cover makes the tile hold the planes from one up to, but not including, another.
func (t *tile) cover(from, to int) {
	if t.planes == 0 {
		t.lowest = from
	}
	from, to = min(from, t.lowest), max(to, t.lowest+t.planes)
	if to-from == t.planes {
		return
	}
	values := make([]int64, (to-from)*t.cells)
	copy(values[(t.lowest-from)*t.cells:], t.values)
	t.lowest, t.planes, t.values = from, to-from, values
}

// plane is valid until the tile grows.
func (t *tile) plane(p int) []int64 {
	t.cover(p, p+1)
	return t.values[(p-t.lowest)*t.cells:][:t.cells]
}

// at returns a cell's number in a plane. The tile may be nil.
func (t *tile) at(p, cell int) int64 {
	if t == nil || p < t.lowest || p >= t.lowest+t.planes {
		return 0
	}
	return t.values[(p-t.lowest)*t.cells+cell]
}

// add adds sign × magnitude × 2^exponent to a cell.
func (t *tile) add(cell int, sign int64, magnitude uint64, exponent int) {
	p, shift := exponent>>5, uint(exponent&(digitBits-1))
	if p < t.lowest || p+3 > t.lowest+t.planes {
		t.cover(p, p+3)
	}
	low, high := magnitude<<shift, magnitude>>(64-shift)
	at := (p-t.lowest)*t.cells + cell
	t.values[at] += sign * int64(uint32(low))
	t.values[at+t.cells] += sign * int64(low>>digitBits)
	t.values[at+2*t.cells] += sign * int64(high)
}

func (t *tile) addTile(other *tile) {
	if other.planes == 0 {
		return
	}
	t.cover(other.lowest, other.lowest+other.planes)
	to := t.values[(other.lowest-t.lowest)*t.cells:][:len(other.values)]
	for i, v := range other.values {
		to[i] += v
	}
}

// keepExtremes gives each cell the greater of two keys and, of equal ones, the greater job word.
func (t *tile) keepExtremes(other *tile) {
	if other.planes == 0 {
		return
	}
	t.cover(0, other.lowest+other.planes)
	for cell := range t.cells {
		t.keep(cell, uint64(other.at(0, cell)), uint64(other.at(1, cell)))
	}
}

// keep needs the tile to start at plane 0.
func (t *tile) keep(cell int, key, job uint64) {
	old := uint64(t.values[cell])
	if key < old || key == old && job <= uint64(t.at(1, cell)) {
		return
	}
	t.values[cell] = int64(key)
	if t.planes > 1 {
		t.values[t.cells+cell] = int64(job)
	}
}

// carry leaves every digit within 32 bits.
func (t *tile) carry() {
	t.cover(t.lowest, t.lowest+t.planes+1)
	for at := range len(t.values) - t.cells {
		digit := int64(int32(t.values[at]))
		t.values[at+t.cells] += (t.values[at] - digit) >> digitBits
		t.values[at] = digit
	}
	t.trim()
}

// trim drops the planes at either end that are all zero.
func (t *tile) trim() {
	inUse := func(v int64) bool { return v != 0 }
	for t.planes > 0 && !slices.ContainsFunc(t.values[len(t.values)-t.cells:], inUse) {
		t.planes--
		t.values = t.values[:len(t.values)-t.cells]
	}
	for t.planes > 0 && !slices.ContainsFunc(t.values[:t.cells], inUse) {
		t.lowest++
		t.planes--
		t.values = t.values[t.cells:]
	}
}

// exact sets z so that a cell's sum is z × 2^exponent. The tile may be nil.
func (t *tile) exact(z, scratch *big.Int, cell int) (exponent int) {
	z.SetInt64(0)
	if t == nil {
		return 0
	}
	for p := t.planes - 1; p >= 0; p-- {
		z.Lsh(z, digitBits).Add(z, scratch.SetInt64(t.values[p*t.cells+cell]))
	}
	return t.lowest * digitBits
}
