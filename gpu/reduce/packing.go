package reduce

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A packed page has, for each block in use, its number, its lowest digit and the number of its
// digits, as varints. For each digit follow a byte with a width, and that digit of every
// element as a signed number of so many bytes. It ends with a word of padding, so that any number can be read as a word.

const (
	wordBytes = 8
	// The squares of doubles reach from 2^-2148 to 2^2048, and their sums a little further.
	maxDigit = 72
	// uncarriedPieces can be added up in a word, since a packed digit of a sum has at most seven bytes.
	uncarriedPieces = 64
)

// widthOf returns the fewest bytes that hold each of some numbers.
func widthOf(values []int64) int {
	var set, magnitude int64
	for _, v := range values {
		set |= v
		magnitude |= v ^ v>>63
	}
	if set == 0 {
		return 0
	}
	return bits.Len64(uint64(magnitude))/8 + 1
}

func (t *block) appendWidths(widths []int) []int {
	for d := range t.digits {
		widths = append(widths, widthOf(t.digit(t.lowest+d)))
	}
	return widths
}

func (p *page) appendPacked(data []byte, kind Kind) []byte {
	var all []int
	for i := range p {
		b := &p[i]
		all = b.appendWidths(all[:0])
		if !kind.IsExtreme() && slices.Contains(all, wordBytes) {
			b.carry()
			all = b.appendWidths(all[:0])
		}
		lowest, widths := b.lowest, all
		for len(widths) > 0 && widths[0] == 0 {
			lowest, widths = lowest+1, widths[1:]
		}
		for len(widths) > 0 && widths[len(widths)-1] == 0 {
			widths = widths[:len(widths)-1]
		}
		if len(widths) == 0 {
			continue
		}
		data = appendNumbers(data, int64(i), int64(lowest), int64(len(widths)))
		for d, width := range widths {
			data = appendNarrow(append(data, byte(width)), b.digit(lowest+d), width)
		}
	}
	return append(data, make([]byte, wordBytes)...)
}

func appendNarrow(data []byte, values []int64, width int) []byte {
	size := len(values) * width
	data = slices.Grow(data, size+wordBytes)
	room := data[len(data) : len(data)+size+wordBytes]
	for i, v := range values {
		binary.LittleEndian.PutUint64(room[i*width:i*width+wordBytes], uint64(v))
	}
	return data[:len(data)+size]
}

func (p *page) addPacked(kind Kind, data []byte) error {
	least, most := int64(-maxDigit), int64(maxDigit)
	if kind.IsExtreme() {
		least, most = 0, 2
	}
	d, other := decoder{data: data}, block{}
	for len(d.data) > wordBytes && !d.failed {
		b := &p[d.number(0, int64(len(p)-1))]
		lowest := d.number(least, most)
		digits := d.number(0, most-lowest)
		to := b
		if kind.IsExtreme() { // they do not add up
			other = block{elements: b.elements, values: other.values[:0]}
			to = &other
		}
		to.cover(int(lowest), int(lowest+digits))
		for digit := range int(digits) {
			d.addNarrow(to.digit(int(lowest) + digit))
		}
		if kind.IsExtreme() {
			b.addDigits(0, other.asDigits(kind), 0, b.elements)
		}
	}
	if d.failed || len(d.data) != wordBytes {
		return ErrMalformed
	}
	return nil
}

func (d *decoder) addNarrow(to []int64) {
	if len(d.data) == 0 || d.data[0] > wordBytes || len(d.data) < 1+len(to)*int(d.data[0])+wordBytes {
		d.failed = true
		return
	}
	width, data := int(d.data[0]), d.data[1:]
	d.data = data[len(to)*width:]
	if width == 0 {
		return
	}
	unused := uint(64-8*width) & 63
	for i := range to {
		to[i] += int64(binary.LittleEndian.Uint64(data[i*width:i*width+wordBytes])) << unused >> unused
	}
}
