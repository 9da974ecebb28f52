package arrayfile

import (
	"iter"
	"slices"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
)

// stripes are count indexes of an axis, in runs of a width that start a stride apart. A negative count has no end.
type stripes struct{ start, stride, width, count int }

func (s stripes) at(nth int) int { return s.start + nth/s.width*s.stride + nth%s.width }

// below returns how many of the indexes an axis of a size has.
func (s stripes) below(size int) int {
	size = max(size-s.start, 0)
	return size/s.stride*s.width + min(size%s.stride, s.width)
}

// run returns the indexes from the nth on, as far as they are evenly spaced.
func (s stripes) run(nth int) chunks.Range {
	if s.width == 1 {
		return chunks.Range{Start: s.at(nth), Step: s.stride, Count: s.count - nth}
	}
	return chunks.Span(s.at(nth), min(s.width-nth%s.width, s.count-nth))
}

// A selection is a regular hyperslab.
type selection []stripes

func selectionOf(stored libhdf5.Selection, shape []int) (s selection) {
	if stored.Axes == nil {
		for _, size := range shape {
			s = append(s, stripes{0, 1, 1, size})
		}
	}
	for _, b := range stored.Axes {
		if b.Count == 1 || b.Stride <= b.Size || b.Size < 1 { // one run
			s = append(s, stripes{b.Start, 1, 1, b.Count * b.Size})
		} else {
			s = append(s, stripes{b.Start, max(b.Stride, 1), b.Size, b.Count * b.Size})
		}
	}
	return s
}

// size is how many elements it has.
func (s selection) size() int {
	size := 1
	for _, axis := range s {
		size *= axis.count
	}
	return size
}

func (s selection) within(shape []int) bool {
	return slices.EqualFunc(s, shape, func(s stripes, size int) bool { return s.start >= 0 && s.count >= 0 && s.count <= s.below(size) })
}

// A piece is a box that becomes another box. It has the axis of the first for each of the second, or NewAxis.
type piece struct {
	from, to []chunks.Range
	axes     []int
}

// pieces cuts two selections of one size into boxes whose elements match in C order.
// Their last axes are paired as long as they are alike. Where the shapes then differ,
// as when a list of frames is laid out as a scan, one more pair is taken a run at a time.
func pieces(from, to selection) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		p := piece{make([]chunks.Range, len(from)), make([]chunks.Range, len(to)), slices.Repeat([]int{chunks.NewAxis}, len(to))}
		p.cut(from, to, yield)
	}
}

// cut yields the piece with each choice of ranges for its first axes, which are those of from and to.
func (p piece) cut(from, to selection, yield func(piece) bool) bool {
	from.pick(p.from, 0)
	to.pick(p.to, 0)
	from, to = from.trimmed(), to.trimmed()
	if len(from) == 0 || len(to) == 0 {
		return yield(piece{slices.Clone(p.from), slices.Clone(p.to), p.axes})
	}
	i, j := len(from)-1, len(to)-1
	p.axes[j] = i
	restFrom, restTo := from[:i], to[:j]
	if from[i].count == to[j].count {
		from, to = from[i:], to[j:]
	} else {
		restFrom, restTo = nil, nil
	}
	for nth := 0; nth < from.size(); {
		a, b := from.pick(p.from[len(restFrom):], nth), to.pick(p.to[len(restTo):], nth)
		count := min(a.Count, b.Count)
		a.Count, b.Count, nth = count, count, nth+count
		if p.from[i], p.to[j] = a, b; !p.cut(restFrom, restTo, yield) {
			return false
		}
	}
	return true
}

// pick sets a box to the nth element. It returns the run along the last axis that starts there.
func (s selection) pick(box []chunks.Range, nth int) (run chunks.Range) {
	for axis, own := range slices.Backward(s) {
		if axis == len(s)-1 {
			run = own.run(nth % own.count)
		}
		box[axis], nth = chunks.Span(own.at(nth%own.count), 1), nth/own.count
	}
	return run
}

// trimmed leaves out the last axes that have one index.
func (s selection) trimmed() selection {
	for len(s) > 0 && s[len(s)-1].count == 1 {
		s = s[:len(s)-1]
	}
	return s
}

// overlap reports whether any two boxes share an element. It sweeps the axis along which they are spread most.
func overlap(boxes [][]chunks.Range) bool {
	if len(boxes) < 2 || len(boxes[0]) == 0 {
		return len(boxes) > 1
	}
	axis, most := 0, 0
	for candidate := range boxes[0] {
		starts := map[int]bool{}
		for _, box := range boxes {
			starts[box[candidate].Start] = true
		}
		if len(starts) > most {
			axis, most = candidate, len(starts)
		}
	}
	slices.SortFunc(boxes, func(a, b []chunks.Range) int { return a[axis].Start - b[axis].Start })
	for i, box := range boxes {
		last := box[axis].Start + (box[axis].Count-1)*box[axis].Step
		for _, other := range boxes[i+1:] {
			if other[axis].Start > last {
				break
			}
			if slices.EqualFunc(box, other, chunks.Range.Meets) {
				return true
			}
		}
	}
	return false
}
