package pngfile

import (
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

func checksumOf(data []byte) checksum { return checksum{adler32.Checksum(data), len(data)} }
