package table

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// pages is a part of a body that is read a few bytes at a time: a list of values, or an index of chunks.
type pages struct {
	body         records.Body
	offset, size int64
	recent       *lru.Cache[int64, []byte]
}

func newPages(body records.Body, offset, size int64) pages {
	recent, _ := lru.New[int64, []byte](16) // fails only for a size below 1
	return pages{body, offset, size, recent}
}

// read returns some of the bytes, which must not be changed.
func (p pages) read(ctx context.Context, offset, size int64) (_ []byte, err error) {
	start := offset - offset%files.Block
	if offset+size > start+files.Block {
		return p.body.Slice(ctx, p.offset+offset, size)
	}
	page, cached := p.recent.Get(start)
	if !cached {
		if page, err = p.body.Slice(ctx, p.offset+start, min(files.Block, p.size-start)); err != nil {
			return nil, err
		}
		p.recent.Add(start, page)
	}
	return page[offset-start:][:size], nil
}
