package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrIdle means that no record arrived in time.
var ErrIdle = errors.New("no record yet")

// readAhead bounds the bytes that the broker sends before they are asked for.
const readAhead = 4 * maxInline

// Query chooses records, in the order they were stored.
type Query struct {
	Filter      string
	After       uint64 // a sequence
	HeadersOnly bool
}

// Cursor follows a query as records arrive, across restarts of the broker.
type Cursor struct {
	store    *Store
	query    Query
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
	taken    uint64 // from this consumer
	pending  uint64
}

// Follow returns a cursor, which must be closed.
func (s *Store) Follow(q Query) *Cursor { return &Cursor{store: s, query: q} }

func (c *Cursor) open(ctx context.Context) error {
	return retry(ctx, func(ctx context.Context) (err error) {
		c.consumer, err = c.store.streamOf(c.query.Filter).CreateConsumer(ctx, jetstream.ConsumerConfig{
			FilterSubject: c.query.Filter, HeadersOnly: c.query.HeadersOnly,
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: c.query.After + 1,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
		})
		if err != nil {
			c.consumer = nil
			return err
		}
		c.taken, c.pending = 0, c.consumer.CachedInfo().NumPending
		return nil
	})
}

// Next returns the next record, or ErrIdle when none came within wait.
func (c *Cursor) Next(ctx context.Context, wait time.Duration) (r *Record, err error) {
	if c.consumer == nil {
		if err := c.open(ctx); err != nil {
			return nil, err
		}
	}
	if c.messages == nil {
		c.messages, err = c.consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(1024, readAhead),
			jetstream.PullExpiry(10*time.Second), jetstream.PullHeartbeat(time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(true))
		if err != nil {
			return nil, err
		}
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	msg, err := c.messages.Next(jetstream.NextContext(waiting))
	var meta *jetstream.MsgMetadata
	if err == nil {
		r, meta, err = c.store.record(msg)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil && meta.Sequence.Consumer == c.taken+1:
		c.taken, c.pending, c.query.After = c.taken+1, meta.NumPending, r.Seq
		return r, nil
	case !errors.Is(err, context.DeadlineExceeded) || !c.inStep(ctx):
		c.Close() // the consumer or a message was lost: start again after the last record
	}
	return nil, ErrIdle
}

// inStep reports whether the consumer still exists, and all that it sent has arrived.
func (c *Cursor) inStep(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	info, err := c.consumer.Info(ctx)
	if err != nil {
		return false
	}
	c.pending = info.NumPending
	return info.Delivered.Consumer == c.taken && info.NumPending == 0 && info.NumWaiting > 0
}

// Close frees the cursor's consumer without waiting; one that the request does not reach expires.
func (c *Cursor) Close() {
	if c.messages != nil {
		c.messages.Stop()
	}
	if c.consumer != nil {
		info := c.consumer.CachedInfo()
		nc := c.store.conn.NATS
		_ = nc.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+info.Stream+"."+info.Name, nc.NewInbox(), nil)
	}
	c.consumer, c.messages = nil, nil
}

// Scan yields the records that a query matches now.
func (s *Store) Scan(ctx context.Context, q Query) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		c := s.Follow(q)
		defer c.Close()
		for {
			if c.consumer == nil {
				if err := c.open(ctx); err != nil {
					yield(nil, err)
					return
				}
			}
			if c.pending == 0 {
				return
			}
			r, err := c.Next(ctx, 2*time.Second)
			if !errors.Is(err, ErrIdle) && (!yield(r, err) || err != nil) {
				return
			}
		}
	}
}
