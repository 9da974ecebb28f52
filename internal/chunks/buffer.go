package chunks

import (
	"math/bits"
	"sync"
)

// A Buffer is memory that is used again. It holds whatever was there before.
type Buffer struct {
	Bytes []byte
	pool  *sync.Pool
}

// buffers is by the power of two that they hold.
var buffers [64]sync.Pool

// Borrow returns a Buffer of a size.
func Borrow(size int64) *Buffer {
	power := bits.Len64(uint64(max(size, 1) - 1))
	b, ok := buffers[power].Get().(*Buffer)
	if !ok {
		b = &Buffer{make([]byte, 1<<power), &buffers[power]}
	}
	b.Bytes = b.Bytes[:size]
	return b
}

// Release gives it back.
func (b *Buffer) Release() { b.pool.Put(b) }
