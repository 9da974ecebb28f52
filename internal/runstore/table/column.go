package table

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/tiling"
)

const (
	// ValueSize is the bytes of a stored Value: its kind, then its bits.
	ValueSize = 9
	// maxColumn bounds a column's bytes, so that no sum of sizes overflows.
	maxColumn = 1 << 50
)

// Column gives one name's values: Len items, each for Repeat jobs in a row, and
// then again from the first. It is part of the stored format.
type Column struct {
	Name   string `msgpack:"n"`
	Len    int64  `msgpack:"l"`
	Repeat int64  `msgpack:"r"`
	Swept  bool   `msgpack:"w,omitempty"`
	Offset int64  `msgpack:"o,omitempty"` // of its items in the body
	Hash   string `msgpack:"h,omitempty"` // SHA-256 of them, in a root

	// A param with bounds counts up from From, or is evenly spaced where they
	// are floats. One without has its values in the body.
	From *graph.Value `msgpack:"a,omitempty"`
	To   *graph.Value `msgpack:"b,omitempty"`

	// An input has its arrays in the body, back to back: all, or those that the run's jobs take.
	Stacks []Stack `msgpack:"s,omitempty"`
	Stored *Subset `msgpack:"i,omitempty"`
	Origin Origin  `msgpack:"g,omitempty"`
	// With a Map, the body has their chunks instead.
	Map *Map `msgpack:"m,omitempty"`
	// Cut is graph.ArrayInfo.Cut, where jobs take tiles of the arrays.
	Cut []int `msgpack:"t,omitempty"`

	// A column that is carried into tables, and gives jobs no value, has only these.
	Cells Texts `msgpack:"c,omitempty"`
}

// Item returns which item a job takes, counting jobs from the first of their root or segment.
func (c *Column) Item(job int64) int64 { return job / c.Repeat % c.Len }

// IsCarried reports whether the items are texts.
func (c *Column) IsCarried() bool { return c.Repeat >= 1 && c.Len >= 1 && int64(len(c.Cells)) == c.Len }

// Stack is consecutive arrays of one type and shape.
type Stack struct {
	Count int64       `msgpack:"c"`
	Like  graph.Array `msgpack:"a"`
}

// AppendValue appends a param's value as a body holds it.
func AppendValue(b []byte, v graph.Value, float bool) []byte {
	if float {
		v = graph.Float(v.Float())
	}
	return binary.LittleEndian.AppendUint64(append(b, byte(v.Kind)), v.Bits)
}

// ValueOf is the inverse of AppendValue.
func ValueOf(b []byte) graph.Value {
	return graph.Value{Kind: graph.Kind(b[0]), Bits: binary.LittleEndian.Uint64(b[1:])}
}

// CountFrom returns the integer that lies so many steps above first.
func CountFrom(first graph.Value, steps int64) graph.Value {
	bits := first.Bits + uint64(steps)
	if first.Kind == graph.KindInt && int64(first.Bits) < 0 {
		return graph.Int(int64(bits))
	}
	return graph.Uint(bits)
}

// IsInput reports whether the items are arrays.
func (c *Column) IsInput() bool { return len(c.Stacks) > 0 }

// Push adds an array's type and shape to an input.
func (c *Column) Push(a graph.Array) {
	if n := len(c.Stacks); n > 0 {
		if last := &c.Stacks[n-1]; last.Like.ItemSize == a.ItemSize && slices.Equal(last.Like.Shape, a.Shape) {
			last.Count++
			return
		}
	}
	c.Stacks = append(c.Stacks, Stack{1, graph.Array{Type: a.Type, ItemSize: a.ItemSize, Shape: slices.Clone(a.Shape)}})
}

// Size is the bytes that the column has in a body.
func (c *Column) Size() (total int64) {
	if !c.IsInput() && c.From == nil {
		return c.Len * ValueSize
	}
	if c.Map != nil {
		return c.Map.IndexBytes + c.Map.ChunkBytes
	}
	for _, s := range c.Stacks {
		total += s.Count * s.Like.Size()
	}
	return total
}

// reader is a column that was checked, with the body that holds its items.
type reader struct {
	Column
	body    records.Body
	first   int64   // the job that takes item 0
	items   int64   // that the body has. The methods below count only those.
	starts  []int64 // the first item of each stack
	offsets []int64 // and where its data is
	list    pages   // of a param without bounds

	tiles *tiling.Tiling

	// These are for a column with a Map.
	index       *index
	owner       string
	peers       []*reader // all columns of its table
	faultyBands sync.Map  // of *faultyBand
}

func newReader(c Column, body records.Body, size, first int64) (*reader, error) {
	r := &reader{Column: c, body: body, first: first, items: c.Len}
	if c.Stored != nil {
		r.items = c.Stored.Len()
	}
	ok := c.Len >= 1 && c.Repeat >= 1 && c.Len <= records.MaxJobs/c.Repeat && c.Offset >= 0 && c.Offset <= size && (c.From == nil) == (c.To == nil)
	ok = ok && c.Stored.Fits(r.items, c.Len) && c.Origin.fits(c.Len) && (c.Map == nil || c.Map.fits())
	items, offset := int64(0), c.Offset
	for _, s := range c.Stacks {
		each := s.Like.Size()
		ok = ok && s.Count >= 1 && s.Count <= c.Len-items && each >= 0 && each <= (maxColumn-offset)/s.Count
		if !ok {
			break
		}
		r.starts, r.offsets = append(r.starts, items), append(r.offsets, offset)
		items, offset = items+s.Count, offset+s.Count*each
	}
	if !ok || c.IsInput() && items != r.items || c.Size() > size-c.Offset {
		return nil, fmt.Errorf("%w: the values of %q do not fit their record", records.ErrMalformed, c.Name)
	}
	if c.Map != nil {
		r.index = newIndex(&c, body)
	}
	if !c.IsInput() && c.From == nil {
		r.list = newPages(body, c.Offset, c.Size())
	}
	return r, nil
}

func (r *reader) item(job int64) int64 { return r.Stored.Below(r.Item(job - r.first)) }

// distinct is the number of different items that some jobs take.
func (r *reader) distinct(jobs records.Range) int64 {
	return min(r.Len, (jobs.Last-r.first)/r.Repeat-(jobs.First-r.first)/r.Repeat+1)
}

// stackAt returns the index of the stack that a job's array is in.
func (r *reader) stackAt(job int64) int { return r.stackOf(r.item(job)) }

func (r *reader) stackOf(item int64) int {
	return sort.Search(len(r.starts), func(i int) bool { return r.starts[i] > item }) - 1
}

// lastAlike returns the last job from this one on whose array has the same shape.
func (r *reader) lastAlike(job int64) int64 {
	if len(r.Stacks) <= 1 {
		return records.MaxJobs
	}
	s := r.stackAt(job)
	left := r.starts[s] + r.Stacks[s].Count - r.item(job)
	return job - r.skipped(job) + left*r.Repeat - 1
}

// gather fills dst with the item of each job, width elements long, or with just
// one where they all take the same. read fetches consecutive items.
func gather[T any](r *reader, dst []T, width int64, jobs records.Range, read func(dst []T, item int64) error) error {
	n, window := r.distinct(jobs), dst
	repeats := n > 1 && n < jobs.Count()
	if repeats {
		window = make([]T, n*width)
	}
	if err := readDistinct(r, window, width, jobs, read); err != nil {
		return err
	}
	if repeats {
		at, left := int64(0), r.Repeat-r.skipped(jobs.First)
		for len(dst) > 0 {
			items := int64(1)
			if r.Repeat == 1 { // all up to the window's end follow each other
				items, left = n-at, n-at
			}
			run := dst[:min(left*width, int64(len(dst)))]
			for done := copy(run, window[at*width:][:items*width]); done < len(run); {
				done += copy(run[done:], run[:done])
			}
			dst, at, left = dst[len(run):], (at+items)%n, r.Repeat
		}
	}
	return nil
}

// readDistinct fills dst with the different items that some jobs take, from the first job's on.
func readDistinct[T any](r *reader, dst []T, width int64, jobs records.Range, read func(dst []T, item int64) error) error {
	n, item := r.distinct(jobs), r.item(jobs.First)
	unwrapped := min(n, r.items-item) * width
	if err := read(dst[:unwrapped], item); err != nil || unwrapped == n*width {
		return err
	}
	return read(dst[unwrapped:], 0)
}

// skipped is how many jobs before this one take the same item, in a row.
func (r *reader) skipped(job int64) int64 { return (job - r.first) % r.Repeat }

// copies is the number of items that gather writes.
func (r *reader) copies(jobs records.Range) int64 {
	if r.distinct(jobs) == 1 {
		return 1
	}
	return jobs.Count()
}

// values returns a param's value for each job, or one value for all of them.
func (r *reader) values(ctx context.Context, jobs records.Range) ([]graph.Value, error) {
	values := make([]graph.Value, r.copies(jobs))
	return values, gather(r, values, 1, jobs, r.valueReader(ctx))
}

// valueReader returns a function that fetches consecutive values of a param.
func (r *reader) valueReader(ctx context.Context) func(dst []graph.Value, item int64) error {
	return func(dst []graph.Value, item int64) error {
		if r.From != nil {
			r.Generate(dst, item)
			return nil
		}
		raw, err := r.list.read(ctx, item*ValueSize, int64(len(dst))*ValueSize)
		if err != nil {
			return err
		}
		for i := range dst {
			dst[i] = ValueOf(raw[i*ValueSize:])
		}
		return nil
	}
}

// Generate fills dst with the values of a param with bounds, from an item on.
func (c *Column) Generate(dst []graph.Value, item int64) {
	from, to := *c.From, *c.To
	switch {
	case c.Len == 1:
		dst[0] = from
	case from.IsFloat():
		start := from.Float()
		step := (to.Float() - start) / float64(c.Len-1)
		for i := range dst {
			// The conversion keeps the product from being fused into the sum, which only some processors do.
			dst[i] = graph.Float(float64(float64(item+int64(i))*step) + start)
		}
		if item+int64(len(dst)) == c.Len {
			dst[len(dst)-1] = to
		}
	default:
		for i := range dst {
			dst[i] = CountFrom(from, item+int64(i))
		}
	}
}

// arrays fills dst with the arrays of jobs whose shapes are alike. It returns their [graph.Array.Packed].
func (r *reader) arrays(ctx context.Context, dst []byte, jobs records.Range, mem Memory) (packed graph.Type, err error) {
	if len(dst) == 0 {
		return 0, nil
	}
	s := r.stackAt(jobs.First)
	each := r.Stacks[s].Like.Size()
	err = gather(r, dst, each, jobs, func(dst []byte, item int64) (err error) {
		if r.Map != nil {
			packed, err = r.decode(ctx, dst, item, jobs, r.Stacks[s].Like, mem)
			return err
		}
		return r.body.ReadAt(ctx, dst, r.offsets[s]+(item-r.starts[s])*each)
	})
	return packed, err
}

// needs reports whether each of some jobs has bytes of the body from start to end among its inputs.
func (r *reader) needs(start, end int64, jobs records.Range) bool {
	if !r.IsInput() {
		return false
	}
	if r.Map != nil {
		return start <= r.Offset+r.Map.IndexBytes && end >= r.Offset+r.Size()
	}
	first, last := r.item(jobs.First), r.item(jobs.Last)
	if r.distinct(jobs) == r.Len || last < first {
		first, last = 0, r.items-1
	}
	firstStart, firstEnd := r.span(first)
	lastStart, lastEnd := r.span(last)
	if r.Cut != nil { // a tile needs only some of its array
		return start <= firstStart && end >= lastEnd
	}
	return start < firstEnd && lastStart < end
}

// span returns where an item starts and ends in the body.
func (r *reader) span(item int64) (start, end int64) {
	s := r.stackOf(item)
	each := r.Stacks[s].Like.Size()
	start = r.offsets[s] + (item-r.starts[s])*each
	return start, start + each
}
