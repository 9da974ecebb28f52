package opencl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"unsafe"
)

// Array is a pooled buffer of T, with transfers that wait. To overlap them with
// other work, use a Queue's commands on the Buffer.
type Array[T Element] struct{ *Buffer }

// AsBytes returns the memory of values, without a copy.
func AsBytes[T Element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(T(0))))
}

// Alloc returns n zeros from the pool. It waits for q, so any queue may use the array.
func Alloc[T Element](ctx context.Context, q *Queue, n int, opts MemOptions) (Array[T], error) {
	size := int64(unsafe.Sizeof(T(0)))
	if n < 0 || int64(n) > math.MaxInt64/size {
		return Array[T]{}, fmt.Errorf("an array cannot have %d elements", n)
	}
	return newArray[T](ctx, q, int64(n)*size, nil, opts)
}

// AllocFrom is Alloc for an array that starts as a copy of values.
func AllocFrom[T Element](ctx context.Context, q *Queue, values []T, opts MemOptions) (Array[T], error) {
	data := AsBytes(values)
	return newArray[T](ctx, q, int64(len(data)), data, opts)
}

func newArray[T Element](ctx context.Context, q *Queue, size int64, data []byte, opts MemOptions) (Array[T], error) {
	b, err := q.alloc(size, data, opts, Sync{})
	if err != nil {
		return Array[T]{}, err
	}
	if err := q.Finish(ctx); err != nil {
		b.Release()
		return Array[T]{}, err
	}
	return Array[T]{Buffer: b}, nil
}

// Len returns the number of elements.
func (a Array[T]) Len() int { return int(a.size / int64(unsafe.Sizeof(T(0)))) }

// Write waits for q's work and then overwrites the array's first elements.
func (a Array[T]) Write(ctx context.Context, q *Queue, values []T) error {
	return q.between(ctx, func() error { return q.Write(a.Buffer, 0, AsBytes(values), Sync{}) })
}

// Read waits for q's work and then returns the array's elements.
func (a Array[T]) Read(ctx context.Context, q *Queue) ([]T, error) {
	values := make([]T, a.Len())
	if err := q.between(ctx, func() error { return q.Read(a.Buffer, 0, AsBytes(values), Sync{}) }); err != nil {
		return nil, err
	}
	return values, nil
}

// between runs a transfer on a drained queue and waits for it. Behind a running
// kernel, a transfer with pageable memory can block inside the driver, where it
// spins and cannot be cancelled.
func (q *Queue) between(ctx context.Context, transfer func() error) error {
	if err := q.Finish(ctx); err != nil {
		return err
	}
	refused := transfer() // perhaps after some parts, which still run
	return errors.Join(refused, q.Finish(ctx))
}
