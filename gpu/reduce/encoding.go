package reduce

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/clfleet/clfleet/internal/threshold"
)

// A Partial is stored as signed varints. For each reduction there are its flag
// for mixed shapes, its jobs, those of them that are uncarried, its rank and its
// shape. Then, for each accumulator, there is the number of its blocks, and for each of
// those its index, its lowest digit, the number of its digits, and their values.

// ErrMalformed is the error of [Partial.Merge].
var ErrMalformed = errors.New("the partial result of a reduction is malformed")

const (
	maxRank = 32
	// The squares of doubles reach from 2^-2148 to 2^2048, and their sums a little further.
	maxDigit = 72
)

// Bytes returns the Partial as it is stored.
func (p *Partial) Bytes() (data []byte) {
	put := func(values ...int64) {
		data = slices.Grow(data, len(values))
		for _, v := range values {
			data = binary.AppendVarint(data, v)
		}
	}
	for i := range p.totals {
		t := &p.totals[i]
		var mixed int64
		if t.mixed {
			mixed = 1
		}
		put(mixed, t.jobs, t.uncarried, int64(len(t.shape)))
		for _, size := range t.shape {
			put(int64(size))
		}
		for _, accumulator := range t.accumulators {
			put(int64(len(accumulator)))
			for _, index := range slices.Sorted(maps.Keys(accumulator)) {
				block := accumulator[index]
				block.trim()
				put(index, int64(block.lowest), int64(block.digits))
				put(block.values...)
			}
		}
	}
	return data
}

// Merge adds the jobs of a stored Partial. After an error it has added nothing.
func (p *Partial) Merge(data []byte) error {
	other, d := p.Empty(), decoder{data: data}
	for i := range other.totals {
		d.total(&other.totals[i])
	}
	if d.failed || len(d.data) > 0 {
		return ErrMalformed
	}
	p.Absorb(other)
	return nil
}

// A decoder gives the least that is allowed once it has failed.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) number(least, most int64) int64 {
	v, size := binary.Varint(d.data)
	if d.failed || size <= 0 || v < least || v > most {
		d.failed = true
		return least
	}
	d.data = d.data[size:]
	return v
}

func (d *decoder) total(t *total) {
	mixed := d.number(0, 1) == 1
	t.jobs = d.number(0, 1<<60)
	t.uncarried = d.number(0, threshold.ReduceCarryJobs)
	shape := make([]int, d.number(0, maxRank))
	for i := range shape {
		shape[i] = int(d.number(0, 1<<60))
	}
	fits := t.admit(shape)
	t.mixed = t.mixed || mixed
	for kind := range accumulatorKinds {
		elements, perBlock := t.blockLayout(kind)
		blocks := (elements + perBlock - 1) / perBlock
		if !fits {
			blocks = 0
		}
		for left := d.number(0, blocks); left > 0 && !d.failed; left-- {
			index := d.number(0, blocks-1)
			t.mergeBlock(kind, index, d.block(kind, t.width(kind, index)))
		}
	}
}

func (d *decoder) block(kind accumulatorKind, elements int) *block {
	least, most := int64(-maxDigit), int64(maxDigit)
	if kind == extremes {
		least, most = 0, 2
	}
	t := &block{elements: elements, lowest: int(d.number(least, most))}
	t.digits = int(d.number(0, min(most-int64(t.lowest), int64(len(d.data)/elements))))
	t.values = make([]int64, t.digits*elements)
	for i := range t.values {
		v, size := binary.Varint(d.data)
		d.failed = d.failed || size <= 0
		t.values[i] = v
		d.data = d.data[max(size, 0):]
	}
	return t
}
