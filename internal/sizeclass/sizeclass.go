// Package sizeclass rounds sizes up to a few, so that blocks of memory can take each other's place.
package sizeclass

import "math/bits"

// Round returns the next of so many evenly spaced sizes between powers of two. They are
// at least leastStep apart. Both numbers are powers of two themselves.
func Round(size, steps, leastStep int64) int64 {
	nextPower := int64(1) << bits.Len64(uint64(size))
	step := max(nextPower/(2*steps), leastStep)
	return (size + step - 1) / step * step
}
