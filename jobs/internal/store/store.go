// Package store keeps records of any size on JetStream: a msgpack head and a
// raw body, inline where they fit one message and in chunks where they do not.
// Writes are conditional and retried, so each is safe to repeat.
package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/broker"
)

var (
	// ErrFull means that the broker has no room for a write.
	ErrFull = errors.New("the store is full")
	// ErrMissing means that no record has the subject asked for.
	ErrMissing = errors.New("no such record")
	// ErrTaken means that a conditional write lost to another.
	ErrTaken = errors.New("another writer came first")
	// ErrMalformed means that a stored message cannot be read.
	ErrMalformed = errors.New("malformed message")
)

const (
	// attemptTimeout bounds one request; a lost leader never answers it.
	attemptTimeout = 5 * time.Second
	// patience is how long a request is retried: enough for a broker to
	// restart or a cluster to elect.
	patience = time.Minute
)

// Store is the three streams that hold runs.
type Store struct {
	conn    *broker.Conn
	control jetstream.Stream
	tickets jetstream.Stream
	data    jetstream.Stream
	// chunks spares neighbouring batches from each fetching a chunk that they share.
	chunks *lru.Cache[string, []byte]
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *broker.Conn) (*Store, error) {
	chunks, err := lru.New[string, []byte](16)
	if err != nil {
		return nil, err
	}
	s := &Store{conn: conn, chunks: chunks}
	g, ctx := errgroup.WithContext(ctx)
	for stream, cfg := range map[*jetstream.Stream]jetstream.StreamConfig{
		&s.control: controlStream, &s.tickets: ticketStream, &s.data: dataStream,
	} {
		g.Go(func() (err error) {
			cfg.Discard = jetstream.DiscardNew
			if *stream, err = conn.EnsureStream(ctx, cfg); err == nil {
				(*stream).CachedInfo().Config.AllowDirect = false // so that the handle's own gets go to the leader
			}
			return err
		})
	}
	return s, g.Wait()
}

func (s *Store) streamOf(subject string) jetstream.Stream {
	switch {
	case strings.HasPrefix(subject, ticketPrefix):
		return s.tickets
	case strings.HasPrefix(subject, dataPrefix):
		return s.data
	}
	return s.control
}

// info asks a stream's leader for its state. It uses a handle of its own,
// because Info writes to the handle that it is called on.
func (s *Store) info(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = retry(ctx, func(ctx context.Context) error {
		stream, err := s.conn.JS.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}

// Now is the broker's clock, which stamps every record.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	info, err := s.info(ctx, controlStream.Name)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}

// Capacity returns the bytes used and allowed under whichever limit leaves the
// least room: the broker's, or one that an operator put on a stream.
func (s *Store) Capacity(ctx context.Context) (used, limit int64, err error) {
	if err := retry(ctx, func(ctx context.Context) (err error) {
		used, limit, err = s.conn.Capacity(ctx)
		return err
	}); err != nil {
		return 0, 0, err
	}
	for _, name := range []string{dataStream.Name, ticketStream.Name} {
		info, err := s.info(ctx, name)
		if err != nil {
			return 0, 0, err
		}
		if most, held := info.Config.MaxBytes, int64(info.State.Bytes); most > 0 && most-held < limit-used {
			used, limit = held, most
		}
	}
	return used, limit, nil
}

// Purge removes the records that match the filters.
func (s *Store) Purge(ctx context.Context, filters ...string) error {
	for _, filter := range filters {
		if err := s.purge(ctx, filter, 0); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes one record, and spares a later one on the same subject.
func (s *Store) Remove(ctx context.Context, r *Record) error {
	return s.purge(ctx, r.Subject, r.Seq+1)
}

func (s *Store) purge(ctx context.Context, filter string, before uint64) error {
	return retry(ctx, func(ctx context.Context) error {
		return s.streamOf(filter).Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(before))
	})
}

// retry repeats a request through restarts and elections. Only answers that
// a later attempt would repeat end it early.
func retry(ctx context.Context, request func(context.Context) error) error {
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := request(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if final := finalError(err); final != nil {
			return final
		}
		if time.Since(start) > patience {
			return fmt.Errorf("%w: no answer for %v: %w", broker.ErrUnavailable, patience, err)
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func finalError(err error) error {
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound), errors.Is(err, ErrMissing):
		return ErrMissing
	case broker.Full(err):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w: %w", broker.ErrUnavailable, err)
	}
	// A cluster has another code for "a write to this subject is in flight".
	// That write may yet fail, so it is retried like any other.
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		return ErrTaken
	}
	return nil
}

// Sleep waits for about d, with jitter so that a fleet does not retry in step.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d*3/4 + rand.N(d/2)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
