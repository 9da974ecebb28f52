package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A BandCache is a Memory that keeps bands from one batch to the next. A band is the decoded
// items that share their chunks, such as all sinograms of a file that is chunked by projection.
type BandCache interface {
	// BandBytes is the most that one may have. The chunks of a larger one are decoded once for each part of it.
	BandBytes() int64
	// Band is Memory.Shared for a band.
	Band(key string, size int64, fill func([]byte) error) ([]byte, error)
}

// An Unpacker is a Memory whose user may take inputs that are [graph.Array.Packed].
type Unpacker interface {
	// Unpacks reports whether it wants arrays of a size so.
	Unpacks(size int64) bool
}

// A decoding fills a batch's memory with items of a column that has a Map.
type decoding struct {
	*reader
	like    graph.Array
	cache   BandCache // or nil
	reading chunks.Reading
	direct  int64 // the items of the reading
}

// decode fills dst with the items from one on, as the body counts them.
// If it fills dst for all the jobs, it may leave the items packed, and returns their type then.
func (r *reader) decode(ctx context.Context, dst []byte, nth int64, jobs records.Range, like graph.Array, mem Memory) (graph.Type, error) {
	all := r.distinct(jobs)
	d := &decoding{reader: r, like: like, reading: chunks.Reading{Store: r.index}}
	d.cache, _ = mem.(BandCache)
	each := like.Size()
	for items := range r.Stored.Ranges(records.Range{First: nth, Last: nth + int64(len(dst))/each - 1}) {
		for item := items.First; item <= items.Last; {
			s, start, err := r.index.stackOf(ctx, item, like)
			if err != nil {
				return 0, err
			}
			count := min(items.Last+1, start+s.Items()) - item
			d.add(ctx, dst[:count*each], s, start, item-start)
			dst, item = dst[count*each:], item+count
		}
	}
	if device, ok := mem.(Unpacker); ok && d.direct == jobs.Count() && device.Unpacks(each) {
		if packed := d.reading.Pack(ctx); packed != 0 {
			return packed, nil
		}
	}
	err := d.reading.Run(ctx)
	if fault, ok := errors.AsType[*chunks.Error](err); ok {
		fault.OfAll = fault.OfAll && d.direct == all
	}
	return 0, err
}

// add fills dst with items of a stack, from the first on. Those at either end may share their chunks with other batches.
func (d *decoding) add(ctx context.Context, dst []byte, s *chunks.Stack, start, first int64) {
	each := s.ItemBytes()
	wanted := records.Range{First: first, Last: first + int64(len(dst))/each - 1}
	rest := wanted
	for _, item := range []int64{wanted.First, wanted.Last} {
		if d.cache == nil || item < rest.First || item > rest.Last {
			continue
		}
		band := d.bandOf(s, item)
		if wanted.Contains(band) {
			continue
		}
		data, ok := d.cached(ctx, s, start, band)
		if !ok {
			continue
		}
		some := band.Overlap(rest)
		copy(dst[(some.First-first)*each:], data[(some.First-band.First)*each:][:some.Count()*each])
		if some.First == rest.First {
			rest.First = some.Last + 1
		} else {
			rest.Last = some.First - 1
		}
	}
	if rest.Count() > 0 {
		d.reading.Add(dst[(rest.First-first)*each:][:rest.Count()*each], s, rest.First, rest.Count())
		d.direct += rest.Count()
	}
}

// bandOf returns the items of a stack that are decoded with one.
func (d *decoding) bandOf(s *chunks.Stack, item int64) records.Range {
	first, count := s.Band(item)
	most := max(d.cache.BandBytes()/s.ItemBytes(), 1)
	parts := (count + most - 1) / most
	size := (count + parts - 1) / parts
	start := item - (item-first)%size
	return records.Range{First: start, Last: min(start+size, first+count) - 1}
}

// cached returns a band of the stack that starts at an item. A fault may be that of another job's
// item, so it is not told: the batch then reads just its own.
func (d *decoding) cached(ctx context.Context, s *chunks.Stack, start int64, band records.Range) (data []byte, ok bool) {
	key := fmt.Sprintln(d.owner, d.Name, start+band.First, band.Count())
	if _, faulty := d.faultyBands.Load(key); faulty {
		return nil, false
	}
	data, err := d.cache.Band(key, band.Count()*s.ItemBytes(), func(dst []byte) error {
		reading := chunks.Reading{Store: d.index}
		reading.Add(dst, s, band.First, band.Count())
		return reading.Run(ctx)
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, files.ErrOutOfReach) {
		d.faultyBands.Store(key, true)
	}
	return data, err == nil
}

// Band returns the most jobs around one whose inputs have the same chunks. It is a hint, and has just that job after a fault.
func (t Table) Band(ctx context.Context, job int64) records.Range {
	widest, number := records.Range{First: job, Last: job}, t.Only.Nth(job)
	for _, r := range t.columns {
		if r.Map == nil || r.Len == 1 || r.Cut != nil {
			continue
		}
		item := r.Item(number)
		s, start, err := r.index.stackOf(ctx, item, r.Stacks[r.stackAt(number)].Like)
		if err != nil || s.ItemBytes() == 0 {
			continue
		}
		first, count := s.Band(item - start)
		from := number - r.skipped(number) - (item-start-first)*r.Repeat
		if band := (records.Range{First: t.Only.Below(from), Last: t.Only.Below(from+count*r.Repeat) - 1}); count > 1 && band.Count() > widest.Count() {
			widest = band
		}
	}
	return widest
}
