package table

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A decoding fills a batch's memory with items of a column that has a Map.
type decoding struct {
	*reader
	job     int64 // the number of the first
	cache   Cache // or nil
	reading chunks.Reading
	direct  int64 // the items of the reading
}

// decode fills dst with the items from one on, as the body counts them.
// If it fills dst for all the jobs, it may leave the items packed, and returns their type then.
func (r *reader) decode(ctx context.Context, dst []byte, nth int64, jobs records.Range, like graph.Array, mem Memory) (graph.Type, error) {
	all := r.distinct(jobs)
	d := &decoding{reader: r, job: jobs.First, reading: chunks.Reading{Store: r.index}}
	d.cache, _ = mem.(Cache)
	each := like.Size()
	for items := range r.Stored.Ranges(records.Range{First: nth, Last: nth + int64(len(dst))/each - 1}) {
		for item := items.First; item <= items.Last; {
			s, start, err := r.index.stackOf(ctx, item, like)
			if err != nil {
				return 0, err
			}
			count := min(items.Last+1, start+s.Items()) - item
			if err := d.add(ctx, dst[:count*each], s, start, item-start); err != nil {
				return 0, err
			}
			dst, item = dst[count*each:], item+count
		}
	}
	if d.cache != nil && d.direct == jobs.Count() && d.cache.Unpacks(each) {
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
func (d *decoding) add(ctx context.Context, dst []byte, s *chunks.Stack, start, first int64) error {
	each := s.ItemBytes()
	wanted := records.Range{First: first, Last: first + int64(len(dst))/each - 1}
	rest := wanted
	for _, item := range []int64{wanted.First, wanted.Last} {
		if d.cache == nil || item < rest.First || item > rest.Last {
			continue
		}
		band := d.bandOf(ctx, s, item)
		if wanted.Contains(band) {
			continue
		}
		data, misfits, ok := d.cached(ctx, s, start, band)
		if !ok {
			continue
		}
		some := band.Overlap(rest)
		if misfits != nil {
			if err := misfits.Among(some.First-band.First, some.Count()); err != nil {
				return err
			}
		}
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
	return nil
}

// bandOf returns the items of a stack that are decoded with one.
func (d *decoding) bandOf(ctx context.Context, s *chunks.Stack, item int64) records.Range {
	first, count := s.Band(item)
	if count == 1 {
		return records.Range{First: item, Last: item}
	}
	inputs := int64(1) // that need room for a band
	for _, r := range d.peers {
		if r != d.reader && r.band(ctx, d.job).Count() > 1 {
			inputs++
		}
	}
	most := max(d.cache.BandBytes()/inputs/s.ItemBytes(), 1)
	parts := (count + most - 1) / most
	size := (count + parts - 1) / parts
	start := item - (item-first)%size
	return records.Range{First: start, Last: min(start+size, first+count) - 1}
}

// A faultyBand could not be decoded whole.
type faultyBand struct {
	key     string // of the band without its misfits, which only whoever knows those may take
	misfits chunks.Misfits
	lost    atomic.Bool // not even that can be decoded
}

// cached returns a band of the stack that starts at an item, and any misfits that it lacks. Another
// fault may be that of another job's item, so it is not told: the batch then reads just its own.
func (d *decoding) cached(ctx context.Context, s *chunks.Stack, start int64, band records.Range) (data []byte, _ *chunks.Misfits, ok bool) {
	size, faulty := band.Count()*s.ItemBytes(), false
	read := func(key string, misfits *chunks.Misfits) bool {
		var err error
		data, err = d.cache.Band(d.Name, key, size, func(dst []byte) error {
			reading := chunks.Reading{Store: d.index, Misfits: misfits}
			reading.Add(dst, s, band.First, band.Count())
			return reading.Run(ctx)
		})
		faulty = err != nil && ctx.Err() == nil && !errors.Is(err, files.ErrOutOfReach)
		return err == nil
	}
	key := fmt.Sprintln(d.owner, d.Name, start+band.First, band.Count())
	known, isKnown := d.faultyBands.Load(key)
	if !isKnown {
		if ok = read(key, nil); !faulty {
			return data, nil, ok
		}
		known, _ = d.faultyBands.LoadOrStore(key, &faultyBand{key: rand.Text(), misfits: chunks.Misfits{Bytes: size, ItemBytes: s.ItemBytes()}})
	}
	b := known.(*faultyBand)
	if b.lost.Load() {
		return nil, nil, false
	}
	if ok = read(b.key, &b.misfits); faulty {
		b.lost.Store(true)
	}
	return data, &b.misfits, ok
}

// Band returns the most jobs around one whose inputs have the same chunks. It is a hint, and has just that job after a fault.
func (t Table) Band(ctx context.Context, job int64) records.Range {
	widest := records.Range{First: job, Last: job}
	for _, r := range t.columns {
		numbers := r.band(ctx, t.Only.Nth(job))
		if band := (records.Range{First: t.Only.Below(numbers.First), Last: t.Only.Below(numbers.Last+1) - 1}); band.Count() > widest.Count() {
			widest = band
		}
	}
	return widest
}

// band returns the numbers of the jobs around one whose different items have the same chunks, or else just that one.
func (r *reader) band(ctx context.Context, number int64) records.Range {
	alone := records.Range{First: number, Last: number}
	if r.Map == nil || r.Len == 1 || r.Cut != nil {
		return alone
	}
	item := r.Item(number)
	s, start, err := r.index.stackOf(ctx, item, r.Stacks[r.stackAt(number)].Like)
	if err != nil || s.ItemBytes() == 0 {
		return alone
	}
	first, count := s.Band(item - start)
	if count == 1 {
		return alone
	}
	from := number - r.skipped(number) - (item-start-first)*r.Repeat
	return records.Range{First: from, Last: from + count*r.Repeat - 1}
}
