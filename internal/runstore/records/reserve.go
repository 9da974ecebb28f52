package records

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// The reserve is ballast, dropped to let a cancel or a delete into a full store.
const reservePrefix = controlPrefix + "reserve."

// KeepReserve restores the reserve if it has been used. A server refuses writes
// only once it is past its limit, so the reserve is more than the largest message.
// The embedded broker keeps such room by itself.
func (s *Streams) KeepReserve(ctx context.Context) error {
	const whole = reservePrefix + "whole"
	if s.conn.Embedded {
		return nil
	}
	if _, err := s.Get(ctx, whole); !errors.Is(err, ErrMissing) {
		return err
	}
	for _, half := range []string{"a", "b"} {
		if err := Put(ctx, s, Draft[[]byte]{Subject: reservePrefix + half, Head: make([]byte, s.InlineLimit())}); err != nil {
			return err
		}
	}
	return Put(ctx, s, Draft[bool]{Subject: whole})
}

// Urgently writes a control record even to a full store.
func Urgently[H any](ctx context.Context, s *Streams, d Draft[H], write func(context.Context, *Streams, Draft[H]) error) error {
	if err := write(ctx, s, d); !errors.Is(err, ErrFull) {
		return err
	}
	err := s.Purge(ctx, reservePrefix+"*")
	// The embedded broker lets in a few small writes a second, however full its disk.
	for range 10 {
		if err != nil && !errors.Is(err, ErrFull) {
			break
		}
		err = write(ctx, s, d)
		if !errors.Is(err, ErrFull) {
			break
		}
		err = cmp.Or(Sleep(ctx, 100*time.Millisecond), err)
	}
	return err
}
