// Package tiling says how a run's arrays are cut into tiles. It is pure, and a
// [Tiling] is stored with its run, so that workers and readers agree on each tile.
//
// Each tile is a job. The tiles of one job of a sweep have consecutive numbers:
// the tile's number is that job's times PerJob, plus its place among them.
// Where a sweep's arrays differ in shape, the smaller ones leave numbers unused.
package tiling

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
)

// maxSize bounds a size and a count, so that no sum of a few overflows.
const maxSize = 1 << 53

// A Tiling is part of the stored format. Its lists have an item for each cut dimension.
type Tiling struct {
	Dims []string `msgpack:"d"`
	// Size is that of a tile without its halo. The last one along a dimension may be smaller.
	Size []int `msgpack:"s"`
	// Block counts the tiles of a block. Tiles are numbered block by block, and in C order within each.
	Block   []int   `msgpack:"b"`
	PerJob  int64   `msgpack:"n"`
	Extents Extents `msgpack:"e"`
	// CacheBytes is the decoded chunks that a worker should keep for the tiles to come.
	CacheBytes int64 `msgpack:"c,omitempty"`
}

// An Extent is what the jobs of a sweep have to cut, from the First on.
type Extent struct {
	First       int64
	Whole, Halo []int
}

// Extents are in the order of their jobs. They are stored as one value, since a record may have only so many.
type Extents []Extent

// Add gives a job, and those after it, their sizes and halos.
func (e *Extents) Add(job int64, whole, halo []int) {
	if n := len(*e); n > 0 && slices.Equal((*e)[n-1].Whole, whole) && slices.Equal((*e)[n-1].Halo, halo) {
		return
	}
	*e = append(*e, Extent{job, whole, halo})
}

// Of returns the extent of a job of the sweep.
func (e Extents) Of(job int64) Extent {
	return e[sort.Search(len(e), func(i int) bool { return e[i].First > job })-1]
}

// A Tile is a box of the arrays of one job of the sweep. Its lists have an item for each cut dimension.
type Tile struct {
	Job   int64 // of the sweep
	Whole []int
	Size  []int // of a tile that is not the last
	// Start and Count are the box without the halo.
	Start, Count []int
	// Before and After are the halo, which ends at the array's border.
	Before, After []int
}

// Origin is where the tile starts along the nth dimension, with its halo.
func (t Tile) Origin(nth int) int { return t.Start[nth] - t.Before[nth] }

// Padded is its size along that dimension, with its halo.
func (t Tile) Padded(nth int) int { return t.Before[nth] + t.Count[nth] + t.After[nth] }

// counts returns how many tiles there are along each dimension. An empty one has one.
func (t *Tiling) counts(whole []int) []int {
	counts := make([]int, len(whole))
	for i, size := range whole {
		counts[i] = max(ceilDiv(size, t.Size[i]), 1)
	}
	return counts
}

// Jobs returns the numbers of the tiles of a job of the sweep.
func (t *Tiling) Jobs(sweepJob int64) (first, count int64) {
	return sweepJob * t.PerJob, product(t.counts(t.Extents.Of(sweepJob).Whole))
}

// Has reports whether a number is a tile's. Without a Tiling, all numbers are jobs'.
func (t *Tiling) Has(job int64) bool {
	if t == nil {
		return true
	}
	first, count := t.Jobs(job / t.PerJob)
	return job < first+count
}

// Tile returns the tile with a number that the Tiling Has.
func (t *Tiling) Tile(job int64) Tile { return t.at(job/t.PerJob, t.index(job)) }

// Next returns the tile after one along each dimension, as far as its block has those.
func (t *Tiling) Next(job int64) (next []Tile) {
	index := t.index(job)
	for i, count := range t.counts(t.Extents.Of(job / t.PerJob).Whole) {
		own := slices.Clone(index)
		if own[i]++; own[i] < count && own[i]%t.Block[i] != 0 {
			next = append(next, t.at(job/t.PerJob, own))
		}
	}
	return next
}

// at returns the tile of a job of the sweep that has a place along each dimension.
func (t *Tiling) at(sweepJob int64, index []int) Tile {
	e := t.Extents.Of(sweepJob)
	tile := Tile{Job: sweepJob, Whole: e.Whole}
	for i, place := range index {
		start := place * t.Size[i]
		count := min(t.Size[i], e.Whole[i]-start)
		tile.Size = append(tile.Size, max(min(t.Size[i], e.Whole[i]), 1))
		tile.Start = append(tile.Start, start)
		tile.Count = append(tile.Count, count)
		tile.Before = append(tile.Before, min(e.Halo[i], start))
		tile.After = append(tile.After, min(e.Halo[i], e.Whole[i]-start-count))
	}
	return tile
}

// index returns a tile's place along each dimension.
func (t *Tiling) index(job int64) []int {
	counts := t.counts(t.Extents.Of(job / t.PerJob).Whole)
	nth := job % t.PerJob % product(counts)
	index, block := make([]int, len(counts)), slices.Clone(counts)
	for i, count := range counts {
		block[i] = min(t.Block[i], count)
		tiles := product(block)
		index[i] = int(nth/tiles) * block[i]
		block[i] = min(block[i], count-index[i])
		nth %= tiles
	}
	for i, count := range slices.Backward(block) {
		index[i] += int(nth % int64(count))
		nth /= int64(count)
	}
	return index
}

// Name returns what a person calls a tile: its box without the halo, as in "d=0:64, h=512:1024".
func (t *Tiling) Name(job int64) string {
	tile, ranges := t.Tile(job), make([]string, len(t.Dims))
	for i, dim := range t.Dims {
		ranges[i] = fmt.Sprintf("%s=%d:%d", dim, tile.Start[i], tile.Start[i]+tile.Count[i])
	}
	return strings.Join(ranges, ", ")
}

// A Place is where a tile's part of an output lies. Its lists have an item for each axis of that.
type Place struct {
	Whole []int // the shape of the output
	Chunk []int // the shape of the part of a tile that is not the last
	Start []int
}

// Place returns that of the tile's array of a shape, which has lost its halo. axes has its axis for each cut dimension.
func (t Tile) Place(axes, shape []int) Place {
	p := Place{Whole: slices.Clone(shape), Chunk: slices.Clone(shape), Start: make([]int, len(shape))}
	for i, axis := range axes {
		p.Whole[axis], p.Chunk[axis], p.Start[axis] = t.Whole[i], t.Size[i], t.Start[i]
	}
	return p
}

var errMalformed = errors.New("the tiles are not valid")

// Check returns an error unless a Tiling that was stored is safe to use.
func (t *Tiling) Check() error {
	within := func(values []int, least int) bool {
		return len(values) == len(t.Dims) && len(values) > 0 && slices.Min(values) >= least && slices.Max(values) <= maxSize
	}
	if !within(t.Size, 1) || !within(t.Block, 1) || t.PerJob >= maxSize || len(t.Extents) == 0 || t.Extents[0].First != 0 {
		return errMalformed
	}
	for _, e := range t.Extents {
		if !within(e.Whole, 0) || !within(e.Halo, 0) || product(t.counts(e.Whole)) > t.PerJob {
			return errMalformed
		}
	}
	return nil
}

// MarshalBinary writes each extent's first job, its number of dimensions, and their sizes and halos.
func (e Extents) MarshalBinary() (data []byte, _ error) {
	for _, extent := range e {
		data = binary.AppendUvarint(data, uint64(extent.First))
		for _, n := range slices.Concat([]int{len(extent.Whole)}, extent.Whole, extent.Halo) {
			data = binary.AppendUvarint(data, uint64(n))
		}
	}
	return data, nil
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (e *Extents) UnmarshalBinary(data []byte) error {
	var numbers []int
	for len(data) > 0 {
		n, size := binary.Uvarint(data)
		if size <= 0 || n > maxSize {
			return errMalformed
		}
		numbers, data = append(numbers, int(n)), data[size:]
	}
	for len(numbers) > 0 {
		if len(numbers) < 2 || len(numbers) < 2+2*numbers[1] {
			return errMalformed
		}
		first, dims, rest := numbers[0], numbers[1], numbers[2:]
		*e = append(*e, Extent{int64(first), rest[:dims:dims], rest[dims : 2*dims : 2*dims]})
		numbers = rest[2*dims:]
	}
	return nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// product multiplies positive numbers, up to maxSize.
func product(counts []int) int64 {
	n := int64(1)
	for _, count := range counts {
		if n > maxSize/int64(count) {
			return maxSize
		}
		n *= int64(count)
	}
	return n
}
