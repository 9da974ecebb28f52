package records

import (
	"encoding/binary"
	"fmt"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// In a list, each extent is its kind, its size and then its own fields, as
// varints and counted bytes. A path leaves out what it shares with the last one, and an
// identity has its differences from the last, so a million files take a few tens of megabytes.
const (
	inlineKind = iota + 1
	blobKind
	fileKind
	promiseKind
	pictureKind
	zarrChunkKind
	// identityKind has no size. It comes before an extent of a file, with what formats 2 and 3 lack of its version.
	identityKind

	maxBody    = 1 << 55
	maxAxes    = 32
	maxPath    = 4096
	maxExtents = 16 << 20
)

func encodeExtents(extents []extent) (b []byte) {
	numbers := func(all ...int64) {
		for _, n := range all {
			b = binary.AppendVarint(b, n)
		}
	}
	text := func(s string) {
		numbers(int64(len(s)))
		b = append(b, s...)
	}
	var last files.Version
	identity := func(v files.Version) {
		if v == (files.Version{Size: v.Size, Modified: v.Modified}) {
			return
		}
		var settled int64
		if v.Settled {
			settled = 1
		}
		numbers(identityKind, v.Changed-last.Changed, int64(v.Inode-last.Inode), int64(v.Mount-last.Mount), settled)
		last = v
	}
	var lastPath string
	file := func(r *files.Range) {
		same := 0
		for same < min(len(r.Path), len(lastPath)) && r.Path[same] == lastPath[same] {
			same++
		}
		numbers(r.Offset, r.Version.Size, r.Version.Modified, int64(same))
		text(r.Path[same:])
		text(string(r.Sums))
		lastPath = r.Path
	}
	for _, e := range extents {
		switch {
		case e.file != nil:
			identity(e.file.Version)
			numbers(fileKind, e.size)
			file(e.file)
		case e.encoded != nil:
			identity(e.encoded.file.Version)
			switch as := e.encoded.Encoding.(type) {
			case Picture:
				numbers(pictureKind, e.size, int64(as.Height), int64(as.Width), int64(as.Channels), int64(as.SampleSize))
			case ZarrChunk:
				numbers(zarrChunkKind, e.size, int64(as.ElementSize), int64(len(as.Shape)))
				for axis, size := range as.Shape {
					numbers(int64(size), int64(as.Chunk[axis]))
				}
			}
			numbers(e.encoded.file.Size)
			file(&e.encoded.file)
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
	// The last identity, and that of the extent at hand, which may have none.
	last, identity files.Version
	paths          int // bytes of all so far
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
	p.identity = files.Version{}
	if kind == identityKind {
		p.last.Changed += p.number()
		p.last.Inode += uint64(p.number())
		p.last.Mount += uint64(p.number())
		p.last.Settled = p.number() != 0
		p.identity, kind = p.last, p.number()
	}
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
		as := Picture{Height: int(p.number()), Width: int(p.number()), Channels: int(p.number()), SampleSize: int(p.number())}
		e.encoded = p.encoded(as, e.size)
	case zarrChunkKind:
		as := ZarrChunk{chunks.Corner{ElementSize: int(p.number())}}
		for axes := p.number(); axes > 0 && p.require(axes <= maxAxes); axes-- {
			as.Shape, as.Chunk = append(as.Shape, int(p.number())), append(as.Chunk, int(p.number()))
		}
		e.encoded = p.encoded(as, e.size)
	case promiseKind:
		e.promise = &promise{nth: p.number()}
		e.promise.key = Key(p.text())
		p.require(ValidToken(string(e.promise.key)))
	default:
		p.bad = true
	}
	return e
}

func (p *listParser) encoded(as Encoding, size int64) *encodedArray {
	file := p.file(p.number())
	p.require(as.fits(size) && file.Size > 0 && file.Size <= 4*threshold.StoredEncodedBytes)
	return &encodedArray{as, *file}
}

func (p *listParser) file(size int64) *files.Range {
	r := &files.Range{Size: size, Offset: p.number(), Version: p.identity}
	r.Version.Size, r.Version.Modified = p.number(), p.number()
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
