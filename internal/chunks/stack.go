package chunks

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
)

// A Stack is an array whose first axes count items, as an input takes it. It is part of the stored format.
type Stack struct {
	Array   Array `msgpack:"a"`
	Leading int   `msgpack:"l,omitempty"` // how many axes those are; with none, it is one item
	// The elements are converted to the Type of the Input with this name, and then have ElementSize.
	Input       string     `msgpack:"-"`
	Type        graph.Type `msgpack:"-"`
	ElementSize int        `msgpack:"-"`
}

// Items is how many there are.
func (s *Stack) Items() int64 { return elements(s.Array.Shape[:s.Leading]) }

// ItemBytes is the size of each.
func (s *Stack) ItemBytes() int64 { return elements(s.Array.Shape[s.Leading:]) * int64(s.ElementSize) }

// Check is Array.Check for a stack that was stored.
func (s *Stack) Check() error {
	if err := s.Array.Check(); err != nil {
		return err
	}
	foreign := func(p Part) bool {
		return p.Grid.Type.CastTo(s.Type) == nil || s.Type == graph.Record && p.Grid.Type.Size != s.ElementSize
	}
	if s.Leading < 0 || s.Leading > len(s.Array.Shape) || slices.ContainsFunc(s.Array.Parts, foreign) {
		return errMalformed
	}
	return nil
}

// Band returns the items around one that have the same chunks as it has, and so are best read together.
// Where its parts differ, it is the most that share those of one part.
func (s *Stack) Band(item int64) (first, count int64) {
	shape := s.Array.Shape[:s.Leading]
	box := boxes(s.Array.Shape, s.Leading, item, 1)[0]
	first, count = item, 1
	for i := range s.Array.Parts {
		p := &s.Array.Parts[i]
		if _, ok := p.slice(box); !ok || p.Under {
			continue
		}
		for axis := range shape {
			start, end := p.band(axis, box[axis].Start)
			inner, along := elements(shape[axis+1:]), int64(min(end, shape[axis])-start)
			if along > 1 && along*inner > count {
				first, count = (item/inner+int64(start-box[axis].Start))*inner, along*inner
			}
		}
	}
	return first, count
}

// band returns the indexes around one, along an axis of the array, that lie in the same chunks.
func (p *Part) band(axis, index int) (start, end int) {
	own, to := p.Axes[axis], p.To[axis]
	transposed := slices.ContainsFunc(p.Axes[axis+1:], func(later int) bool { return later != NewAxis && later < own })
	if own == NewAxis || p.Grid.raw() && !transposed {
		return index, index + 1
	}
	size := p.Grid.Chunk[own]
	corner := p.From[own].at((index-to.Start)/to.Step) / size * size
	places := p.From[own].between(corner, corner+size-1)
	if places.Count == 1 {
		return index, index + 1
	}
	// Parts that take turns along the axis share their bands.
	start = to.at(places.Start) / to.Step * to.Step
	return start, start + places.Count*to.Step
}

// Encoded reports whether reading the stack takes codecs, or transposing.
func (s *Stack) Encoded() bool {
	return slices.ContainsFunc(s.Array.Parts, func(p Part) bool {
		last := len(p.Axes) - 1
		return !p.Grid.raw() || last > 0 && p.Axes[last] != NewAxis && p.Axes[last] < slices.Max(p.Axes)
	})
}

// EachChunk visits the locations that count items need, from the first on, and perhaps a few that lie between those.
func (s *Stack) EachChunk(first, count int64, visit func(part int, nth int64)) {
	for _, box := range boxes(s.Array.Shape, s.Leading, first, count) {
		s.eachChunkUnder(box, visit)
	}
}

func (s *Stack) eachChunkUnder(box []Range, visit func(part int, nth int64)) {
	for i := range s.Array.Parts {
		p, ok := s.Array.Parts[i].slice(box)
		if !ok || p.Locations == nil && p.Table == 0 {
			continue
		}
		under := p.chunks()
		corner := make([]int, len(under))
		for index := range Indexes(ShapeOf(under)) {
			for axis, r := range under {
				corner[axis] = r.at(index[axis]) * p.Grid.Chunk[axis]
			}
			visit(i, p.numberOf(corner))
		}
	}
}
