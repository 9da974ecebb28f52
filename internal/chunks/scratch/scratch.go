// Package scratch lends the buffers that chunks pass through, so that reading leaves no garbage.
package scratch

import (
	"math/bits"
	"sync"
)

// A Buffer is memory that is used again. It holds whatever was there before.
type Buffer struct {
	Bytes []byte // with no capacity to spare
	all   []byte
	pool  *sync.Pool
}

// pools has the idle buffers, by the power of two that they hold.
var pools [64]sync.Pool

// Borrow returns a Buffer of a size.
func Borrow[Size int | int64](size Size) *Buffer {
	power := bits.Len64(uint64(max(size, 1) - 1))
	b, ok := pools[power].Get().(*Buffer)
	if !ok {
		b = &Buffer{all: make([]byte, 1<<power), pool: &pools[power]}
	}
	b.Bytes = b.all[:size:size]
	return b
}

// Release gives it back.
func (b *Buffer) Release() { b.pool.Put(b) }
