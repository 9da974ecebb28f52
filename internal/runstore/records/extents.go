package records

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/pngfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// A header says where a body is, in one of three ways:
//
//	SIZE                     inline, at the front of the message's data
//	SIZE CHUNK KEY BLOB      in a blob
//	SIZE list NAME HEADER    in the extents of a list, which HEADER finds in one of the first two ways
const listWord = "list"

// listFormat is the format that the body needs when it is stored as a list.
func (b Body) listFormat() int {
	if slices.ContainsFunc(b.extents, func(e extent) bool { return e.promise != nil || e.picture != nil }) {
		return 3
	}
	return 2
}

// isPlain reports whether the body needs no list.
func (b Body) isPlain() bool {
	return len(b.extents) == 0 || len(b.extents) == 1 && (b.extents[0].inline != nil || b.extents[0].blob != nil)
}

// plain returns the header of a body that needs no list, and its part of the message.
func (b Body) plain() (header string, data []byte) {
	if len(b.extents) == 0 {
		return "0", nil
	}
	e := b.extents[0]
	if e.blob != nil {
		return fmt.Sprintf("%d %d %s %s", e.size, e.blob.chunk, e.blob.key, e.blob.name), nil
	}
	return strconv.FormatInt(e.size, 10), e.inline
}

// encodeBody returns a body's header and its part of the message. A long list is stored under key.
func (s *Streams) encodeBody(ctx context.Context, key Key, b Body) (header string, data []byte, err error) {
	if header, data = b.plain(); b.isPlain() && int64(len(data)) <= s.InlineLimit() {
		return header, data, nil
	}
	list, err := s.hold(ctx, key, appendExtents(nil, b.extents), s.InlineLimit())
	header, data = list.plain()
	if b.name == "" {
		b.name = randomToken()
	}
	return fmt.Sprintf("%d %s %s %s", b.Size(), listWord, b.name, header), data, err
}

// hold returns encoded data as a body: inline up to a size, and else as a blob.
func (s *Streams) hold(ctx context.Context, key Key, data []byte, inline int64) (Body, error) {
	switch size := int64(len(data)); {
	case size > MaxHead:
		return Body{}, fmt.Errorf("a record of %d bytes is over the limit of %d", size, MaxHead)
	case size > inline:
		return s.writeBlob(ctx, key, size, maxChunk, Bytes(data))
	}
	return Inline(data), nil
}

// decodeBody is the inverse of encodeBody. What is inline is taken off the front of data.
func (s *Streams) decodeBody(ctx context.Context, header string, data []byte) (b Body, rest []byte, err error) {
	f := strings.Fields(header)
	if len(f) < 4 || f[1] != listWord {
		return s.decodePlain(f, data)
	}
	list, rest, err := s.decodeHeld(ctx, f[3:], data)
	if err != nil {
		return Body{}, nil, err
	}
	b = Body{name: f[2], streams: s, reach: s.Reach}
	b.extents, err = parseExtents(list)
	if err == nil && strconv.FormatInt(b.Size(), 10) != f[0] {
		err = fmt.Errorf("%w: a body of %s bytes has extents of %d", ErrMalformed, f[0], b.Size())
	}
	return b, rest, err
}

// decodeHeld is the inverse of hold.
func (s *Streams) decodeHeld(ctx context.Context, header []string, data []byte) (held, rest []byte, err error) {
	b, rest, err := s.decodePlain(header, data)
	if err == nil && b.Size() > MaxHead {
		err = fmt.Errorf("%w: a head of %d bytes, or a list", ErrMalformed, b.Size())
	}
	if err != nil {
		return nil, nil, err
	}
	held, err = b.Slice(ctx, 0, b.Size())
	return held, rest, err
}

func (s *Streams) decodePlain(header []string, data []byte) (b Body, rest []byte, err error) {
	var size int64
	if len(header) > 0 {
		size, err = strconv.ParseInt(header[0], 10, 56)
	}
	switch {
	case err != nil || size < 0:
	case len(header) == 1 && size <= int64(len(data)):
		return Inline(data[:size:size]), data[size:], nil
	case len(header) == 4:
		chunk, _ := strconv.ParseInt(header[1], 10, 64) // 0 is not valid
		if found := (&blob{Key(header[2]), header[3], chunk}); found.valid() {
			return s.body(extent{size: size, blob: found}), data, nil
		}
	}
	return Body{}, nil, fmt.Errorf("%w: %q does not describe a part of a message of %d bytes", ErrMalformed, header, len(data))
}

// Holds reports whether the record's body is this very one, or has nothing to discard.
func (r *Record) Holds(b Body) bool {
	if b.name != "" {
		return r.BodyName() == b.name
	}
	header, _ := b.plain()
	return r.Header.Get(headerBody) == header
}

// BodyName is the name of a body that is a list, from the record's headers alone.
func (r *Record) BodyName() string {
	if f := strings.Fields(r.Header.Get(headerBody)); len(f) > 2 && f[1] == listWord {
		return f[2]
	}
	return ""
}

// BodySize is the room that the record's body takes, from its headers alone.
func (r *Record) BodySize() int64 {
	size, _, _ := strings.Cut(cmp.Or(r.Header.Get(headerStored), r.Header.Get(headerBody)), " ")
	n, _ := strconv.ParseUint(size, 10, 55) // none, without the header
	return int64(n)
}

// In a list, each extent is its kind, its size and then its own fields, as
// varints and counted bytes. A path leaves out what it shares with the last one,
// so a million files take a few tens of megabytes.
const (
	inlineKind = iota + 1
	blobKind
	fileKind
	promiseKind
	pictureKind

	maxBody    = 1 << 55
	maxPath    = 4096
	maxExtents = 16 << 20
)

func appendExtents(b []byte, extents []extent) []byte {
	numbers := func(all ...int64) {
		for _, n := range all {
			b = binary.AppendVarint(b, n)
		}
	}
	text := func(s string) {
		numbers(int64(len(s)))
		b = append(b, s...)
	}
	var lastPath string
	file := func(r *files.Range) {
		same := 0
		for same < min(len(r.Path), len(lastPath)) && r.Path[same] == lastPath[same] {
			same++
		}
		numbers(r.Offset, r.Stamp.Size, r.Stamp.Modified, int64(same))
		text(r.Path[same:])
		text(string(r.Sums))
		lastPath = r.Path
	}
	for _, e := range extents {
		switch {
		case e.file != nil:
			numbers(fileKind, e.size)
			file(e.file)
		case e.picture != nil:
			s := e.picture.shape
			numbers(pictureKind, e.size, int64(s.Height), int64(s.Width), int64(s.Channels), int64(s.SampleSize), e.picture.file.Size)
			file(&e.picture.file)
		case e.promise != nil:
			numbers(promiseKind, e.size, e.promise.nth)
			text(string(e.promise.key))
		case e.blob != nil:
			numbers(blobKind, e.size, e.blob.chunk)
			text(string(e.blob.key))
			text(e.blob.name)
		default:
			numbers(inlineKind, e.size)
			b = append(b, e.inline...)
		}
	}
	return b
}

// listParser reads a list that is not trusted. After a fault it gives zeros.
type listParser struct {
	rest     []byte
	bad      bool
	lastPath string
	paths    int // bytes of all so far
}

func parseExtents(list []byte) (extents []extent, err error) {
	p := listParser{rest: list}
	for start := int64(0); len(p.rest) > 0; {
		e := p.extent()
		if p.bad || e.size < 1 || e.size > maxBody-start || len(extents) == maxExtents || p.paths > 8*MaxHead {
			return nil, fmt.Errorf("%w: extent %d of its body", ErrMalformed, len(extents))
		}
		e.start = start
		start += e.size
		extents = append(extents, e)
	}
	return extents, nil
}

func (p *listParser) extent() extent {
	kind := p.number()
	e := extent{size: p.number()}
	switch kind {
	case inlineKind:
		e.inline = p.bytes(e.size)
	case blobKind:
		e.blob = &blob{chunk: p.number()}
		e.blob.key = Key(p.text())
		e.blob.name = string(p.text())
		p.require(e.blob.valid())
	case fileKind:
		e.file = p.file(e.size)
	case pictureKind:
		shape := pngfile.Shape{Height: int(p.number()), Width: int(p.number()), Channels: int(p.number()), SampleSize: int(p.number())}
		e.picture = &picture{shape, *p.file(p.number())}
		p.require(e.picture.fits(e.size))
	case promiseKind:
		e.promise = &promise{nth: p.number()}
		e.promise.key = Key(p.text())
		p.require(ValidToken(string(e.promise.key)))
	default:
		p.bad = true
	}
	return e
}

func (p *listParser) file(size int64) *files.Range {
	r := &files.Range{Size: size, Offset: p.number(), Stamp: files.Stamp{Size: p.number(), Modified: p.number()}}
	if same := p.number(); p.require(same >= 0 && same <= int64(len(p.lastPath))) {
		r.Path = p.lastPath[:same] + string(p.text())
	}
	if sums := p.text(); len(sums) > 0 {
		r.Sums = sums
		p.require(int64(len(sums)) == files.SumsSize(size))
	}
	p.require(r.Offset >= 0 && r.Offset <= maxBody && r.Path != "" && len(r.Path) <= maxPath)
	p.lastPath = r.Path
	p.paths += len(r.Path)
	return r
}

func (p *listParser) require(ok bool) bool {
	p.bad = p.bad || !ok
	return !p.bad
}

func (p *listParser) number() int64 {
	value, n := binary.Varint(p.rest)
	if !p.require(n > 0) {
		return 0
	}
	p.rest = p.rest[n:]
	return value
}

func (p *listParser) bytes(n int64) []byte {
	if !p.require(n >= 0 && n <= int64(len(p.rest))) {
		return nil
	}
	data := p.rest[:n:n]
	p.rest = p.rest[n:]
	return data
}

func (p *listParser) text() []byte { return p.bytes(p.number()) }
