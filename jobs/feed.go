package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

// maxFedBatches bounds the tickets of a feed.
const maxFedBatches = 256

// A feed stores a run's inputs after its root, and starts the jobs that have theirs.
type feed struct {
	layout *layout
	inputs []grouped // by column
	due    []*group  // those that are to be stored, by their first job

	mu      sync.Mutex      // guards the rest, and each group's fulfilled
	batches []records.Range // that have no ticket yet
	next    int             // the first in due that is not fulfilled
}

// newFeed returns one without batches for a run that gains nothing from it.
func newFeed(u upload) (*feed, error) {
	l := u.layout
	f := &feed{layout: l, inputs: make([]grouped, len(l.sources))}
	if l.root.Transient || l.storedInputs() < threshold.FedInputBytes {
		return f, nil
	}
	for nth := range f.inputs {
		in, err := u.group(nth)
		if err != nil {
			return nil, err
		}
		f.inputs[nth] = in
		noteFirstJobs(&l.root.Columns[nth], l.root.Only, in.groups)
		f.due = append(f.due, in.groups...)
	}
	f.due = slices.DeleteFunc(f.due, func(g *group) bool { return g.inPlace })
	slices.SortStableFunc(f.due, func(a, b *group) int { return cmp.Compare(a.firstJob, b.firstJob) })
	var start int64
	for i, g := range f.due {
		g.promise = int64(i)
		// A batch ends where jobs begin to need a further group. Workers never
		// join two, so short ones would each store a whole partial result.
		if g.firstJob-start >= max(l.partialJobs, 1) && len(f.batches) < i*maxFedBatches/len(f.due) {
			f.batches = append(f.batches, records.Range{First: start, Last: g.firstJob - 1})
			start = g.firstJob
		}
	}
	f.batches = append(f.batches, records.Range{First: start, Last: l.root.Jobs - 1})
	return f, nil
}

// noteFirstJobs gives each group of a column the first job that needs it. An empty one at the end gets the last item's.
func noteFirstJobs(c *table.Column, only *Subset, groups []*group) {
	stacks := c.Stacks
	var item, offset int64 // of the first stack, and of the group within it
	for _, g := range groups {
		for len(stacks) > 1 && offset >= stacks[0].Count*stacks[0].Like.Size() {
			offset -= stacks[0].Count * stacks[0].Like.Size()
			item += stacks[0].Count
			stacks = stacks[1:]
		}
		nth := item + min(offset/max(stacks[0].Like.Size(), 1), stacks[0].Count-1)
		g.firstJob = only.Below(c.Stored.Nth(nth) * c.Repeat)
		offset += g.size
	}
}

// promise returns the body of the nth column, before any of it is stored.
func (f *feed) promise(u upload, nth int) records.Body {
	var bodies []records.Body
	for _, g := range f.inputs[nth].groups {
		if g.inPlace {
			bodies = append(bodies, g.body)
		} else {
			bodies = append(bodies, u.store.Records.Promise(u.key, g.promise, g.size))
		}
	}
	return u.store.Records.Join(bodies...)
}

// ready notes that a group is stored, and takes the batches that need no other.
// The last one stays, since the run must not be complete before it has its hash.
func (f *feed) ready(g *group) (batches []records.Range) {
	f.mu.Lock()
	defer f.mu.Unlock()
	g.fulfilled = true
	for f.next < len(f.due) && f.due[f.next].fulfilled {
		f.next++
	}
	for len(f.batches) > 1 && (f.next == len(f.due) || f.batches[0].Last < f.due[f.next].firstJob) {
		batches = append(batches, f.batches[0])
		f.batches = f.batches[1:]
	}
	return batches
}

// finish stores the inputs, and ends the lease. A run that was aborted stays, with the results that it has.
func (f *feed) finish(ctx context.Context, u upload, lease *runstore.Lease) error {
	err := f.store(ctx, u, lease)
	if err == nil {
		err = lease.Commit(ctx)
	}
	if errors.Is(err, ErrUnfed) {
		lease.Drop()
	} else if err != nil {
		lease.Rollback(ctx)
	}
	return err
}

func (f *feed) store(ctx context.Context, u upload, lease *runstore.Lease) error {
	if err := u.storeGroups(ctx, f.due, func(g *group) error {
		if err := u.store.Records.Fulfil(ctx, u.key, g.promise, g.body); err != nil {
			return err
		}
		g.body = records.Body{} // it may be inline
		for _, batch := range f.ready(g) {
			if err := lease.StartBatch(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	l := u.layout
	for nth, in := range f.inputs {
		if in.way != "" {
			l.root.Columns[nth].Hash = in.hash()
		}
	}
	if err := l.hash(); err != nil {
		return err
	}
	return lease.EndFeed(ctx, l.root.Hash, f.batches[0])
}
