// Package slab lays the same array of many jobs side by side in one block of
// memory, with guard zones between them, and does the host's share of the work
// on such a block.
package slab

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

const (
	// A guard is at least as long as its array, within these bounds. The lower
	// one lets a scalar and its guard share a cache line. A lone job gets the upper.
	minGuard = 56
	// MaxGuard is the upper bound.
	MaxGuard = 4096
	// widest is the alignment of OpenCL C's widest type. A kernel may cast its
	// pointer to any type that fits in the array.
	widest = 128
)

// Layout places Count arrays of Size bytes. Every byte before, between and
// after them is guard, if there are guards.
type Layout struct {
	Count              int
	Size, Lead, Stride int64
}

// New returns the layout of count arrays. Each starts at a multiple of align,
// a power of two, and of whatever alignment a kernel may count on.
func New(count int, size, align int64, guarded bool) Layout {
	align = max(align, Alignment(size))
	l := Layout{Count: count, Size: size, Stride: RoundUp(max(size, 1), align)}
	if guarded {
		guard := min(max(size, minGuard), MaxGuard)
		if count == 1 {
			guard = MaxGuard
		}
		align = max(align, 64)
		l.Lead, l.Stride = RoundUp(guard, align), RoundUp(size+guard, align)
	}
	return l
}

// Alignment is what a kernel may count on for an array of size bytes.
func Alignment(size int64) int64 { return max(min(widest, int64(1)<<bits.Len64(uint64(size))>>1), 1) }

// RoundUp returns the least multiple of unit that is at least n.
func RoundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// Bytes is the length of the block.
func (l Layout) Bytes() int64 { return l.Lead + int64(l.Count)*l.Stride }

// Offset is where a job's array starts.
func (l Layout) Offset(job int) int64 { return l.Lead + int64(job)*l.Stride }

// Guarded reports whether the layout has guards.
func (l Layout) Guarded() bool { return l.Lead > 0 }

// Dense reports whether the arrays lie back to back.
func (l Layout) Dense() bool { return l.Lead == 0 && (l.Stride == l.Size || l.Count == 1) }

// Job is one job's array in block.
func (l Layout) Job(block []byte, job int) []byte { return block[l.Offset(job):][:l.Size] }

// Pattern is the word that fills a guard.
type Pattern [4]byte

// PatternFor gives each array a pattern of its own, so that a kernel that runs
// off the end while copying one array to another is caught. As a float or a
// double it is tiny, so that adding to it shows and reading it does little harm.
func PatternFor(array int) (p Pattern) {
	binary.LittleEndian.PutUint32(p[:], 0x0DA5C3E1^uint32(array)<<1&0xFFFF)
	return p
}

// Repeat fills dst with copies of its first n bytes.
func Repeat(dst []byte, n int) {
	// Doubling stops at a length that stays in the first-level cache.
	step := n
	for n < len(dst) {
		n += copy(dst[n:], dst[:step])
		if n <= 16<<10 {
			step = n
		}
	}
}

// paint fills block[from:to] with the pattern, which starts at block's start.
func (p Pattern) paint(block []byte, from, to int64) {
	n := min(to-from, int64(len(p)))
	for i := range n {
		block[from+i] = p[(from+i)%int64(len(p))]
	}
	Repeat(block[from:to], int(n))
}

// Lay fills a block for the start of its jobs. Source holds an array for each
// job, or one for all, or nothing for zeros.
func (l Layout) Lay(block []byte, p Pattern, source []byte) {
	block = block[:l.Bytes()]
	p.paint(block, 0, l.Lead)
	own := int64(len(source)) > l.Size
	if own && l.Stride > MaxGuard {
		for job := range l.Count {
			copy(l.Job(block, job), source[int64(job)*l.Size:])
			p.paint(block, l.Offset(job)+l.Size, l.Offset(job+1))
		}
		return
	}
	clear(l.Job(block, 0)[copy(l.Job(block, 0), source):])
	p.paint(block, l.Lead+l.Size, l.Offset(1))
	Repeat(block[l.Lead:], int(l.Stride))
	if own {
		move(block[l.Lead:], l.Stride, source, l.Size, l.Size, l.Count)
	}
}

// Pack copies the arrays to dst, back to back.
func (l Layout) Pack(dst, block []byte) { move(dst, l.Size, block[l.Lead:], l.Stride, l.Size, l.Count) }

func move(dst []byte, dstStride int64, src []byte, srcStride, size int64, count int) {
	// A call to memmove would cost more than the rest of a scalar job.
	switch size {
	case 4:
		for i := range int64(count) {
			*(*[4]byte)(dst[i*dstStride:]) = [4]byte(src[i*srcStride:])
		}
	case 8:
		for i := range int64(count) {
			*(*[8]byte)(dst[i*dstStride:]) = [8]byte(src[i*srcStride:])
		}
	default:
		for i := range int64(count) {
			copy(dst[i*dstStride:][:size], src[i*srcStride:])
		}
	}
}

// Damage says which guards have changed.
type Damage uint32

// With several jobs, a write before one array lands after the one before it.
const (
	Before Damage = 1 << iota
	After
)

// Guards returns how many bytes are checked before the first array, and after each.
func (l Layout) Guards() (lead, gap int64) {
	return min(l.Lead, MaxGuard), min(l.Stride-l.Size, MaxGuard)
}

// Hollow returns a layout with the same guards and next to nothing between them.
// Its guards must be of the greatest length.
func (l Layout) Hollow() Layout {
	const word = int64(len(Pattern{}))
	return Layout{Count: l.Count, Size: l.Size % word, Lead: MaxGuard, Stride: MaxGuard + word}
}

// Check compares the guards with what Lay put there.
func (l Layout) Check(block []byte, p Pattern) (d Damage) {
	var intact [MaxGuard + 4]byte
	lead, gap := l.Guards()
	p.paint(intact[:], 0, max(lead, gap)+4)
	if !bytes.Equal(block[l.Lead-lead:l.Lead], intact[:lead]) {
		d |= Before
	}
	want := intact[l.Size%4:][:gap]
	for job := range l.Count {
		if !bytes.Equal(block[l.Offset(job)+l.Size:][:gap], want) {
			return d | After
		}
	}
	return d
}
