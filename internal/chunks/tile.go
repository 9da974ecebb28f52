package chunks

import (
	"slices"
)

// AddTile asks for a box of one item of a stack. dst must be just as large as it is.
// A Cache holds on to the chunks that also lie under the later boxes.
func (r *Reading) AddTile(dst []byte, s *Stack, item int64, box []Range, later ...[]Range) {
	type key struct {
		part *Part
		nth  int64
	}
	ofItem, wanted := boxes(s.Array.Shape, s.Leading, item, 1)[0][:s.Leading], map[key]bool{}
	for _, box := range later {
		s.eachChunkUnder(slices.Concat(ofItem, box), func(part int, nth int64) { wanted[key{&s.Array.Parts[part], nth}] = true })
	}
	before := len(r.over)
	r.addBoxes(dst, s, [][]Range{slices.Concat(ofItem, box)})
	for _, t := range r.over[before:] {
		t.spent = !wanted[key{t.part, t.nth}]
	}
}

// A Chunking says how the items of a stack lie in its chunks, by their axes.
type Chunking struct {
	Chunk []int
	// Shifted tells the axes whose first index is not the first of a chunk.
	Shifted []bool
	// Bytes is the size of a decoded chunk, or 0 if any part of one can be read by itself.
	Bytes int64
}

// Chunking returns that of the stack's first part that has chunks.
func (s *Stack) Chunking() Chunking {
	shape := s.Array.Shape[s.Leading:]
	nth := slices.IndexFunc(s.Array.Parts, func(p Part) bool { return !p.Under })
	if nth < 0 {
		return RawChunking(shape, s.ElementSize)
	}
	p := &s.Array.Parts[nth]
	c := Chunking{Chunk: slices.Repeat([]int{1}, len(shape)), Shifted: make([]bool, len(shape))}
	for axis, own := range p.Axes[s.Leading:] {
		if own == NewAxis {
			continue
		}
		from, size := p.From[own], p.Grid.Chunk[own]
		c.Chunk[axis] = max(min(size/max(from.Step, -from.Step), from.Count), 1)
		c.Shifted[axis] = from.Step != 1 || from.Start%size != 0
	}
	if !p.Grid.raw() {
		c.Bytes = p.Grid.chunkBytes()
	}
	return c
}

// RawChunking is that of elements that lie side by side, in C order.
func RawChunking(shape []int, elementSize int) Chunking {
	return Chunking{Chunk: Slab(shape, elementSize), Shifted: make([]bool, len(shape))}
}
