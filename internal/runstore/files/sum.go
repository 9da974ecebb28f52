package files

import (
	"encoding/binary"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Sum is the CRC-32C of what is written to it. Sums of parts can be joined, so a
// file that is written in any order, or by others, need not be read to get its own.
type Sum struct {
	CRC   uint32
	Bytes int64
}

func (s *Sum) Write(p []byte) (int, error) {
	s.CRC = crc32.Update(s.CRC, castagnoli, p)
	s.Bytes += int64(len(p))
	return len(p), nil
}

// Then returns the sum of these bytes followed by others.
func (s Sum) Then(next Sum) Sum {
	return Sum{shift(s.CRC, next.Bytes) ^ next.CRC, s.Bytes + next.Bytes}
}

// Zeros returns the sum of so many zero bytes.
func Zeros(bytes int64) Sum { return Sum{^shift(1<<32-1, bytes), bytes} }

// Replace changes the sum as if part had been written over zeros at an offset.
func (s *Sum) Replace(offset int64, part Sum) {
	s.CRC ^= shift(part.CRC^Zeros(part.Bytes).CRC, s.Bytes-offset-part.Bytes)
}

// shift multiplies a CRC by x^(8·bytes), modulo the polynomial. The highest bit stands for x^0.
func shift(crc uint32, bytes int64) uint32 {
	for power := uint32(1 << (31 - 8)); bytes > 0; bytes >>= 1 {
		if bytes&1 == 1 {
			crc = multiply(crc, power)
		}
		power = multiply(power, power)
	}
	return crc
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}

// Sum returns that of a whole range which has Sums.
func (r Range) Sum() (whole Sum) {
	for at := 0; at < len(r.Sums); at += crc32.Size {
		whole = whole.Then(Sum{binary.LittleEndian.Uint32(r.Sums[at:]), min(Block, r.Size-whole.Bytes)})
	}
	return whole
}
