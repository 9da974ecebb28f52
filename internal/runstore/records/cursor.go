package records

import (
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
)

var (
	// ErrIdle means that no record arrived in time.
	ErrIdle = errors.New("no record yet")
	// ErrRewound means that the stream no longer has the last record that was
	// read, as when the store was restored from a copy. Reading starts over.
	ErrRewound = errors.New("the stream went back")
)

// readAhead bounds the bytes that the broker sends before they are asked for.
const readAhead = 16 << 20

// Query chooses records, in the order they were stored.
type Query struct {
	Filter      string
	HeadersOnly bool
	After       uint64 // a sequence
	// AfterTime, if set, is when the record at After was stored. A stream that
	// went back uses its sequences again, but never with the same time.
	AfterTime time.Time
}

// Cursor follows a query as records arrive, across restarts of the broker.
type Cursor struct {
	streams *Streams
	query   Query
	// lasting is set for records that are never replaced, so that one's absence is a sign of ErrRewound.
	lasting bool

	consumer  jetstream.Consumer
	messages  jetstream.MessagesContext
	taken     uint64 // from this consumer
	pending   uint64
	verifying bool // the next record must be the last one read
	restarts  int  // since the last sign that the consumer works
}

// Follow returns a cursor, which must be closed.
func (s *Streams) Follow(q Query) *Cursor {
	s.noteUse(q.Filter)
	return &Cursor{streams: s, query: q, lasting: strings.HasPrefix(q.Filter, dataPrefix)}
}

func (c *Cursor) open(ctx context.Context) error {
	start := c.query.After + 1
	c.verifying = !c.query.AfterTime.IsZero()
	if c.verifying {
		start--
	}
	err := c.streams.retry(ctx, func(ctx context.Context) (err error) {
		c.consumer, err = c.streams.conn.JS.CreateConsumer(ctx, streamOf(c.query.Filter), jetstream.ConsumerConfig{
			FilterSubject: c.query.Filter, HeadersOnly: c.query.HeadersOnly,
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
		})
		return err
	})
	if err != nil {
		c.consumer = nil
		return err
	}
	c.taken, c.pending = 0, c.consumer.CachedInfo().NumPending
	if c.verifying && c.pending == 0 {
		return c.rewind()
	}
	return nil
}

func (c *Cursor) rewind() error {
	c.Close()
	c.query.After, c.query.AfterTime = 0, time.Time{}
	return ErrRewound
}

// Next returns the next record, or ErrIdle when none came within wait. After ErrRewound it may be called again.
func (c *Cursor) Next(ctx context.Context, wait time.Duration) (*Record, error) {
	if c.consumer == nil {
		if err := c.open(ctx); err != nil {
			return nil, err
		}
	}
	r, err := c.receive(ctx, wait)
	switch {
	case err != nil:
		return nil, err
	case !c.verifying:
		c.query.After = r.Seq
		if c.lasting {
			c.query.AfterTime = r.Time
		}
		return r, nil
	case r.Seq != c.query.After || !r.Time.Equal(c.query.AfterTime):
		return nil, c.rewind()
	}
	c.verifying = false
	return nil, ErrIdle
}

func (c *Cursor) receive(ctx context.Context, wait time.Duration) (r *Record, err error) {
	if c.messages == nil {
		c.messages, err = c.consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(broker.PullSize(c.consumer, 1024), readAhead),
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
		r, meta, err = c.streams.record(msg)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil && meta.Sequence.Consumer == c.taken+1:
		c.taken, c.pending, c.restarts = c.taken+1, meta.NumPending, 0
		return r, nil
	case errors.Is(err, context.DeadlineExceeded) && c.inStep(ctx):
		c.restarts = 0
	default:
		c.restart(err)
	}
	return nil, ErrIdle
}

// restart gives up on a consumer that was lost, or lost a message. The next one starts after the last record.
func (c *Cursor) restart(cause error) {
	c.Close()
	c.restarts++
	if c.restarts == 5 {
		c.streams.conn.Logger().Warn("the broker delivers no records; trying again", "subject", c.query.Filter, "error", cause)
	}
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
		nc := c.streams.conn.NATS
		_ = nc.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+info.Stream+"."+info.Name, nc.NewInbox(), nil)
	}
	c.consumer, c.messages = nil, nil
}

// Scan yields the records that a query matches now. It ends at an error, ErrRewound too.
func (s *Streams) Scan(ctx context.Context, q Query) iter.Seq2[*Record, error] {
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
