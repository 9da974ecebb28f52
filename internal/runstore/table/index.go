package table

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sort"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// An index reads the bytes of a column that has a Map. It is the chunks.Store of the stacks that it finds.
type index struct {
	Map
	pages
	input  string
	stacks *lru.Cache[int64, *chunks.Stack] // by their first item
}

func newIndex(c *Column, body records.Body) *index {
	x := &index{Map: *c.Map, pages: newPages(body, c.Offset, c.Map.IndexBytes), input: c.Name}
	x.stacks, _ = lru.New[int64, *chunks.Stack](16) // fails only for a size below 1
	return x
}

func (m *Map) fits() bool {
	return m.Stacks >= 1 && m.IndexBytes <= maxColumn && m.Stacks <= m.IndexBytes/entrySize && m.ChunkBytes >= 0 && m.ChunkBytes <= maxColumn
}

func (x *index) malformed() error {
	return fmt.Errorf("%w: the map of the chunks of %q", records.ErrMalformed, x.input)
}

// slice returns bytes of the index, which must not be changed.
func (x *index) slice(ctx context.Context, offset, size int64) ([]byte, error) {
	if offset < 0 || size < 0 || size > min(x.IndexBytes-offset, records.MaxHead) {
		return nil, x.malformed()
	}
	return x.read(ctx, offset, size)
}

func number(b []byte) int64 { return int64(binary.LittleEndian.Uint64(b)) }

// stackOf returns the stack that has an item, whose array is like this one, and the stack's first item.
func (x *index) stackOf(ctx context.Context, item int64, like graph.Array) (_ *chunks.Stack, first int64, err error) {
	var entry []byte
	sort.Search(int(x.Stacks), func(i int) bool {
		probed, probeErr := x.slice(ctx, int64(i)*entrySize, entrySize)
		if err = cmp.Or(err, probeErr); err != nil || number(probed) > item {
			return true
		}
		entry = probed
		return false
	})
	if err != nil || entry == nil {
		return nil, 0, cmp.Or(err, x.malformed())
	}
	first = number(entry)
	s, cached := x.stacks.Get(first)
	if !cached {
		if s, err = x.decode(ctx, number(entry[8:]), number(entry[16:]), like); err != nil {
			return nil, 0, err
		}
		x.stacks.Add(first, s)
	}
	if first < 0 || item-first >= s.Items() || s.ElementSize != like.ElementSize() || s.ItemBytes() != like.Size() {
		return nil, 0, x.malformed()
	}
	return s, first, nil
}

func (x *index) decode(ctx context.Context, offset, size int64, like graph.Array) (*chunks.Stack, error) {
	encoded, err := x.slice(ctx, offset, size)
	if err != nil {
		return nil, err
	}
	d, err := records.Unmarshal[description](encoded)
	if err != nil {
		return nil, err
	}
	s := &chunks.Stack{Array: chunks.Array{Shape: d.Shape}, Leading: d.Leading, Input: x.input, Type: like.Type, ElementSize: like.ElementSize()}
	for _, text := range d.Parts {
		p, err := records.Unmarshal[chunks.Part]([]byte(text))
		if err != nil {
			return nil, err
		}
		s.Array.Parts = append(s.Array.Parts, p)
	}
	if err := s.Check(); err != nil {
		return nil, fmt.Errorf("%w: %w", x.malformed(), err)
	}
	return s, nil
}

// Locate implements chunks.Store.
func (x *index) Locate(ctx context.Context, p *chunks.Part, nth int64) (chunks.Location, error) {
	b, err := x.slice(ctx, p.Table+nth*locationSize, locationSize)
	if err != nil {
		return chunks.Location{}, err
	}
	at := chunks.Location{Offset: number(b), Size: int64(binary.LittleEndian.Uint32(b[8:])), Skipped: binary.LittleEndian.Uint32(b[12:])}
	if at.Offset < 0 || at.Size > x.ChunkBytes-at.Offset {
		return at, x.malformed()
	}
	return at, nil
}

// ReadAt implements chunks.Store.
func (x *index) ReadAt(ctx context.Context, dst []byte, _ *chunks.File, offset int64) error {
	return x.body.ReadAt(ctx, dst, x.offset+x.IndexBytes+offset)
}
