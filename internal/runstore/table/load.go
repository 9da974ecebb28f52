package table

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// valueBytes is what a param's value takes in memory.
const valueBytes = int64(unsafe.Sizeof(graph.Value{}))

// shared reports whether a worker should keep the input between batches.
func (r *reader) shared() bool { return r.Len == 1 && r.Hash != "" && r.Map == nil && r.Cut == nil }

// Memory is where a worker wants a batch's inputs.
type Memory interface {
	// Alloc returns room for this batch alone.
	Alloc(size int64) ([]byte, error)
	// Shared returns the data with this hash, and calls fill only if it does not have it yet.
	Shared(hash string, size int64, fill func([]byte) error) ([]byte, error)
}

// A Cache is the Memory of a worker, which keeps what was decoded from one batch to the next, and spares copies.
type Cache interface {
	Memory
	// Band is Shared for a band of an input: the decoded items that share their chunks,
	// such as all sinograms of a file that is chunked by projection.
	Band(input, key string, size int64, fill func([]byte) error) ([]byte, error)
	// BandBytes is the most that one job's bands may have together. The chunks of a larger one are decoded once for each part of it.
	BandBytes() int64
	// Chunks returns the decoded chunks that a run's tiles share, which want so much room.
	Chunks(owner string, size int64) *chunks.Cache
	// Mapped gives it the mapping of an input that is taken where it lies, to release when the batch is over.
	Mapped(files.Mapping)
	// Unpacks reports whether it wants arrays of a size [graph.Array.Packed].
	Unpacks(size int64) bool
}

// inputAlignment suits every OpenCL type, so a CPU device can use an input where it lies.
const inputAlignment = 128

// Load returns the values of jobs, in mem. Unlike Describe, it uses [graph.Batch.Repeats].
func (t Table) Load(ctx context.Context, jobs records.Range, mem Memory) ([]graph.Batch, error) {
	padded := func(n int64) int64 { return (n + inputAlignment - 1) &^ (inputAlignment - 1) }
	ranges := slices.Collect(t.alike(jobs, records.MaxJobs))
	// Jobs that follow each other, and are in different batches, may still take the same array.
	again := func(r *reader, i int) bool {
		return i > 0 && r.IsInput() && r.Cut == nil && r.distinct(records.Range{First: ranges[i-1].First, Last: ranges[i].Last}) == 1
	}
	batches := make([]graph.Batch, len(ranges))
	var total int64
	for i, some := range ranges {
		batches[i] = t.shapes(some)
		batches[i].Repeats = map[string]graph.Repeat{}
		for _, r := range t.columns {
			if !again(r, i) {
				r.mapInput(batches[i], some, mem)
				total += padded(r.room(batches[i], some))
			}
		}
	}
	room, err := mem.Alloc(total)
	if err != nil {
		return nil, err
	}
	// A tile often has just one chunk left to decode, so several are read side by side.
	tiles := panics.NewGroup()
	tiles.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < len(ranges) && err == nil; i++ {
		b, some := batches[i], ranges[i]
		for _, r := range t.columns {
			if again(r, i) {
				b.Inputs[r.Name] = batches[i-1].Inputs[r.Name]
				continue
			}
			size := r.room(b, some)
			own := room[:size:size]
			room = room[padded(size):]
			if a := b.Inputs[r.Name]; r.Cut != nil {
				a.Data = own
				b.Inputs[r.Name] = a
				cache := r.chunkCache(mem)
				tiles.Go(func() error { return r.readTile(ctx, own, some.First, cache) })
			} else if err = r.load(ctx, b, some, own, mem); err != nil {
				break
			}
		}
		t.setTile(b, some.First)
	}
	err = cmp.Or(err, tiles.Wait())
	if fault, ok := errors.AsType[*chunks.Error](err); ok && len(ranges) > 1 {
		fault.OfAll = false
	}
	if err != nil {
		return nil, err
	}
	return batches, nil
}

// room is the bytes that a batch needs of its own memory for the column.
func (r *reader) room(b graph.Batch, jobs records.Range) int64 {
	switch a := b.Inputs[r.Name]; {
	case !r.IsInput():
		return valueBytes * r.distinct(jobs)
	case r.shared() || a.Data != nil:
		return 0
	default:
		return a.Size() * r.copies(jobs)
	}
}

// load gives a batch the column's values or data, unless that was mapped.
func (r *reader) load(ctx context.Context, b graph.Batch, jobs records.Range, room []byte, mem Memory) (err error) {
	a := b.Inputs[r.Name]
	switch {
	case !r.IsInput():
		return r.loadValues(ctx, b, jobs, room)
	case r.shared():
		a.Key = r.Hash
		a.Data, err = mem.Shared(r.Hash, a.Size(), func(dst []byte) error { return r.verified(ctx, dst, jobs) })
	case a.Data == nil:
		a.Data = room
		a.Packed, err = r.arrays(ctx, room, jobs, mem)
	}
	b.Inputs[r.Name] = a
	return err
}

// loadValues leaves values that several jobs take unrepeated.
func (r *reader) loadValues(ctx context.Context, b graph.Batch, jobs records.Range, room []byte) error {
	n := r.distinct(jobs)
	b.Params[r.Name] = unsafe.Slice((*graph.Value)(unsafe.Pointer(&room[0])), n)
	if n > 1 && n < jobs.Count() {
		b.Repeats[r.Name] = graph.Repeat{Each: int(r.Repeat), Skip: int(r.skipped(jobs.First))}
	}
	return readDistinct(r, b.Params[r.Name], 1, jobs, r.valueReader(ctx))
}

// mapInput gives a batch an input's data with no copy, if its arrays lie in order where a Cache can take them.
func (r *reader) mapInput(b graph.Batch, jobs records.Range, mem Memory) {
	cache, ok := mem.(Cache)
	n, item := r.distinct(jobs), r.item(jobs.First)
	if !ok || !r.IsInput() || r.Map != nil || r.Cut != nil || r.shared() || n != r.copies(jobs) || item+n > r.items {
		return
	}
	start, end := r.span(item)
	if mapping, ok := r.body.Map(start, n*(end-start)); ok {
		cache.Mapped(mapping)
		a := b.Inputs[r.Name]
		a.Data = mapping.Data
		b.Inputs[r.Name] = a
	}
}

// verified reads a shared input and checks its hash, since other runs will get it by that hash alone.
func (r *reader) verified(ctx context.Context, dst []byte, jobs records.Range) error {
	if _, err := r.arrays(ctx, dst, jobs, nil); err != nil {
		return err
	}
	if sum := sha256.Sum256(dst); hex.EncodeToString(sum[:]) != r.Hash {
		return fmt.Errorf("%w: the data of %q does not have its stored hash", records.ErrMalformed, r.Name)
	}
	return nil
}
