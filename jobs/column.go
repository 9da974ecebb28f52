package jobs

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

const (
	// valueSize is a stored Value: its kind, then its bits.
	valueSize = 9
	// maxColumn bounds a column's bytes, so that no sum of sizes overflows.
	maxColumn = 1 << 50
)

func appendValue(b []byte, v graph.Value, float bool) []byte {
	if float {
		v = graph.Float(v.Float())
	}
	return binary.LittleEndian.AppendUint64(append(b, byte(v.Kind)), v.Bits)
}

func (c *column) isInput() bool { return len(c.Stacks) > 0 }

// stack adds an array's type and shape to an input.
func (c *column) stack(a graph.Array) {
	if n := len(c.Stacks); n > 0 {
		if last := &c.Stacks[n-1]; last.Like.ItemSize == a.ItemSize && slices.Equal(last.Like.Shape, a.Shape) {
			last.Count++
			return
		}
	}
	c.Stacks = append(c.Stacks, stack{1, graph.Array{Type: a.Type, ItemSize: a.ItemSize, Shape: slices.Clone(a.Shape)}})
}

// size is the bytes that the column has in a body.
func (c *column) size() (total int64) {
	if !c.isInput() && c.From == nil {
		return c.Len * valueSize
	}
	for _, s := range c.Stacks {
		total += s.Count * s.Like.Size()
	}
	return total
}

// reader is a column that was checked, with the body that holds its items.
type reader struct {
	column
	body    store.Body
	first   int64   // the job that takes item 0
	starts  []int64 // the first item of each stack
	offsets []int64 // and where its data is
}

func newReader(c column, body store.Body, size, first int64) (*reader, error) {
	r := &reader{column: c, body: body, first: first}
	ok := c.Len >= 1 && c.Repeat >= 1 && c.Len <= MaxJobs/c.Repeat && c.Offset >= 0 && c.Offset <= size && (c.From == nil) == (c.To == nil)
	items, offset := int64(0), c.Offset
	for _, s := range c.Stacks {
		each := s.Like.Size()
		if ok = ok && s.Count >= 1 && s.Count <= c.Len-items && each >= 0 && each <= (maxColumn-offset)/s.Count; !ok {
			break
		}
		r.starts, r.offsets = append(r.starts, items), append(r.offsets, offset)
		items, offset = items+s.Count, offset+s.Count*each
	}
	if !ok || c.isInput() && items != c.Len || c.size() > size-c.Offset {
		return nil, fmt.Errorf("%w: the values of %q do not fit their record", store.ErrMalformed, c.Name)
	}
	return r, nil
}

func (r *reader) item(job int64) int64 { return (job - r.first) / r.Repeat % r.Len }

// distinct is the number of different items that some jobs take.
func (r *reader) distinct(jobs store.Range) int64 {
	return min(r.Len, (jobs.Last-r.first)/r.Repeat-(jobs.First-r.first)/r.Repeat+1)
}

// stackAt returns the index of the stack that a job's array is in.
func (r *reader) stackAt(job int64) int {
	item := r.item(job)
	return sort.Search(len(r.starts), func(i int) bool { return r.starts[i] > item }) - 1
}

// lastAlike returns the last job from this one on whose array has the same shape.
func (r *reader) lastAlike(job int64) int64 {
	if len(r.Stacks) <= 1 {
		return MaxJobs
	}
	s := r.stackAt(job)
	left := r.starts[s] + r.Stacks[s].Count - r.item(job)
	return job - (job-r.first)%r.Repeat + left*r.Repeat - 1
}

// gather fills dst with the item of each job, width elements long, or with just
// one where they all take the same. read fetches consecutive items.
func gather[T any](r *reader, dst []T, width int64, jobs store.Range, read func(dst []T, item int64) error) error {
	n, item := r.distinct(jobs), r.item(jobs.First)
	window := dst
	repeats := n > 1 && n < jobs.Count()
	if repeats {
		window = make([]T, n*width)
	}
	unwrapped := min(n, r.Len-item) * width
	if err := read(window[:unwrapped], item); err != nil {
		return err
	}
	if unwrapped < n*width {
		if err := read(window[unwrapped:], 0); err != nil {
			return err
		}
	}
	if repeats {
		at, left := int64(0), r.Repeat-(jobs.First-r.first)%r.Repeat
		for ; len(dst) > 0; dst = dst[width:] {
			copy(dst, window[at*width:][:width])
			if left--; left == 0 {
				at, left = (at+1)%n, r.Repeat
			}
		}
	}
	return nil
}

// copies is the number of items that gather writes.
func (r *reader) copies(jobs store.Range) int64 {
	if r.distinct(jobs) == 1 {
		return 1
	}
	return jobs.Count()
}

// values returns a param's value for each job, or one value for all of them.
func (r *reader) values(ctx context.Context, jobs store.Range) ([]graph.Value, error) {
	values := make([]graph.Value, r.copies(jobs))
	return values, gather(r, values, 1, jobs, func(dst []graph.Value, item int64) error {
		if r.From != nil {
			r.generate(dst, item)
			return nil
		}
		raw, err := r.body.Slice(ctx, r.Offset+item*valueSize, int64(len(dst))*valueSize)
		if err != nil {
			return err
		}
		for i := range dst {
			dst[i] = graph.Value{Kind: graph.Kind(raw[i*valueSize]), Bits: binary.LittleEndian.Uint64(raw[i*valueSize+1:])}
		}
		return nil
	})
}

func (r *reader) generate(dst []graph.Value, item int64) {
	from, to := *r.From, *r.To
	switch {
	case r.Len == 1:
		dst[0] = from
	case from.IsFloat():
		start := from.Float()
		step := (to.Float() - start) / float64(r.Len-1)
		for i := range dst {
			// The conversion keeps the product from being fused into the sum, which only some processors do.
			dst[i] = graph.Float(float64(float64(item+int64(i))*step) + start)
		}
		if item+int64(len(dst)) == r.Len {
			dst[len(dst)-1] = to
		}
	default:
		for i := range dst {
			dst[i] = countFrom(from, item+int64(i))
		}
	}
}

// arrays fills dst with the arrays of jobs whose shapes are alike.
func (r *reader) arrays(ctx context.Context, dst []byte, jobs store.Range) error {
	if len(dst) == 0 {
		return nil
	}
	s := r.stackAt(jobs.First)
	each := r.Stacks[s].Like.Size()
	return gather(r, dst, each, jobs, func(dst []byte, item int64) error {
		return r.body.ReadAt(ctx, dst, r.offsets[s]+(item-r.starts[s])*each)
	})
}
