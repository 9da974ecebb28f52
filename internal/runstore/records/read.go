package records

import (
	"bytes"
	"context"
	"io"
	"runtime"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A read is a part of one extent, and where it goes.
type read struct {
	from   *extent
	offset int64 // in the extent
	to     []byte
}

const (
	// readSize is the bytes of a file that one goroutine reads at once.
	readSize = threshold.FileReadBytes
	// leastRead is what the smallest read counts for, since opening a file takes as long as copying this much.
	leastRead = 64 << 10
)

// reads cuts the filling of p into lists that are each worth a goroutine.
func (b Body) reads(p []byte, offset int64) (all [][]read) {
	weight := int64(readSize)
	for extents := b.from(offset); len(p) > 0; {
		e := &extents[0]
		within, step := offset-e.start, int64(readSize)
		if e.blob != nil {
			step = e.blob.chunk
		} else if e.promise != nil || e.encoded != nil {
			step = e.size
		}
		n := min(int64(len(p)), e.size-within, step-within%step)
		if weight >= readSize/2 || e.blob != nil {
			all, weight = append(all, nil), 0
		}
		all[len(all)-1] = append(all[len(all)-1], read{e, within, p[:n]})
		weight += max(n, leastRead)
		p, offset = p[n:], offset+n
		if within+n == e.size {
			extents = extents[1:]
		}
	}
	return all
}

// ReadAt fills p from offset on, with all cores. A file's bytes go straight into p.
func (b Body) ReadAt(ctx context.Context, p []byte, offset int64) error {
	if err := b.check(offset, int64(len(p))); err != nil {
		return err
	}
	if data, ok := b.inlined(offset, int64(len(p))); ok {
		copy(p, data)
		return nil
	}
	all := b.reads(p, offset)
	if len(all) == 1 {
		return b.readAll(ctx, all[0])
	}
	g, ctx := panics.WithContext(ctx)
	g.SetLimit(max(window, runtime.GOMAXPROCS(0)))
	for _, some := range all {
		g.Go(func() error { return b.readAll(ctx, some) })
	}
	return g.Wait()
}

func (b Body) readAll(ctx context.Context, reads []read) error {
	for _, r := range reads {
		err := context.Cause(ctx)
		switch e := r.from; {
		case err != nil:
		case e.file != nil:
			err = b.readFile(ctx, e, r.to, r.offset)
		case e.blob != nil:
			err = b.streams.readChunk(ctx, e, r.to, r.offset)
		case e.promise != nil:
			err = b.readPromised(ctx, e, r.to, r.offset)
		case e.encoded != nil:
			err = b.readEncoded(ctx, e, r.to, r.offset)
		default:
			copy(r.to, e.inline[r.offset:])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Copy writes n bytes of the body, from offset on, to w.
func (b Body) Copy(ctx context.Context, w io.Writer, offset, n int64) error {
	if data, ok := b.inlined(offset, n); ok {
		_, err := w.Write(data)
		return err
	}
	if err := b.check(offset, n); err != nil {
		return err
	}
	return files.Copy(w, n, func(p []byte, done int64) error { return b.ReadAt(ctx, p, offset+done) })
}

// trustedSize is the most that is allocated for a size that a message claims.
const trustedSize = 64 << 20

// Slice returns n bytes from offset on, without a copy where they are inline.
func (b Body) Slice(ctx context.Context, offset, n int64) ([]byte, error) {
	if data, ok := b.inlined(offset, n); ok {
		return data, nil
	}
	if err := b.check(offset, n); err != nil {
		return nil, err
	}
	// Only bytes that were read may make the buffer large.
	var data []byte
	for int64(len(data)) < n {
		done := int64(len(data))
		data = append(make([]byte, 0, min(n, max(16*done, trustedSize))), data...)
		if err := b.ReadAt(ctx, data[done:cap(data)], offset+done); err != nil {
			return nil, err
		}
		data = data[:cap(data)]
	}
	return data, nil
}

// Open returns a reader of what Copy writes.
func (b Body) Open(ctx context.Context, offset, n int64) io.ReadCloser {
	if data, ok := b.inlined(offset, n); ok {
		return io.NopCloser(bytes.NewReader(data))
	}
	return &reader{ctx: ctx, body: b, offset: offset, left: n}
}

type reader struct {
	ctx          context.Context
	body         Body
	offset, left int64 // of what is not yet in the buffer
	buffer       *files.Buffer
	unread       []byte
}

func (r *reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.left == 0 {
			return 0, io.EOF
		}
		if r.buffer == nil {
			r.buffer = files.NewBuffer()
		}
		piece := r.buffer.Bytes[:min(int64(len(r.buffer.Bytes)), r.left)]
		if err := r.body.ReadAt(r.ctx, piece, r.offset); err != nil {
			return 0, err
		}
		r.unread = piece
		r.offset += int64(len(piece))
		r.left -= int64(len(piece))
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) Close() error {
	if r.buffer != nil {
		r.buffer.Release()
	}
	r.buffer, r.unread, r.left = nil, nil, 0
	return nil
}
