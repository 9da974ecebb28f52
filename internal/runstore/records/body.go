package records

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Body is raw bytes of any size, in extents: inline in a record's message, blobs of chunks, or ranges of files.
type Body struct {
	extents []extent
	// name tells one attempt's body from another's, where it is stored as a list.
	name string

	streams *Streams
	access  *files.Access
}

// An extent is a part of a body. Just one of the fields after its size is set.
type extent struct {
	start, size int64 // in the body
	inline      []byte
	blob        *blob
	file        *files.Range
	promise     *promise
	encoded     *encodedArray
}

func (s *Streams) body(e extent) Body {
	return Body{extents: []extent{e}, streams: s, access: s.Access}
}

// Inline returns a body that is held in memory.
func Inline(data []byte) Body {
	if len(data) == 0 {
		return Body{}
	}
	return Body{extents: []extent{{size: int64(len(data)), inline: data}}}
}

// Refer returns a body that is a range of a file.
func (s *Streams) Refer(r files.Range) Body { return s.body(extent{size: r.Size, file: &r}) }

// Join returns bodies as one, in order.
func (s *Streams) Join(bodies ...Body) Body {
	joined := Body{streams: s, access: s.Access}
	for _, b := range bodies {
		for _, e := range b.extents {
			joined.add(e)
		}
	}
	if !joined.isPlain() {
		joined.name = randomToken()
	}
	return joined
}

func (b *Body) add(e extent) {
	last := len(b.extents) - 1
	switch {
	case e.size == 0:
	case last >= 0 && e.inline != nil && b.extents[last].inline != nil:
		b.extents[last].inline = append(b.extents[last].inline, e.inline...)
		b.extents[last].size += e.size
	default:
		e.start, e.inline = b.Size(), slices.Clip(e.inline)
		b.extents = append(b.extents, e)
	}
}

// Through returns the same body, whose files are opened through another Access.
func (b Body) Through(access *files.Access) Body {
	b.access = access
	return b
}

// Size is the body's length in bytes.
func (b Body) Size() int64 {
	if len(b.extents) == 0 {
		return 0
	}
	last := b.extents[len(b.extents)-1]
	return last.start + last.size
}

// isUsers reports whether the extent is in one of the user's own files, which the store does not count.
func (e extent) isUsers() bool { return e.file != nil && !files.InSpool(e.file.Path) }

// InPlace yields the body's ranges of the user's own files.
func (b Body) InPlace() iter.Seq[files.Range] {
	return func(yield func(files.Range) bool) {
		for _, e := range b.extents {
			if e.isUsers() && !yield(*e.file) {
				return
			}
		}
	}
}

// Stored is the bytes of the body that are not in place.
func (b Body) Stored() int64 {
	size := b.Size()
	for r := range b.InPlace() {
		size -= r.Size
	}
	return size
}

// HasFiles reports whether any of the body is in a file.
func (b Body) HasFiles() bool {
	return slices.ContainsFunc(b.extents, func(e extent) bool { return e.file != nil })
}

// File returns the range of a file that is just these n bytes of the body, if there is one.
func (b Body) File(offset, n int64) (files.Range, bool) {
	if e, ok := b.exactly(offset, n); ok && e.file != nil {
		return *e.file, true
	}
	return files.Range{}, false
}

// exactly returns the extent that is just these n bytes of the body, if there is one.
func (b Body) exactly(offset, n int64) (extent, bool) {
	if rest := b.from(offset); len(rest) > 0 && rest[0].start == offset && rest[0].size == n {
		return rest[0], true
	}
	return extent{}, false
}

// Map returns n bytes from offset on, if they are in shared memory and worth it.
func (b Body) Map(offset, n int64) (files.Mapping, bool) {
	at, ok := b.mappable(offset, n)
	if !ok {
		return files.Mapping{}, false
	}
	return b.access.Map(at)
}

// Locate returns where another process can map what Map would return.
func (b Body) Locate(offset, n int64) (path string, start int64, ok bool) {
	at, ok := b.mappable(offset, n)
	if !ok {
		return "", 0, false
	}
	path, ok = b.access.Locate(at)
	return path, at.Offset, ok
}

// mappable returns where n bytes from offset on lie, if one file has them all and they are worth a mapping.
func (b Body) mappable(offset, n int64) (files.Range, bool) {
	rest := b.from(offset)
	if offset < 0 || n < threshold.SpooledBytes/2 || len(rest) == 0 || rest[0].file == nil || offset+n > rest[0].start+rest[0].size {
		return files.Range{}, false
	}
	e := rest[0]
	return files.Range{Path: e.file.Path, Offset: e.file.Offset + offset - e.start, Size: n, Version: e.file.Version}, true
}

// DiscardTail frees the body's last n bytes, which were a Block that lay apart.
func (b Body) DiscardTail(ctx context.Context, n int64) error {
	if err := b.check(b.Size()-n, n); err != nil {
		return err
	}
	b.extents = b.from(b.Size() - n)
	return b.Discard(ctx)
}

// from returns the extents that end after an offset.
func (b Body) from(offset int64) []extent {
	return b.extents[sort.Search(len(b.extents), func(i int) bool { return b.extents[i].start+b.extents[i].size > offset }):]
}

func (b Body) check(offset, n int64) error {
	if offset < 0 || n < 0 || n > b.Size()-offset {
		return fmt.Errorf("%w: %d bytes at %d of a body of %d", ErrMalformed, n, offset, b.Size())
	}
	return nil
}

// inlined returns n bytes from offset on, if they are in memory.
func (b Body) inlined(offset, n int64) ([]byte, bool) {
	if b.check(offset, n) != nil {
		return nil, false
	}
	if n == 0 {
		return nil, true
	}
	e := b.from(offset)[0]
	offset -= e.start
	if e.inline == nil || offset+n > e.size {
		return nil, false
	}
	return e.inline[offset : offset+n : offset+n], true
}

// Discard frees what this process stored for a body that no record came to name.
func (b Body) Discard(ctx context.Context) (err error) {
	for _, e := range b.extents {
		switch {
		case e.blob != nil:
			err = errors.Join(err, b.streams.Purge(ctx, e.blob.subject("*")))
		case e.encoded != nil:
			_ = b.access.Remove(e.encoded.file.Path) // else it is removed as an orphan
		case e.file != nil && (e.file.Sums != nil || !e.isUsers()) && !files.IsShared(e.file.Path):
			_ = b.access.Remove(e.file.Path) // else it is removed as an orphan
		}
	}
	return err
}

// Recycle is Discard for a transient run's body that has served its purpose.
func (b Body) Recycle(ctx context.Context) (err error) {
	for _, e := range b.extents {
		switch {
		case e.blob != nil && e.blob.key.Transient():
			err = errors.Join(err, b.streams.Purge(ctx, e.blob.subject("*")))
		case e.file != nil:
			b.access.Memory.Recycle(e.file.Path)
		}
	}
	return err
}
