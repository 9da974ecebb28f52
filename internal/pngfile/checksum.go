package pngfile

import (
	"encoding/binary"
	"hash/adler32"
)

const modulus = 65521

// A checksum is the Adler-32 of so many bytes.
type checksum struct {
	sum  uint32
	size int
}

// after returns the Adler-32 of these bytes when they follow others.
func (c checksum) after(others uint32) uint32 {
	// The low half is one more than the sum of the bytes, and the high half sums the low one after each byte.
	before := uint64(others&0xffff) + modulus - 1
	low := (before + uint64(c.sum&0xffff)) % modulus
	high := (uint64(others>>16) + uint64(c.sum>>16) + before*uint64(c.size)) % modulus
	return uint32(high<<16 | low)
}

// checksumOf takes eight bytes at a time, where hash/adler32 would be a quarter of all the work.
func checksumOf(data []byte) checksum {
	// So many words keep each of the four lanes of a sum within its 16 bits.
	const blockBytes, lanes = 22 * 8, 0x00ff_00ff_00ff_00ff
	size, low, high := len(data), uint64(1), uint64(0)
	for ; len(data) >= blockBytes; data = data[blockBytes:] {
		var even, odd, evenSums, oddSums uint64
		block := (*[blockBytes]byte)(data)
		for i := 0; i < blockBytes; i += 16 {
			x, y := binary.LittleEndian.Uint64(block[i:]), binary.LittleEndian.Uint64(block[i+8:])
			even, odd = even+x&lanes, odd+x>>8&lanes
			evenSums, oddSums = evenSums+even, oddSums+odd
			even, odd = even+y&lanes, odd+y>>8&lanes
			evenSums, oddSums = evenSums+even, oddSums+odd
		}
		// The sums count each byte as if it were the first of its word.
		both := even + odd
		late := 2*(both>>16&0xffff) + 4*(both>>32&0xffff) + 6*(both>>48) + addLanes(odd)
		high = (high + blockBytes*low + 8*(addLanes(evenSums)+addLanes(oddSums)) - late) % modulus
		low = (low + addLanes(both)) % modulus
	}
	rest := checksum{adler32.Checksum(data), len(data)}
	return checksum{rest.after(uint32(high<<16 | low)), size}
}

func addLanes(x uint64) uint64 {
	const halves = 0x0000_ffff_0000_ffff
	x = x&halves + x>>16&halves
	return x&0xffff_ffff + x>>32
}
