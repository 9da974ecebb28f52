package records

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/broker"
)

const (
	// headerRoom is left for a message's headers, which max_payload counts.
	headerRoom = 2 << 10
	// headRoom is left beside an inline body, so that a usual head fits too.
	headRoom = 6 << 10
	// maxChunk makes a chunk fit a stock server's 1 MiB, whichever server wrote it.
	maxChunk = 1<<20 - headerRoom
	// maxInline keeps one message from holding up a connection for long.
	maxInline = 4 << 20
	// window is the chunks in flight. The server drops what a client queues without bound.
	window = 8
)

// Body is raw bytes of any size: inline in a record's message, or a blob of chunks.
type Body struct {
	size   int64
	inline []byte

	streams *Streams
	key     Key
	blob    string
	chunk   int64
}

// Size is the body's length in bytes.
func (b Body) Size() int64 { return b.size }

// String is the header that finds the body again.
func (b Body) String() string {
	if b.blob == "" {
		return strconv.FormatInt(b.size, 10)
	}
	return fmt.Sprintf("%d %d %s %s", b.size, b.chunk, b.key, b.blob)
}

// parseBody is the inverse of String. An inline body is taken off the front of data.
func (s *Streams) parseBody(header string, data []byte) (b Body, rest []byte, err error) {
	f := strings.Fields(header)
	if len(f) > 0 {
		b.size, err = strconv.ParseInt(f[0], 10, 56)
	}
	switch {
	case err != nil || b.size < 0:
	case len(f) == 1 && b.size <= int64(len(data)):
		b.inline = data[:b.size:b.size]
		return b, data[b.size:], nil
	case len(f) == 4 && ValidToken(f[2]) && ValidToken(f[3]):
		b.streams, b.key, b.blob = s, Key(f[2]), f[3]
		b.chunk, err = strconv.ParseInt(f[1], 10, 64)
		if err == nil && b.chunk > 0 && b.chunk <= maxChunk {
			return b, data, nil
		}
	}
	return Body{}, nil, fmt.Errorf("%w: %q does not describe a part of a message of %d bytes", ErrMalformed, header, len(data))
}

func (s *Streams) maxData() int {
	return min(max(int(s.conn.NATS.MaxPayload()), broker.MinPayload)-headerRoom, maxInline+headRoom)
}

// InlineLimit is the largest body that travels in its record's own message.
func (s *Streams) InlineLimit() int64 { return int64(max(s.maxData()-headRoom, s.maxData()/8)) }

// Upload makes a body, owned by a run, of the size bytes that fill writes.
func (s *Streams) Upload(ctx context.Context, key Key, size int64, fill func(io.Writer) error) (Body, error) {
	if size > s.InlineLimit() {
		return s.writeBlob(ctx, key, size, maxChunk, fill)
	}
	b := bytes.NewBuffer(make([]byte, 0, size+512)) // a small head is appended in place
	if err := fill(b); err != nil {
		return Body{}, err
	}
	return Body{size: size, inline: b.Bytes()}, checkSize(int64(b.Len()), size)
}

// smallChunk is the least that is worth a message of its own.
const smallChunk = 64 << 10

// UploadRoot is Upload for the body of a run's root. Every worker reads the root,
// and then a small part of the body for each of so many jobs.
func (s *Streams) UploadRoot(ctx context.Context, key Key, size, jobs int64, fill func(io.Writer) error) (Body, error) {
	if size <= smallChunk {
		return s.Upload(ctx, key, size, fill)
	}
	return s.writeBlob(ctx, key, size, max(size/min(max(jobs, 1), 64)+1, smallChunk), fill)
}

func checkSize(wrote, want int64) error {
	if wrote != want {
		return fmt.Errorf("got %d bytes of data where its shapes need %d", wrote, want)
	}
	return nil
}

// Discard frees the chunks of a body that no record came to name.
func (b Body) Discard(ctx context.Context) error {
	if b.blob == "" {
		return nil
	}
	return b.streams.Purge(ctx, b.key.chunk(b.blob, "*"))
}

func (s *Streams) writeBlob(ctx context.Context, key Key, size, chunk int64, fill func(io.Writer) error) (Body, error) {
	w := &blobWriter{Body: Body{size: size, streams: s, key: key, blob: randomToken(), chunk: min(int64(s.maxData()), maxChunk, chunk)}}
	w.flight, w.ctx = errgroup.WithContext(ctx)
	w.flight.SetLimit(window)
	err := fill(w)
	if err == nil {
		w.send()
		err = checkSize(w.written, size)
	}
	// A failed send is the cause of whatever fill then made of it.
	if err := cmp.Or(w.flight.Wait(), err); err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), attemptTimeout)
		defer cancel()
		_ = w.Discard(cleanup) // else the chunks go with their run
		return Body{}, err
	}
	return w.Body, nil
}

var chunkBuffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

type blobWriter struct {
	Body
	ctx     context.Context
	flight  *errgroup.Group
	buffer  *[maxChunk]byte
	used    int
	sent    int
	written int64
}

func (w *blobWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if w.ctx.Err() != nil {
			return len(p) - len(rest), context.Cause(w.ctx)
		}
		if w.buffer == nil {
			w.buffer = chunkBuffers.Get().(*[maxChunk]byte)
		}
		n := copy(w.buffer[w.used:w.chunk], rest)
		rest, w.used, w.written = rest[n:], w.used+n, w.written+int64(n)
		if int64(w.used) == w.chunk {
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
	msg := &nats.Msg{Subject: w.key.chunk(w.blob, strconv.Itoa(w.sent)), Data: buffer[:w.used], Header: nats.Header{headerFormat: {"1"}}}
	w.buffer, w.used, w.sent = nil, 0, w.sent+1
	w.flight.Go(func() error {
		defer chunkBuffers.Put(buffer)
		if _, err := w.streams.publish(w.ctx, msg, jetstream.WithExpectLastSequencePerSubject(0)); !errors.Is(err, ErrTaken) {
			return err
		}
		return nil
	})
}

// Copy writes n bytes of the body, from offset on, to w.
func (b Body) Copy(ctx context.Context, w io.Writer, offset, n int64) error {
	if offset < 0 || n < 0 || n > b.size-offset {
		return fmt.Errorf("%w: %d bytes at %d of a body of %d", ErrMalformed, n, offset, b.size)
	}
	if b.blob == "" || n == 0 {
		_, err := w.Write(b.inline[min(offset, int64(len(b.inline))):][:n])
		return err
	}
	type fetched struct {
		data []byte
		err  error
	}
	var fetching sync.WaitGroup
	defer fetching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var ahead []chan fetched
	next, end := offset/b.chunk, offset+n
	for next*b.chunk < end || len(ahead) > 0 {
		for ; next*b.chunk < end && len(ahead) < window; next++ {
			i, result := next, make(chan fetched, 1)
			ahead = append(ahead, result)
			fetching.Go(func() {
				data, err := b.part(ctx, i, max(offset-i*b.chunk, 0), min(end-i*b.chunk, b.chunk))
				result <- fetched{data, err}
			})
		}
		chunk := <-ahead[0]
		ahead = ahead[1:]
		if chunk.err != nil {
			return chunk.err
		}
		if _, err := w.Write(chunk.data); err != nil {
			return err
		}
	}
	return nil
}

// part returns the bytes from and to of chunk i.
func (b Body) part(ctx context.Context, i, from, to int64) ([]byte, error) {
	subject := b.key.chunk(b.blob, strconv.FormatInt(i, 10))
	data, cached := b.streams.chunks.Get(subject)
	if !cached {
		r, err := b.streams.Await(ctx, subject)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", subject, err)
		}
		data = r.data
	}
	if want := min(b.size-i*b.chunk, b.chunk); int64(len(data)) != want {
		return nil, fmt.Errorf("%w: %s has %d bytes, not %d", ErrMalformed, subject, len(data), want)
	}
	if !cached && to-from < int64(len(data)) {
		b.streams.chunks.Add(subject, data)
	}
	return data[from:to], nil
}

// ReadAt fills p from offset on.
func (b Body) ReadAt(ctx context.Context, p []byte, offset int64) error {
	return b.Copy(ctx, bytes.NewBuffer(p[:0:len(p)]), offset, int64(len(p)))
}

// Slice returns n bytes from offset on, without a copy where they are inline.
func (b Body) Slice(ctx context.Context, offset, n int64) ([]byte, error) {
	if b.inlines(offset, n) {
		return b.inline[offset : offset+n : offset+n], nil
	}
	// Only stored chunks may make the buffer large, never a size that a message claims.
	out := bytes.NewBuffer(make([]byte, 0, min(max(n, 0), 64<<20)))
	err := b.Copy(ctx, out, offset, n)
	return out.Bytes(), err
}

// Filler returns what writes the whole body, to upload a copy of it.
func (b Body) Filler(ctx context.Context) func(io.Writer) error {
	return func(w io.Writer) error { return b.Copy(ctx, w, 0, b.size) }
}

// Inline returns a body that is held in memory.
func Inline(data []byte) Body { return Body{size: int64(len(data)), inline: data} }

// Holds reports whether the record's body is this very blob.
func (r *Record) Holds(b Body) bool { return r.Header.Get(headerBody) == b.String() }

// BodySize is the size of the record's body, from its headers alone.
func (r *Record) BodySize() int64 {
	size, _, _ := strings.Cut(r.Header.Get(headerBody), " ")
	n, _ := strconv.ParseUint(size, 10, 55) // none, without the header
	return int64(n)
}

// Open returns a reader of what Copy writes.
func (b Body) Open(ctx context.Context, offset, n int64) io.ReadCloser {
	if b.inlines(offset, n) {
		return io.NopCloser(bytes.NewReader(b.inline[offset : offset+n]))
	}
	r := &blobReader{}
	var w *io.PipeWriter
	r.PipeReader, w = io.Pipe()
	ctx, r.cancel = context.WithCancel(ctx)
	r.copier.Go(func() { w.CloseWithError(b.Copy(ctx, w, offset, n)) })
	return r
}

func (b Body) inlines(offset, n int64) bool {
	return b.blob == "" && offset >= 0 && n >= 0 && n <= b.size-offset
}

type blobReader struct {
	*io.PipeReader
	cancel context.CancelFunc
	copier sync.WaitGroup
}

func (r *blobReader) Close() error {
	r.cancel()
	defer r.copier.Wait()
	return r.PipeReader.Close()
}
