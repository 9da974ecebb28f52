package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	// maxChunk makes a chunk fit a stock server's 1 MiB, whichever server wrote it.
	maxChunk = threshold.MessageBytes - headerRoom
	// window is the chunks in flight. The server drops what a client queues without bound.
	window = 8
)

// A blob is bytes in the broker, cut into chunks of one size.
type blob struct {
	key   Key
	name  string
	chunk int64
}

func (b *blob) valid() bool {
	return ValidToken(string(b.key)) && ValidToken(b.name) && b.chunk > 0 && b.chunk <= maxChunk
}

func (b *blob) subject(n string) string { return b.key.chunk(b.name, n) }

func (s *Streams) writeBlob(ctx context.Context, key Key, prefix string, size, chunk int64, fill Fill) (Body, error) {
	w := &blobWriter{streams: s, blob: &blob{key, prefix + randomToken(), min(int64(s.maxData()), chunk)}}
	w.flight, w.ctx = panics.WithContext(ctx)
	w.flight.SetLimit(window)
	err := fill.exactly(w, size)
	if err == nil {
		w.send()
	}
	body := s.body(extent{size: size, blob: w.blob})
	// A failed send is the cause of whatever fill then made of it.
	if err := cmp.Or(w.flight.Wait(), err); err != nil {
		return Body{}, abandon(ctx, err, body)
	}
	return body, nil
}

var chunkBuffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

type blobWriter struct {
	streams *Streams
	blob    *blob
	ctx     context.Context
	flight  panics.Group
	buffer  *[maxChunk]byte
	used    int
	sent    int
}

func (w *blobWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if w.ctx.Err() != nil {
			return len(p) - len(rest), context.Cause(w.ctx)
		}
		if w.buffer == nil {
			w.buffer = chunkBuffers.Get().(*[maxChunk]byte)
		}
		n := copy(w.buffer[w.used:w.blob.chunk], rest)
		rest, w.used = rest[n:], w.used+n
		if int64(w.used) == w.blob.chunk {
			w.send()
		}
	}
	return len(p), nil
}

func (w *blobWriter) send() {
	if w.used == 0 {
		return
	}
	buffer := w.buffer
	msg := &nats.Msg{Subject: w.blob.subject(strconv.Itoa(w.sent)), Data: buffer[:w.used], Header: nats.Header{headerFormat: {strconv.Itoa(Format)}}}
	w.buffer, w.used, w.sent = nil, 0, w.sent+1
	w.flight.Go(func() error {
		defer chunkBuffers.Put(buffer)
		if _, err := w.streams.publish(w.ctx, msg, jetstream.WithExpectLastSequencePerSubject(0)); !errors.Is(err, ErrTaken) {
			return err
		}
		return nil
	})
}

// readChunk fills p from an offset of a blob's extent. All of p is in one chunk.
func (s *Streams) readChunk(ctx context.Context, e *extent, p []byte, offset int64) error {
	chunk := e.blob.chunk
	subject := e.blob.subject(strconv.FormatInt(offset/chunk, 10))
	data, cached := s.chunks.Get(subject)
	if !cached {
		r, err := s.Await(ctx, subject)
		if err != nil {
			return fmt.Errorf("reading %s: %w", subject, err)
		}
		data = r.data
	}
	if want := min(e.size-offset/chunk*chunk, chunk); int64(len(data)) != want {
		return fmt.Errorf("%w: %s has %d bytes, not %d", ErrMalformed, subject, len(data), want)
	}
	if !cached && len(p) < len(data) {
		s.chunks.Add(subject, data)
	}
	copy(p, data[offset%chunk:])
	return nil
}
