// Package records keeps records of any size on JetStream: a msgpack head and a
// raw body, inline where they fit one message and in chunks where they do not.
// Writes are conditional and retried, so each is safe to repeat.
package records

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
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
	// ErrTooNew means that only a later release can read a stored message.
	ErrTooNew = errors.New("it was written by a newer clfleet")
)

// Streams is the three streams that hold runs.
type Streams struct {
	conn    *broker.Conn
	control jetstream.Stream
	tickets jetstream.Stream
	data    jetstream.Stream
	// chunks spares neighbouring batches from each fetching a chunk that they share.
	chunks *lru.Cache[string, []byte]
}

// Open creates the streams that are missing.
func Open(ctx context.Context, conn *broker.Conn) (*Streams, error) {
	chunks, err := lru.New[string, []byte](16)
	if err != nil {
		return nil, err
	}
	all, err := ensureStreams(ctx, conn)
	if err != nil {
		return nil, err
	}
	for _, stream := range all {
		stream.CachedInfo().Config.AllowDirect = false // so that the handle's own gets go to the leader
	}
	return &Streams{conn: conn, chunks: chunks, control: all[0], tickets: all[1], data: all[2]}, nil
}

// layout has each stream's share of an account that makes every stream name its size. Traces take the rest.
var layout = []struct {
	config jetstream.StreamConfig
	share  float64
}{{controlStream, 1.0 / 16}, {ticketStream, 1.0 / 4}, {dataStream, 5.0 / 8}}

func ensureStreams(ctx context.Context, conn *broker.Conn) ([]jetstream.Stream, error) {
	all := make([]jetstream.Stream, len(layout))
	g, ctx := errgroup.WithContext(ctx)
	for i, stream := range layout {
		g.Go(func() (err error) {
			stream.config.Discard = jetstream.DiscardNew
			all[i], err = conn.EnsureStream(ctx, stream.config, stream.share)
			return err
		})
	}
	return all, g.Wait()
}

// Check returns an error unless each stream exists and answers now.
func (s *Streams) Check(ctx context.Context) error {
	for _, stream := range layout {
		if _, err := s.conn.JS.Stream(ctx, stream.config.Name); err != nil {
			return fmt.Errorf("stream %s: %w", stream.config.Name, err)
		}
	}
	return nil
}

// recreate makes the streams again if the store was wiped. Its runs then read as deleted.
func (s *Streams) recreate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	gone := s.Check(ctx)
	if !errors.Is(gone, jetstream.ErrStreamNotFound) {
		return nil
	}
	s.conn.Logger().Warn("the broker has lost a stream, and the runs in it; creating it again", "error", gone)
	_, err := ensureStreams(ctx, s.conn)
	return err
}

func (s *Streams) streamOf(subject string) jetstream.Stream {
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
func (s *Streams) info(ctx context.Context, name string) (info *jetstream.StreamInfo, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		stream, err := s.conn.JS.Stream(ctx, name)
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	return info, err
}

// Now is the broker's clock, which stamps every record.
func (s *Streams) Now(ctx context.Context) (time.Time, error) {
	info, err := s.info(ctx, controlStream.Name)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}

// Capacity returns the bytes used and allowed under whichever limit leaves the
// least room: the broker's, or a stream's own. That of the tickets counts only
// for an open run, whose values they hold.
func (s *Streams) Capacity(ctx context.Context, open bool) (used, limit int64, err error) {
	if err := s.retry(ctx, func(ctx context.Context) (err error) {
		used, limit, err = s.conn.Capacity(ctx)
		return err
	}); err != nil {
		return 0, 0, err
	}
	names := []string{dataStream.Name}
	if open {
		names = append(names, ticketStream.Name)
	}
	for _, name := range names {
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
func (s *Streams) Purge(ctx context.Context, filters ...string) error {
	for _, filter := range filters {
		if err := s.purge(ctx, filter, 0); err != nil {
			return err
		}
	}
	return nil
}

// Remove removes one record, and spares a later one on the same subject.
func (s *Streams) Remove(ctx context.Context, r *Record) error {
	return s.purge(ctx, r.Subject, r.Seq+1)
}

func (s *Streams) purge(ctx context.Context, filter string, before uint64) error {
	return s.retry(ctx, func(ctx context.Context) error {
		return s.streamOf(filter).Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(before))
	})
}
