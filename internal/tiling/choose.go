package tiling

import (
	"math"
	"slices"
)

const (
	// usualBytes is the most that the largest array of a tile grows to by default. It is also a chunk of a Zarr output.
	usualBytes = 8 << 20
	// mostBytes is what it may have so that chunks stay whole.
	mostBytes = 64 << 20
	// halosAcross is how many times as long as its halo a tile is at least, by default.
	halosAcross = 8
	// decodes is how often a worker may decode the average chunk, since blocks share those at their faces.
	decodes = 1.45
)

// An Array is an input or a buffer that is cut.
type Array struct {
	Input bool
	Axes  []Axis // for each cut dimension
	// ItemBytes is the size of what it has for each index along those.
	ItemBytes int64
	// ChunkBytes is the size of the decoded chunks under one such index, or 0 if the array needs no decoding.
	ChunkBytes int64
}

// An Axis is a cut dimension of an Array.
type Axis struct {
	Cut     bool // else the array lacks it
	Chunk   int  // the length of the pieces that it is read in
	Shifted bool // it does not start with a whole one
}

func (a Array) bytes(size []int) float64 {
	bytes := float64(a.ItemBytes)
	for i, axis := range a.Axes {
		if axis.Cut {
			bytes *= float64(size[i])
		}
	}
	return bytes
}

// New returns the Tiling of some arrays, of which at least one is an input.
// Sizes follow from shapes and chunks, unless some are given. The other dimensions then stay whole.
func New(dims []string, extents Extents, arrays []Array, given map[string]int) *Tiling {
	whole, halo := slices.Repeat([]int{1}, len(dims)), make([]int, len(dims))
	for _, e := range extents {
		for i := range dims {
			whole[i], halo[i] = max(whole[i], e.Whole[i]), max(halo[i], min(e.Halo[i], e.Whole[i]))
		}
	}
	var lead Array // the largest input
	for _, a := range arrays {
		if a.Input && (!lead.Input || a.bytes(whole) > lead.bytes(whole)) {
			lead = a
		}
	}
	t := &Tiling{Dims: dims, Size: slices.Clone(whole), Extents: extents}
	if len(given) == 0 {
		t.Size = defaultSize(whole, halo, lead, arrays)
	}
	for i, dim := range dims {
		if size, ok := given[dim]; ok {
			t.Size[i] = min(size, whole[i])
		}
	}
	for _, e := range extents {
		t.PerJob = max(t.PerJob, product(t.counts(e.Whole)))
	}
	t.Block = t.blockFor(lead, whole, halo)
	for _, a := range arrays {
		t.CacheBytes += t.cacheBytes(a, whole, halo)
	}
	return t
}

// defaultSize starts with one chunk, and doubles it where the halo weighs most. Only a tile that is too large cuts chunks.
func defaultSize(whole, halo []int, input Array, arrays []Array) []int {
	size := make([]int, len(whole))
	for i := range size {
		size[i] = min(input.Axes[i].Chunk, whole[i])
		for size[i] < min(halosAcross*halo[i], whole[i]) {
			size[i] = min(2*size[i], whole[i])
		}
	}
	bytes := func() (most float64) {
		for _, a := range arrays {
			most = max(most, a.bytes(size))
		}
		return most
	}
	// length is a size in halos. No halo counts as a very thin one.
	length := func(i int) float64 { return float64(size[i]) / max(float64(halo[i]), 1.0/halosAcross) }
	for 2*bytes() <= usualBytes {
		shortest := -1
		for i := range size {
			if size[i] < whole[i] && (shortest < 0 || length(i) <= length(shortest)) {
				shortest = i
			}
		}
		if shortest < 0 {
			break
		}
		size[shortest] = min(2*size[shortest], whole[shortest])
	}
	for bytes() > mostBytes {
		longest := -1
		for i := range size {
			if size[i] > max(2*halo[i], 1) && (longest < 0 || length(i) > length(longest)) {
				longest = i
			}
		}
		if longest < 0 {
			break
		}
		size[longest] = ceilDiv(size[longest], 2)
	}
	return size
}

// shared returns how many layers of chunks the tiles on both sides of a cut need, if that lies between chunks where it can.
func (a Axis) shared(size, halo int) int {
	if !a.Shifted && (size%a.Chunk == 0 || a.Chunk%size == 0) {
		return 2 * ceilDiv(halo, a.Chunk)
	}
	return ceilDiv(2*halo, a.Chunk) + 1
}

// blockFor returns blocks that span the first dimension that is cut, and are as narrow as the decoding of an input allows.
// A worker then keeps only a few layers of one block's chunks, however large the array is.
func (t *Tiling) blockFor(input Array, whole, halo []int) []int {
	block := t.counts(whole)
	if input.ChunkBytes == 0 {
		return block
	}
	var across []int
	for i, count := range block {
		if count > 1 && slices.Max(append([]int{1}, block[:i]...)) > 1 {
			across = append(across, i)
		}
	}
	extra := math.Pow(decodes, 1/float64(len(across))) - 1
	for _, i := range across {
		axis := input.Axes[i]
		inChunk, layers := max(axis.Chunk/t.Size[i], 1), axis.shared(t.Size[i], halo[i])
		blocks := block[i]
		if layers > 0 {
			blocks = 1 + int(extra*float64(ceilDiv(whole[i], axis.Chunk))/float64(layers))
		}
		if axis.Cut && (layers > 0 || inChunk > 1) {
			block[i] = ceilDiv(ceilDiv(block[i], blocks), inChunk) * inChunk
		}
	}
	return block
}

// cacheBytes is the size of the chunks of an input that one tile has and that wait for a later tile of their block, or 0 if no two tiles share any.
// Along each dimension those are the layers at a cut: across the block in the dimensions after it, and across a tile in those before.
func (t *Tiling) cacheBytes(a Array, whole, halo []int) int64 {
	counts := t.counts(whole)
	// across returns how many chunks so many tiles have along a dimension.
	across := func(i, tiles int) float64 {
		axis := a.Axes[i]
		if !axis.Cut {
			return 1
		}
		return float64(min(ceilDiv(tiles*t.Size[i], axis.Chunk)+axis.shared(t.Size[i], halo[i]), ceilDiv(whole[i], axis.Chunk)))
	}
	waiting, tile := 0.0, 1.0
	for i, axis := range a.Axes {
		layers := axis.shared(t.Size[i], halo[i])
		if !axis.Cut || t.Size[i] < axis.Chunk {
			layers++
		}
		chunks := tile * float64(layers)
		for later := i + 1; later < len(counts); later++ {
			chunks *= across(later, t.Block[later])
		}
		if counts[i] > 1 {
			waiting += chunks
		}
		tile *= across(i, 1)
	}
	if waiting == 0 {
		return 0
	}
	return int64(min((waiting+tile)*float64(a.ChunkBytes), maxSize))
}
