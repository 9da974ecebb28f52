package chunks

import (
	"slices"

	"github.com/clfleet/clfleet/internal/chunks/scratch"
)

// A loop is one axis of a copy. Its steps are in elements.
type loop struct{ count, from, to int64 }

// walk returns where a box of the part's grid starts in a block of elements, and the loops that copy it into
// an array of a shape, the outermost first. Axes that follow each other on both sides make one loop.
func (p *Part) walk(box []Range, block, shape []int) (start int64, loops []loop) {
	for axis, r := range box {
		start += int64(r.Start) * elements(block[axis+1:])
	}
	loops = make([]loop, 0, len(shape)+1)
	for axis, own := range p.Axes {
		if own == NewAxis || box[own].Count == 1 {
			continue
		}
		next := loop{int64(box[own].Count), int64(box[own].Step) * elements(block[own+1:]), int64(p.To[axis].Step) * elements(shape[axis+1:])}
		if last := len(loops) - 1; last >= 0 && loops[last].from == next.from*next.count && loops[last].to == next.to*next.count {
			next.count *= loops[last].count
			loops = loops[:last]
		}
		loops = append(loops, next)
	}
	if len(loops) == 0 {
		loops = append(loops, loop{1, 1, 1})
	}
	return start, loops
}

// A paste copies some of a chunk's elements to their places in an array.
type paste struct {
	dst   []byte // from the first of those places on
	start int64  // the first element in the chunk
	loops []loop
}

// span returns the first element of the chunk that is read, and the one after the last.
func (p paste) span() (first, end int64) {
	first, end = p.start, p.start+1
	for _, l := range p.loops {
		first += min(l.from, 0) * (l.count - 1)
		end += max(l.from, 0) * (l.count - 1)
	}
	return first, end
}

// straight reports whether the elements lie side by side, in the chunk as in the array.
func (p paste) straight() bool {
	return len(p.loops) == 1 && p.loops[0].from == 1 && p.loops[0].to == 1
}

// A copier converts elements of one size to those of another.
type copier struct {
	cast     Cast
	from, to int64
}

// copy carries out a paste from src, which starts with an element of the chunk. A misfit's index is that in the chunk.
func (c copier) copy(p paste, src []byte, first int64) *Misfit {
	// A few elements would not be worth a call, so a longer axis is taken first.
	const few, piece = 8, 1024
	loops := slices.Clone(p.loops)
	if last := len(loops) - 1; last > 0 && loops[last].count < few {
		longest := slices.Index(loops, slices.MaxFunc(loops, func(a, b loop) int { return int(a.count - b.count) }))
		loops[last], loops[longest] = loops[longest], loops[last]
	}
	buffer := scratch.Borrow(min(piece, loops[len(loops)-1].count) * (c.from + c.to))
	defer buffer.Release()
	misfit := c.copyLoops(p.dst, src, p.start-first, loops, buffer.Bytes)
	if misfit != nil {
		misfit.Index += int(first)
	}
	return misfit
}

func (c copier) copyLoops(dst, src []byte, start int64, loops []loop, buffer []byte) *Misfit {
	l, step := loops[0], int64(1)
	if len(loops) == 1 {
		step = int64(len(buffer)) / (c.from + c.to)
	}
	for i := int64(0); i < l.count; i += step {
		var misfit *Misfit
		if len(loops) > 1 {
			misfit = c.copyLoops(dst[i*l.to*c.to:], src, start+i*l.from, loops[1:], buffer)
		} else {
			misfit = c.copyRow(dst[i*l.to*c.to:], src, start+i*l.from, loop{min(step, l.count-i), l.from, l.to}, buffer)
		}
		if misfit != nil {
			return misfit
		}
	}
	return nil
}

// copyRow gathers and scatters through a buffer where elements do not lie side by side.
func (c copier) copyRow(dst, src []byte, start int64, l loop, buffer []byte) *Misfit {
	in, out := buffer[:l.count*c.from], buffer[int64(len(buffer))-l.count*c.to:]
	if l.from == 1 {
		in = src[start*c.from:][:len(in)]
	} else {
		move(in, src, start, loop{l.count, l.from, 1}, c.from)
	}
	if l.to == 1 {
		out = dst[:len(out)]
	}
	if misfit := c.cast(out, in); misfit != nil {
		misfit.Index = int(start + int64(misfit.Index)*l.from)
		return misfit
	}
	if l.to != 1 {
		move(dst, out, 0, loop{l.count, 1, l.to}, c.to)
	}
	return nil
}

// move copies elements of a size as they are.
func move(dst, src []byte, start int64, l loop, size int64) {
	switch size {
	case 1:
		moveEach(dst, src, start, l)
	case 2:
		moveEach(view[uint16](dst), view[uint16](src), start, l)
	case 4:
		moveEach(view[uint32](dst), view[uint32](src), start, l)
	case 8:
		moveEach(view[uint64](dst), view[uint64](src), start, l)
	default:
		for i := range l.count {
			copy(dst[i*l.to*size:][:size], src[(start+i*l.from)*size:])
		}
	}
}

func moveEach[T number](dst, src []T, start int64, l loop) {
	for i := range l.count {
		dst[i*l.to] = src[start+i*l.from]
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
