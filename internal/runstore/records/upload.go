package records

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

const (
	// headerRoom is left for a message's headers, which max_payload counts.
	headerRoom = 2 << 10
	// headRoom is left beside an inline body, so that a usual head fits too.
	headRoom = 6 << 10
)

func (s *Streams) maxData() int {
	return min(max(int(s.conn.NATS.MaxPayload()), broker.MinPayload)-headerRoom, maxChunk)
}

// InlineLimit is the largest body that travels in its record's own message.
func (s *Streams) InlineLimit() int64 { return int64(max(s.maxData()-headRoom, s.maxData()/8)) }

// A Fill writes a body's bytes.
type Fill func(io.Writer) error

// Bytes is the Fill that writes some data in order.
func Bytes(data ...[]byte) Fill {
	return func(w io.Writer) error {
		for _, p := range data {
			if _, err := w.Write(p); err != nil {
				return err
			}
		}
		return nil
	}
}

// exactly fails unless the fill writes size bytes.
func (fill Fill) exactly(w io.Writer, size int64) error {
	counter := &CountingWriter{To: w}
	if err := fill(counter); err != nil {
		return err
	}
	if counter.Bytes != size {
		return fmt.Errorf("got %d bytes of data where its shapes need %d", counter.Bytes, size)
	}
	return nil
}

// A CountingWriter counts what goes through it.
type CountingWriter struct {
	To    io.Writer
	Bytes int64
}

func (c *CountingWriter) Write(p []byte) (int, error) {
	n, err := c.To.Write(p)
	c.Bytes += int64(n)
	return n, err
}

// Upload makes a body, owned by a run, of the size bytes that fill writes.
func (s *Streams) Upload(ctx context.Context, key Key, size int64, fill Fill) (Body, error) {
	return s.upload(ctx, key, size, s.InlineLimit(), maxChunk, fill)
}

// UploadRoot is Upload for a part of the body of a run's root. Every worker reads
// the root, and then a small part of the body for each of so many jobs.
func (s *Streams) UploadRoot(ctx context.Context, key Key, size, jobs int64, fill Fill) (Body, error) {
	return s.upload(ctx, key, size, min(threshold.InlineRootBytes, s.InlineLimit()), max(size/min(max(jobs, 1), 64)+1, threshold.InlineRootBytes), fill)
}

func (s *Streams) upload(ctx context.Context, key Key, size, inline, chunk int64, fill Fill) (Body, error) {
	if size >= threshold.SpooledBytes {
		if file, err := s.Access.Create(s.Spool(key).Path(string(key), "in-"+randomToken()), files.Layout{Size: size}); err == nil {
			return s.fillFile(file, size, fill)
		}
	}
	return s.send(ctx, key, size, inline, chunk, fill)
}

// send makes a body that lies in the broker.
func (s *Streams) send(ctx context.Context, key Key, size, inline, chunk int64, fill Fill) (Body, error) {
	if size > inline {
		return s.writeBlob(ctx, key, "", size, chunk, fill)
	}
	b := bytes.NewBuffer(make([]byte, 0, size+512)) // a small head is appended in place
	err := fill.exactly(b, size)
	return Inline(b.Bytes()), err
}

// Spool is where a run's large bodies go, if its submitter gave it a folder there.
func (s *Streams) Spool(key Key) files.Spool {
	if key.Transient() {
		return s.Access.Memory
	}
	return s.Access.Disk
}

func (s *Streams) fillFile(file *files.File, size int64, fill Fill) (Body, error) {
	written, err := commit(file, fill.exactly(file, size))
	if err != nil {
		return Body{}, err
	}
	return s.Join(s.Refer(written)), nil
}

// commit ends a file whose writing ended with err.
func commit(file *files.File, err error) (written files.Range, _ error) {
	if err == nil {
		written, err = file.Commit()
	} else {
		err = cmp.Or(file.Failed(), err)
		file.Abandon()
	}
	if files.Full(err) {
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	return written, err
}

// abandon frees a body whose upload failed, and returns the cause.
func abandon(ctx context.Context, cause error, b Body) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), attemptTimeout)
	defer cancel()
	_ = b.Discard(ctx) // else it goes with its run
	return cause
}

// Duplicate returns a copy, which another run owns, of n bytes of a root's body. What is in place stays there.
func (s *Streams) Duplicate(ctx context.Context, key Key, b Body, offset, n, jobs int64) (Body, error) {
	if err := b.check(offset, n); err != nil {
		return Body{}, err
	}
	parts := b.from(offset)
	copies := make([]Body, len(parts))
	err := panics.Each(len(parts), window, func(i int) (err error) {
		e := parts[i]
		from, to := max(e.start, offset), min(e.start+e.size, offset+n)
		if e.isUsers() && to-from == e.size {
			copies[i] = s.Refer(*e.file)
		} else if from < to {
			copies[i], err = s.UploadRoot(ctx, key, to-from, jobs, func(w io.Writer) error { return b.Copy(ctx, w, from, to-from) })
		}
		return err
	})
	return s.Join(copies...), err
}
