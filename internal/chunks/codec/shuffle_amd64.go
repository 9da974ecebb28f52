package codec

import "golang.org/x/sys/cpu"

// useAVX2 is a variable so that tests can compare both ways.
var useAVX2 = cpu.X86.HasAVX2

// wide is how many of a row's first bytes go through vector registers.
func wide(width int) int {
	if !useAVX2 {
		return 0
	}
	return width &^ 31
}

// unshuffleWide does the first items of unshuffle, and returns their number.
func unshuffleWide(dst, src []byte, items, itemSize int) int {
	count := wide(items)
	if count == 0 || itemSize != 2 && itemSize != 4 && itemSize != 8 {
		return 0
	}
	_, _ = dst[items*itemSize-1], src[items*itemSize-1]
	unshuffleAVX2(&dst[0], &src[0], items, count, itemSize)
	return count
}

// joinBitsWide does the first columns of joinBits, and returns their number.
func joinBitsWide(dst, rows []byte) int {
	count := wide(len(rows) / 8)
	if count == 0 {
		return 0
	}
	_ = dst[len(rows)-1]
	joinBitsAVX2(&dst[0], &rows[0], len(rows)/8, count)
	return count
}

//go:noescape
func unshuffleAVX2(dst, src *byte, width, count, rows int)

//go:noescape
func joinBitsAVX2(dst, src *byte, width, count int)
