package table

import (
	"context"

	"github.com/clfleet/clfleet/internal/threshold"
)

// An excerpt is bytes of a column.
type excerpt struct {
	start int64
	data  []byte
}

// listed returns bytes of a param's list of values, which must not be changed.
func (r *reader) listed(ctx context.Context, start, size int64) ([]byte, error) {
	if e := r.last.Load(); e != nil && e.start <= start && start+size <= e.start+int64(len(e.data)) {
		return e.data[start-e.start:][:size], nil
	}
	first := start - start%threshold.ValueListBytes
	end := max(start+size, min(first+threshold.ValueListBytes, r.Len*ValueSize))
	data, err := r.body.Slice(ctx, r.Offset+first, end-first)
	if err != nil {
		return nil, err
	}
	if len(data) <= 2*threshold.ValueListBytes {
		r.last.Store(&excerpt{first, data})
	}
	return data[start-first:][:size], nil
}
