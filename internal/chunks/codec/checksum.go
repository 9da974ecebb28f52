package codec

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"
)

// checked undoes a codec that appends a checksum of four bytes.
func checked(matches func(data []byte, sum uint32) bool) func(dst, src []byte, args []int) (int, error) {
	return plain(func(dst, src []byte) (int, error) {
		end := len(src) - 4
		if end < 0 {
			return 0, errTruncated
		}
		if !matches(src[:end], binary.LittleEndian.Uint32(src[end:])) {
			return 0, errChecksum
		}
		return copyAll(dst, src[:end])
	})
}

func matchesCRC32C(data []byte, sum uint32) bool {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) == sum // the table is made once
}

func matchesFletcher32(data []byte, sum uint32) bool {
	var low, high uint64
	for part := range slices.Chunk(data, 1<<20) { // too few to overflow
		for ; len(part) >= 2; part = part[2:] {
			low += uint64(binary.BigEndian.Uint16(part))
			high += low
		}
		if len(part) == 1 {
			low += uint64(part[0]) << 8
			high += low
		}
		low, high = foldCarries(low), foldCarries(high)
	}
	// Before 1.6.3, libhdf5 swapped the bytes of each half, and it still accepts that.
	return sum == uint32(high<<16|low) || sum == bits.ReverseBytes32(uint32(low<<16|high))
}

func foldCarries(sum uint64) uint64 {
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return sum
}
