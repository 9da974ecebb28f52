package memory

import (
	"bytes"
	"encoding/binary"

	"github.com/clfleet/clfleet/internal/threshold"
)

// A slot is where one job's array lies, with the watched bytes around it. All of
// those hold the array's pattern, from the first up to the array and from its end on.
type slot struct {
	first, at, end int64 // offsets in the array's buffer
	used           int64 // the array's size when it was last loaded
}

// A guard is watched bytes on one side of an array.
type guard struct {
	array    int
	from, to int64
	origin   int64 // where the array starts
}

func (s *slot) guards(array int) [2]guard {
	return [2]guard{{array, s.at + s.used, s.end, s.at}, {array, s.first, s.at, s.at}}
}

// A Pattern is eight bytes that repeat, from a multiple of eight on.
type Pattern uint64

// PatternOf repeats an element of 1, 2, 4 or 8 bytes.
func PatternOf(element []byte) Pattern {
	var word [8]byte
	Repeat(word[:], copy(word[:], element))
	return Pattern(binary.LittleEndian.Uint64(word[:]))
}

// guardPattern gives each array a pattern of its own, so that a kernel that runs
// off the end while copying one array to another is caught. As a float or a
// double it is tiny, so that adding to it shows and reading it does little harm.
func guardPattern(array int) Pattern {
	word := Pattern(0x0DA5C3E1 ^ uint32(array)<<1&0xFFFF)
	return word<<32 | word
}

// paint fills memory that lies at an offset with the pattern.
func (p Pattern) paint(memory []byte, at int64) {
	if p == 0 {
		clear(memory)
		return
	}
	n := min(len(memory), 8)
	for i := range n {
		memory[i] = byte(p >> (8 * ((at + int64(i)) & 7)))
	}
	Repeat(memory, n)
}

// Repeat fills dst with copies of its first n bytes.
func Repeat(dst []byte, n int) {
	// Doubling stops at a length that stays in the first-level cache.
	step := n
	for n < len(dst) {
		n += copy(dst[n:], dst[:step])
		if n <= threshold.RepeatDoublingBytes {
			step = n
		}
	}
}

// findWrite compares what a guard holds with its pattern, and returns the changed byte
// that is nearest to the array, or nil.
func (g guard) findWrite(memory []byte) *OutOfBounds {
	var intact [8]byte
	guardPattern(g.array).paint(intact[:], g.from)
	// Memory that starts with the pattern and equals itself eight bytes on is all pattern.
	head := min(len(memory), len(intact))
	if bytes.Equal(memory[:head], intact[:head]) && bytes.Equal(memory[head:], memory[:len(memory)-head]) {
		return nil
	}
	at, step := 0, 1
	if g.from < g.origin {
		at, step = len(memory)-1, -1
	}
	for ; at >= 0 && at < len(memory); at += step {
		if memory[at] != intact[at%8] {
			return &OutOfBounds{g.array, g.from + int64(at) - g.origin}
		}
	}
	return nil
}
