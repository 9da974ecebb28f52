package records

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
)

// A header says where a body is, in one of three ways:
//
//	SIZE                     inline, at the front of the message's data
//	SIZE CHUNK KEY BLOB      in a blob
//	SIZE list NAME HEADER    in the extents of a list, which HEADER finds in one of the first two ways
const listWord = "list"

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
	header, data = b.plain()
	if b.isPlain() && int64(len(data)) <= s.InlineLimit() {
		return header, data, nil
	}
	list, err := s.pack(ctx, key, encodeExtents(b.extents), s.InlineLimit())
	header, data = list.plain()
	if b.name == "" {
		b.name = randomToken()
	}
	return fmt.Sprintf("%d %s %s %s", b.Size(), listWord, b.name, header), data, err
}

// pack returns encoded data as a body: inline up to a size, and else as a blob.
func (s *Streams) pack(ctx context.Context, key Key, data []byte, inline int64) (Body, error) {
	switch size := int64(len(data)); {
	case size > MaxHead:
		return Body{}, fmt.Errorf("a record of %d bytes is over the limit of %d", size, MaxHead)
	case size > inline:
		return s.writeBlob(ctx, key, "", size, maxChunk, Bytes(data))
	}
	return Inline(data), nil
}

// decodeBody is the inverse of encodeBody. What is inline is taken off the front of data.
func (s *Streams) decodeBody(ctx context.Context, header string, data []byte) (b Body, rest []byte, err error) {
	f := strings.Fields(header)
	if len(f) < 4 || f[1] != listWord {
		return s.decodePlain(f, data)
	}
	list, rest, err := s.unpack(ctx, f[3:], data)
	if err != nil {
		return Body{}, nil, err
	}
	b = Body{name: f[2], streams: s, access: s.Access}
	b.extents, err = parseExtents(list)
	if err == nil && strconv.FormatInt(b.Size(), 10) != f[0] {
		err = fmt.Errorf("%w: a body of %s bytes has extents of %d", ErrMalformed, f[0], b.Size())
	}
	return b, rest, err
}

// unpack is the inverse of pack.
func (s *Streams) unpack(ctx context.Context, header []string, data []byte) (packed, rest []byte, err error) {
	b, rest, err := s.decodePlain(header, data)
	if err != nil {
		return nil, nil, err
	}
	if b.Size() > MaxHead {
		return nil, nil, fmt.Errorf("%w: a head of %d bytes, or a list", ErrMalformed, b.Size())
	}
	packed, err = b.Slice(ctx, 0, b.Size())
	return packed, rest, err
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
