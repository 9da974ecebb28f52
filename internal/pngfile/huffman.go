package pngfile

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/threshold"
)

// A photograph's strip is a deflate block of single bytes, with a code made from a
// sample of them. Package flate takes three times as long for such a block.

const (
	endOfBlock = 256
	symbols    = endOfBlock + 1
	// maxBits lets four codes fit in a word, beside the bits of an unfinished byte.
	maxBits = 14
)

// codeLengths returns the bits of each symbol in a Huffman code.
func codeLengths(counts [symbols]int) (lengths [symbols]uint8) {
	var rarest [symbols]int
	for i := range rarest {
		rarest[i] = i
	}
	slices.SortStableFunc(rarest[:], func(a, b int) int { return cmp.Compare(counts[a], counts[b]) })
	// The tree is too deep until its rare symbols count for enough.
	for least := 1; ; least *= 2 {
		// The leaves come first. Joined nodes follow as they are made, which is by weight too.
		var weight, parent, depth [2*symbols - 1]int
		for i, symbol := range rarest {
			weight[i] = max(counts[symbol], least)
		}
		leaf, joined := 0, symbols
		for next := symbols; next < len(weight); next++ {
			for range 2 {
				lightest := &joined
				if leaf < symbols && (joined == next || weight[leaf] <= weight[joined]) {
					lightest = &leaf
				}
				weight[next] += weight[*lightest]
				parent[*lightest] = next
				*lightest++
			}
		}
		for i := len(depth) - 2; i >= 0; i-- {
			depth[i] = depth[parent[i]] + 1
		}
		if slices.Max(depth[:]) <= maxBits {
			for i, symbol := range rarest {
				lengths[symbol] = uint8(depth[i])
			}
			return lengths
		}
	}
}

// A code has the bits of each symbol, first bit lowest, and how many they are.
type code struct {
	bits    [symbols]uint32
	lengths [symbols]uint8
}

// pairCode is a code for each two bytes, by their little-endian number.
type pairCode struct {
	bits    [1 << 16]uint32
	lengths [1 << 16]uint8
}

var pairCodes = sync.Pool{New: func() any { return &pairCode{} }}

func (p *pairCode) set(c *code) {
	for second := range 256 {
		bits, lengths := (*[256]uint32)(p.bits[second<<8:]), (*[256]uint8)(p.lengths[second<<8:])
		last, lastLength := c.bits[second], c.lengths[second]
		for first, length := range c.lengths[:256] {
			bits[first], lengths[first] = c.bits[first]|last<<(length&31), length+lastLength
		}
	}
}

// codeFor returns a code that suits the data, and has every symbol.
func codeFor(data []byte) *code {
	const step = 13 // which no pixel's size divides
	var counts [symbols]int
	for i := 0; i < len(data); i += step {
		counts[data[i]]++
	}
	c := &code{lengths: codeLengths(counts)}
	// Deflate numbers the codes by their length, and then by their symbol.
	var next uint16
	for length := uint8(1); length <= maxBits; length++ {
		next *= 2
		for symbol, own := range c.lengths {
			if own == length {
				c.bits[symbol] = uint32(bits.Reverse16(next) >> (16 - length))
				next++
			}
		}
	}
	return c
}

// A bitWriter fills a buffer that has eight bytes to spare.
type bitWriter struct {
	buffer  []byte
	used    int
	pending uint64
	count   uint8 // of the bits that are pending, fewer than eight
}

func (w *bitWriter) put(value uint64, count uint8) {
	w.pending |= value << w.count
	w.count += count
	binary.LittleEndian.PutUint64(w.buffer[w.used:], w.pending)
	w.used += int(w.count / 8)
	w.pending >>= w.count &^ 7
	w.count %= 8
}

func (w *bitWriter) putSymbol(c *code, symbol int) { w.put(uint64(c.bits[symbol]), c.lengths[symbol]) }

func (w *bitWriter) putBytes(c *code, data []byte) {
	if len(data) >= threshold.PNGPairTableBytes { // and so worth the table
		pairs := pairCodes.Get().(*pairCode)
		defer pairCodes.Put(pairs)
		pairs.set(c)
		data = w.putPairs(pairs, data)
	}
	for _, b := range data {
		w.putSymbol(c, int(b))
	}
}

// putPairs takes four bytes at a time, with its state in registers, and returns the rest.
func (w *bitWriter) putPairs(c *pairCode, data []byte) []byte {
	buffer, used, pending, count := w.buffer, uint(w.used), w.pending, uint(w.count)
	for i := 0; i <= len(data)-4; i += 4 {
		four := binary.LittleEndian.Uint32(data[i : i+4])
		pending |= uint64(c.bits[uint16(four)]) << (count & 63)
		count += uint(c.lengths[uint16(four)])
		pending |= uint64(c.bits[four>>16]) << (count & 63)
		count += uint(c.lengths[four>>16])
		binary.LittleEndian.PutUint64(buffer[used:used+8], pending)
		used += count / 8
		pending >>= count & 56
		count %= 8
	}
	w.used, w.pending, w.count = int(used), pending, uint8(count)
	return data[len(data)&^3:]
}

// appendCoded appends deflate blocks that hold the data and end on a byte. None is the last of its stream.
func appendCoded(b, data []byte) []byte {
	const headerBytes = 256
	w := &bitWriter{buffer: resize(b, len(b)+len(data)*maxBits/8+headerBytes), used: len(b)}
	c := codeFor(data)

	// The block has its own code, for no more symbols than it must. Each length is then written in four bits.
	const ownCode, lengthSymbols = 2, 19
	w.put(ownCode<<1, 3)
	w.put(0, 5+5)
	w.put(lengthSymbols-4, 4)
	w.put(0, 3*3) // for the three that repeat a length
	for range lengthSymbols - 3 {
		w.put(4, 3)
	}
	for _, length := range append(c.lengths[:], 1) { // the last is that of a distance
		w.put(uint64(bits.Reverse8(length)>>4), 4)
	}

	w.putBytes(c, data)
	w.putSymbol(c, endOfBlock)
	// An empty stored block fills the byte.
	w.put(0, 3)
	w.put(0, -w.count%8)
	w.put(0xffff_0000, 32)
	return w.buffer[:w.used]
}
