package table

import "context"

// excerptSize is how much of a list of values is read at once. Jobs are checked
// a few thousand at a time, and a grid comes back to the same values again and again.
const excerptSize = 1 << 20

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
	first := start - start%excerptSize
	end := max(start+size, min(first+excerptSize, r.Len*ValueSize))
	data, err := r.body.Slice(ctx, r.Offset+first, end-first)
	if err != nil {
		return nil, err
	}
	if len(data) <= 2*excerptSize {
		r.last.Store(&excerpt{first, data})
	}
	return data[start-first:][:size], nil
}
