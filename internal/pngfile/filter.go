package pngfile

import "encoding/binary"

// PNG's filters subtract from each byte the one above it, or the mean of that and the one to its left.
const upFilter, averageFilter = 2, 3

// filter fills dst from all rows but the first. Each starts with the kind of its filter.
func filter(dst, rows []byte, kind byte, rowBytes, pixel int) {
	for ; len(dst) > 0; dst, rows = dst[1+rowBytes:], rows[rowBytes:] {
		out, above, row := dst[1:][:rowBytes], rows[:rowBytes], rows[rowBytes:][:rowBytes]
		dst[0] = kind
		if kind == upFilter {
			subtractMean(out, row, above, above)
			continue
		}
		for i := range pixel {
			out[i] = row[i] - above[i]/2
		}
		subtractMean(out[pixel:], row[pixel:], above[pixel:], row)
	}
}

// high is the top bit of each byte of a word.
const high = 0x8080808080808080

// subtract works on each byte by itself.
func subtract(x, y uint64) uint64 { return ((x | high) - y&^high) ^ (x^^y)&high }

// subtractMean sets dst to row - (a + b) / 2, eight bytes at a time.
func subtractMean(dst, row, a, b []byte) {
	n := len(dst)
	row, a, b = row[:n], a[:n], b[:n]
	i := 0
	for ; i <= n-8; i += 8 {
		p, q := word(a, i), word(b, i)
		mean := p&q + (p^q)>>1&^high
		binary.LittleEndian.PutUint64(dst[i:i+8:n], subtract(word(row, i), mean))
	}
	for ; i < n; i++ {
		dst[i] = row[i] - byte((int(a[i])+int(b[i]))/2)
	}
}

func word(p []byte, i int) uint64 { return binary.LittleEndian.Uint64(p[i : i+8 : len(p)]) }

// repeats reports whether a fair share of what changes from row to row is like it was a few pixels before.
func repeats(rows []byte, rowBytes int) bool {
	const back, step = 24, 104 // a multiple of every pixel's size, and a distance between samples
	change := func(i int) uint64 { return subtract(word(rows, i), word(rows, i-rowBytes)) }
	same, samples := 0, 0
	for i := rowBytes + back; i+8 <= len(rows); i += step {
		samples++
		if change(i) == change(i-back) {
			same++
		}
	}
	return same >= samples/8
}
