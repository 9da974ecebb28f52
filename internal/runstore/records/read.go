package records

import (
	"bufio"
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

// reads cuts the filling of p into the parts that one goroutine reads.
func (b Body) reads(p []byte, offset int64) (all []read) {
	for extents := b.from(offset); len(p) > 0; {
		e := &extents[0]
		within, step := offset-e.start, e.size
		if e.blob != nil {
			step = e.blob.chunk
		} else if e.file != nil {
			step = threshold.FileReadBytes
		}
		n := min(int64(len(p)), e.size-within, step-within%step)
		all = append(all, read{e, within, p[:n]})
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
	all := b.reads(p, offset)
	return panics.Each(len(all), max(window, runtime.GOMAXPROCS(0)), func(i int) error { return b.read(ctx, all[i]) })
}

func (b Body) read(ctx context.Context, r read) error {
	switch e := r.from; {
	case e.inline != nil:
		copy(r.to, e.inline[r.offset:])
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case e.file != nil:
		return b.readFile(ctx, e, r.to, r.offset)
	case e.blob != nil:
		return b.streams.readChunk(ctx, e, r.to, r.offset)
	case e.promise != nil:
		return b.readPromised(ctx, e, r.to, r.offset)
	default:
		return b.readEncoded(ctx, e, r.to, r.offset)
	}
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

// Tail returns a reader of the body's last n bytes.
func (b Body) Tail(ctx context.Context, n int64) *io.SectionReader {
	return io.NewSectionReader(readerAt{ctx, b}, b.Size()-n, n)
}

type readerAt struct {
	ctx  context.Context
	body Body
}

func (r readerAt) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.body.ReadAt(r.ctx, p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Open returns a reader of what Copy writes.
func (b Body) Open(ctx context.Context, offset, n int64) io.ReadCloser {
	buffered := bufio.NewReaderSize(io.NewSectionReader(readerAt{ctx, b}, offset, n), int(min(n, files.BufferSize)))
	return io.NopCloser(io.LimitReader(buffered, n)) // hides WriteTo, by which io.Copy would go around the buffer
}
