package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// table gives the values of any range of jobs, reading only what that range needs.
type table []*reader

func newTable(columns []column, body store.Body, size, first int64) (t table, err error) {
	t = make(table, len(columns))
	for i, c := range columns {
		if t[i], err = newReader(c, body, size, first); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// stretches cuts jobs wherever an input's shape changes, and after every most jobs.
func (t table) stretches(jobs store.Range, most int64) iter.Seq[store.Range] {
	return func(yield func(store.Range) bool) {
		for first := jobs.First; first <= jobs.Last; {
			last := min(jobs.Last, first+most-1)
			for _, r := range t {
				last = min(last, r.lastAlike(first))
			}
			if !yield(store.Range{First: first, Last: last}) {
				return
			}
			first = last + 1
		}
	}
}

// batch returns a stretch's params, and its inputs without their data.
func (t table) batch(ctx context.Context, jobs store.Range) (b graph.Batch, err error) {
	b = graph.Batch{Count: int(jobs.Count()), Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	for _, r := range t {
		if r.isInput() {
			like := r.Stacks[r.stackAt(jobs.First)].Like
			b.Inputs[r.Name] = graph.Array{Type: like.Type, ItemSize: like.ItemSize, Shape: like.Shape}
		} else if b.Params[r.Name], err = r.values(ctx, jobs); err != nil {
			return b, err
		}
	}
	return b, nil
}

// group is a graph.Group within a run.
type group struct {
	graph.Group
	job        int64 // the first
	valueBytes int64 // of params and inputs that each job has for itself
}

// groups checks and sizes jobs, a few at a time so that their values stay in the processor's cache.
func (t table) groups(ctx context.Context, plan *graph.Plan, jobs store.Range) iter.Seq2[group, error] {
	return func(yield func(group, error) bool) {
		for stretch := range t.stretches(jobs, 8192) {
			b, err := t.batch(ctx, stretch)
			if err != nil {
				yield(group{}, err)
				return
			}
			var own int64
			for _, r := range t {
				if r.isInput() && !r.shared() {
					own += b.Inputs[r.Name].Size()
				} else if r.Swept {
					own += 16
				}
			}
			for g := range plan.Groups(b) {
				if !yield(group{g, stretch.First + int64(g.First), own}, nil) {
					return
				}
			}
		}
	}
}

// shared reports whether a worker should keep the input between batches.
func (r *reader) shared() bool { return r.Len == 1 && r.Hash != "" }

// Memory is where a worker wants a batch's inputs.
type Memory interface {
	// Alloc returns room for this batch alone.
	Alloc(size int64) ([]byte, error)
	// Shared returns the data with this hash, and calls fill only if it does not have it yet.
	Shared(hash string, size int64, fill func([]byte) error) ([]byte, error)
}

// inputAlignment suits every OpenCL type, so a CPU device can use an input where it lies.
const inputAlignment = 128

// load returns the values of jobs, with their inputs in mem.
func (t table) load(ctx context.Context, jobs store.Range, mem Memory) ([]graph.Batch, error) {
	padded := func(n int64) int64 { return (n + inputAlignment - 1) &^ (inputAlignment - 1) }
	var batches []graph.Batch
	var total int64
	for stretch := range t.stretches(jobs, MaxJobs) {
		b, err := t.batch(ctx, stretch)
		if err != nil {
			return nil, err
		}
		for _, r := range t {
			if r.isInput() && !r.shared() {
				total += padded(b.Inputs[r.Name].Size() * r.copies(stretch))
			}
		}
		batches = append(batches, b)
	}
	room, err := mem.Alloc(total)
	if err != nil {
		return nil, err
	}
	stretch := store.Range{Last: jobs.First - 1}
	for _, b := range batches {
		stretch = store.Range{First: stretch.Last + 1, Last: stretch.Last + int64(b.Count)}
		for _, r := range t {
			if !r.isInput() {
				continue
			}
			a := b.Inputs[r.Name]
			if size := a.Size() * r.copies(stretch); r.shared() {
				a.Key = r.Hash
				a.Data, err = mem.Shared(r.Hash, size, func(dst []byte) error { return r.verified(ctx, dst, stretch) })
			} else {
				a.Data, room = room[:size:size], room[padded(size):]
				err = r.arrays(ctx, a.Data, stretch)
			}
			if err != nil {
				return nil, err
			}
			b.Inputs[r.Name] = a
		}
	}
	return batches, nil
}

// verified reads a shared input and checks its hash, since other runs will get it by that hash alone.
func (r *reader) verified(ctx context.Context, dst []byte, jobs store.Range) error {
	if err := r.arrays(ctx, dst, jobs); err != nil {
		return err
	}
	if sum := sha256.Sum256(dst); hex.EncodeToString(sum[:]) != r.Hash {
		return fmt.Errorf("%w: the data of %q does not have its stored hash", store.ErrMalformed, r.Name)
	}
	return nil
}
