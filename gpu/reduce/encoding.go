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
// shape. Then, for each sheet, there is the number of its tiles, and for each of
// those its index, its lowest plane, the number of its planes, and their values.

// ErrMalformed is the error of [Partial.Merge].
var ErrMalformed = errors.New("the partial result of a reduction is malformed")

const (
	maxRank = 32
	// The squares of doubles reach from 2^-2148 to 2^2048, and their sums a little further.
	maxPlane = 72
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
		for _, sheet := range t.sheets {
			put(int64(len(sheet)))
			for _, index := range slices.Sorted(maps.Keys(sheet)) {
				tile := sheet[index]
				tile.trim()
				put(index, int64(tile.lowest), int64(tile.planes))
				put(tile.values...)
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
	for kind := range sheetKinds {
		cells, perTile := t.tiling(kind)
		tiles := (cells + perTile - 1) / perTile
		if !fits {
			tiles = 0
		}
		for left := d.number(0, tiles); left > 0 && !d.failed; left-- {
			index := d.number(0, tiles-1)
			t.mergeTile(kind, index, d.tile(kind, t.width(kind, index)))
		}
	}
}

func (d *decoder) tile(kind sheetKind, cells int) *tile {
	least, most := int64(-maxPlane), int64(maxPlane)
	if kind == extremes {
		least, most = 0, 2
	}
	t := &tile{cells: cells, lowest: int(d.number(least, most))}
	t.planes = int(d.number(0, min(most-int64(t.lowest), int64(len(d.data)/cells))))
	t.values = make([]int64, t.planes*cells)
	for i := range t.values {
		v, size := binary.Varint(d.data)
		d.failed = d.failed || size <= 0
		t.values[i] = v
		d.data = d.data[max(size, 0):]
	}
	return t
}
