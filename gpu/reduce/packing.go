package reduce

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A packed page has, for each block in use, its number, its lowest digit and the number of its
// digits, as varints. For each digit follow a byte with a width, and that digit of every
// element as a signed number of so many bytes. Where many are zero, as when the elements differ in scale, the byte has sparseMark
// too, and a bit for each element says which numbers follow. A page ends with a word of padding, so that any number can be read as a word.

const (
	wordBytes = 8
	// The squares of doubles reach from 2^-2148 to 2^2048, and their sums a little further.
	maxDigit = 72
	// uncarriedPieces can be added up in a word, since a packed digit of a sum has at most seven bytes.
	uncarriedPieces = 64
	sparseMark      = 0x80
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
			data = appendDigit(data, b.digit(lowest+d), width)
		}
	}
	return append(data, make([]byte, wordBytes)...)
}

func appendDigit(data []byte, values []int64, width int) []byte {
	zeros := 0
	for _, v := range values {
		if v == 0 {
			zeros++
		}
	}
	marks := (len(values) + 7) / 8
	if 2*zeros < len(values) || zeros*width <= marks {
		return appendNarrow(append(data, byte(width)), values, width)
	}
	var room [blockElements]int64
	data = append(append(data, byte(width)|sparseMark), make([]byte, marks)...)
	present, others := data[len(data)-marks:], room[:0]
	for i, v := range values {
		if v != 0 {
			present[i/8] |= 1 << (i % 8)
			others = append(others, v)
		}
	}
	return appendNarrow(data, others, width)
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
			d.addDigit(to.digit(int(lowest) + digit))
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

func (d *decoder) addDigit(to []int64) {
	marks := (len(to) + 7) / 8
	switch {
	case len(d.data) < 1+wordBytes:
		d.failed = true
	case d.data[0]&sparseMark == 0:
		width := int(d.data[0])
		d.data = d.data[1:]
		d.addNarrow(to, width)
	case len(d.data) < 1+marks:
		d.failed = true
	default:
		width, present := int(d.data[0]&^sparseMark), d.data[1:1+marks]
		d.data = d.data[1+marks:]
		d.addSparse(to, present, width)
	}
}

func (d *decoder) addSparse(to []int64, present []byte, width int) {
	var room [blockElements]int
	elements := room[:0]
	for i, marks := range present {
		for ; marks != 0; marks &= marks - 1 {
			elements = append(elements, 8*i+bits.TrailingZeros8(marks))
		}
	}
	if len(elements) > 0 && elements[len(elements)-1] >= len(to) {
		d.failed = true
		return
	}
	var values [blockElements]int64
	d.addNarrow(values[:len(elements)], width)
	for i, element := range elements {
		to[element] += values[i]
	}
}

func (d *decoder) addNarrow(to []int64, width int) {
	data := d.data
	if width > wordBytes || len(data) < len(to)*width+wordBytes {
		d.failed = true
		return
	}
	d.data = data[len(to)*width:]
	if width == 0 {
		return
	}
	unused := uint(64-8*width) & 63
	for i := range to {
		to[i] += int64(binary.LittleEndian.Uint64(data[i*width:i*width+wordBytes])) << unused >> unused
	}
}
