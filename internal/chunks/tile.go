package chunks

import (
	"iter"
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

// Rows yields the first element and the length of each run of a box's elements in an array, in C order. The box has no steps.
func Rows(box []Range, shape []int) iter.Seq2[int64, int64] {
	return func(yield func(first, count int64) bool) {
		if slices.Contains(ShapeOf(box), 0) {
			return
		}
		outer := len(box) // the axes before it are looped over
		for outer > 0 && (outer == len(box) || box[outer].Count == shape[outer]) {
			outer--
		}
		at, count := make([]int, len(box)), elements(ShapeOf(box[outer:]))
		for axis, r := range box {
			at[axis] = r.Start
		}
		for index := range Indexes(ShapeOf(box[:outer])) {
			for axis, i := range index {
				at[axis] = box[axis].at(i)
			}
			if !yield(Ravel(at, shape), count) {
				return
			}
		}
	}
}

// Paste copies an array of a shape into a whole one, from an index on. Both are in C order.
func Paste(whole []byte, wholeShape, start []int, part []byte, shape []int, elementSize int) {
	box := All(shape)
	for axis := range box {
		box[axis].Start = start[axis]
	}
	size := int64(elementSize)
	for first, count := range Rows(box, wholeShape) {
		part = part[copy(whole[first*size:][:count*size], part):]
	}
}
