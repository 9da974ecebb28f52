package records

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
)

const (
	// attemptTimeout bounds one request; a lost leader never answers it.
	attemptTimeout = 5 * time.Second
	// patience is how long a request is retried: enough for a broker to
	// restart or a cluster to elect.
	patience = time.Minute
	// quietFor is how long it is retried without a word in the log.
	quietFor = 3 * time.Second
)

// retry repeats a request through restarts and elections. Only answers that
// a later attempt would repeat end it early.
func (s *Streams) retry(ctx context.Context, request func(context.Context) error) error {
	start := time.Now()
	warned := false
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := request(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if mayBeWiped(err) {
			err = errors.Join(s.recreate(ctx), err)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if final := finalError(err); final != nil {
			return final
		}
		if time.Since(start) > patience {
			return exhausted(err)
		}
		// A lost connection has a line of its own.
		if !warned && time.Since(start) > quietFor && s.conn.NATS.IsConnected() {
			s.conn.Logger().Warn("the broker does not take a request; trying again", "error", err)
			warned = true
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func mayBeWiped(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, nats.ErrNoResponders)
}

func finalError(err error) error {
	api, answered := errors.AsType[*jetstream.APIError](err)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound), errors.Is(err, ErrMissing):
		return ErrMissing
	case answered && api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return ErrTaken
	case broker.Full(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case broker.Lasting(err):
		return fmt.Errorf("%w: %w", broker.ErrRefused, err)
	case errors.Is(err, nats.ErrConnectionClosed):
		return fmt.Errorf("%w: %w", broker.ErrUnavailable, err)
	}
	return nil
}

// exhausted is the error of a request that failed for as long as it was retried.
func exhausted(last error) error {
	if _, answered := errors.AsType[*jetstream.APIError](last); answered && !broker.Transient(last) {
		return fmt.Errorf("%w for %v: %w", broker.ErrRefused, patience, last)
	}
	return fmt.Errorf("%w: no answer for %v: %w", broker.ErrUnavailable, patience, last)
}

// Sleep waits for about d, with jitter so that a fleet does not retry in step.
func Sleep(ctx context.Context, d time.Duration) error {
	return broker.Sleep(ctx, d*3/4+rand.N(d/2))
}
