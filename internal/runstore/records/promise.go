package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// This file reads the fed runs of format 3, which nothing writes any more.

// A promise stands for bytes that were not stored yet when its body was. They
// are the body of a record of their own, and nobody is sent to read them before that.
type promise struct {
	key Key
	nth int64
}

func (p promise) subject() string { return p.key.data(fmt.Sprint("promised.", p.nth)) }

func (b Body) readPromised(ctx context.Context, e *extent, p []byte, offset int64) error {
	kept, known := b.streams.promised.Get(*e.promise)
	if !known {
		record, err := b.streams.Await(ctx, e.promise.subject())
		if err == nil {
			_, kept, err = Decode[bool](ctx, record)
		}
		if err != nil {
			return fmt.Errorf("reading inputs that were to be stored after the run began: %w", err)
		}
		b.streams.promised.Add(*e.promise, kept)
	}
	if kept.Size() != e.size || slices.ContainsFunc(kept.extents, func(e extent) bool { return e.promise != nil || e.isUsers() }) {
		return fmt.Errorf("%w: %s is not what was promised", ErrMalformed, e.promise.subject())
	}
	err := kept.Through(b.access).ReadAt(ctx, p, offset)
	if fault, ok := errors.AsType[*FileError](err); ok {
		fault.Start += e.start
		fault.End += e.start
	}
	return err
}
