// Package table holds the values of a run's jobs as columns, and reads those of any range of jobs.
package table

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/internal/tiling"
)

// Table gives the values of any range of jobs, reading only what that range needs.
//
// An update runs only some jobs of its command. Tickets count just those, from 0, and
// so do the methods that workers call. Columns, and people, have the command's numbers.
type Table struct {
	columns []*reader
	// Only is the numbers of the jobs that are run.
	Only *Subset
	// Owner tells the run from all others, in a Cache.
	Owner string
	// Tiles, if set, makes each job a tile, and so a batch of its own.
	Tiles *tiling.Tiling
}

// With returns the table with more columns, which it checks against a body of this size. Their first item goes to job first.
func (t Table) With(columns []Column, body records.Body, size, first int64) (Table, error) {
	t.columns = slices.Clip(t.columns)
	for _, c := range columns {
		r, err := newReader(c, body, size, first)
		if err != nil {
			return Table{}, err
		}
		if !c.cutFits(t.Tiles) {
			return Table{}, fmt.Errorf("%w: %q does not fit the tiles", records.ErrMalformed, c.Name)
		}
		r.owner, r.tiles = t.Owner, t.Tiles
		t.columns = append(t.columns, r)
	}
	for _, r := range t.columns[len(t.columns)-len(columns):] {
		r.peers = t.columns
	}
	return t, nil
}

// Columns describes the columns.
func (t Table) Columns() []Column {
	columns := make([]Column, len(t.columns))
	for i, r := range t.columns {
		columns[i] = r.Column
	}
	return columns
}

// DropOrigins clears those of its columns. Nobody else may be using it.
func (t Table) DropOrigins() {
	for _, r := range t.columns {
		r.Origin = Origin{}
	}
}

// Changed returns the table with the columns that change keeps, as it leaves their Repeat.
func (t Table) Changed(change func(*Column) (keep bool)) (changed Table) {
	for _, r := range t.columns {
		own := &reader{Column: r.Column, body: r.body, first: r.first, items: r.items, starts: r.starts, offsets: r.offsets, list: r.list, index: r.index}
		if change(&own.Column) {
			changed.columns = append(changed.columns, own)
		}
	}
	return changed
}

// Job returns the item of the nth column that the job with a number takes, and its value or its array without the data.
func (t Table) Job(ctx context.Context, nth int, number int64) (item int64, _ graph.Value, _ graph.Array, _ error) {
	r := t.columns[nth]
	item = r.Item(number - r.first)
	if r.IsInput() {
		return item, graph.Value{}, r.Stacks[r.stackAt(number)].Like, nil
	}
	values, err := r.values(ctx, records.Range{First: number, Last: number})
	return item, values[0], graph.Array{}, err
}

// numbers returns the range that the numbers of some jobs lie in.
func (t Table) numbers(jobs records.Range) records.Range {
	return records.Range{First: t.Only.Nth(jobs.First), Last: t.Only.Nth(jobs.Last)}
}

// Varies reports whether jobs may differ in the value of one of these params, or the shape of one of these inputs.
func (t Table) Varies(names []string) bool {
	if t.Tiles != nil && t.Tiles.PerJob > 1 && len(names) > 0 {
		return true
	}
	return slices.ContainsFunc(t.columns, func(r *reader) bool {
		return slices.Contains(names, r.Name) && (len(r.Stacks) > 1 || !r.IsInput() && r.Len > 1)
	})
}

// AllNeed reports whether each of some jobs has bytes of the body from start to end among its inputs.
func (t Table) AllNeed(start, end int64, jobs records.Range) bool {
	return slices.ContainsFunc(t.columns, func(r *reader) bool { return r.needs(start, end, t.numbers(jobs)) })
}

// Values returns a param's value for each of the jobs with some numbers.
func (t Table) Values(ctx context.Context, param string, jobs records.Range) ([]graph.Value, error) {
	i := slices.IndexFunc(t.columns, func(r *reader) bool { return r.Name == param && !r.IsInput() })
	if i < 0 {
		return nil, fmt.Errorf("no values are given for a param %q", param)
	}
	values, err := t.columns[i].values(ctx, jobs)
	if len(values) == 1 {
		values = slices.Repeat(values, int(jobs.Count()))
	}
	return values, err
}

// alike yields the numbers of some jobs, cut at gaps, wherever an input's shape changes, and after every most jobs.
func (t Table) alike(jobs records.Range, most int64) iter.Seq[records.Range] {
	if t.Tiles != nil {
		most = 1
	}
	return func(yield func(records.Range) bool) {
		for rest := range t.Only.Ranges(jobs) {
			for rest.Count() > 0 {
				last := min(rest.Last, rest.First+most-1)
				for _, r := range t.columns {
					last = min(last, r.lastAlike(rest.First))
				}
				if !yield(records.Range{First: rest.First, Last: last}) {
					return
				}
				rest.First = last + 1
			}
		}
	}
}

// shapes returns a batch of jobs whose shapes are alike, without values or data.
func (t Table) shapes(jobs records.Range) graph.Batch {
	b := graph.Batch{Count: int(jobs.Count()), Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	for _, r := range t.columns {
		if r.IsInput() {
			like := r.Stacks[r.stackAt(jobs.First)].Like
			b.Inputs[r.Name] = graph.Array{Type: like.Type, ItemSize: like.ItemSize, Shape: like.Shape}
		}
	}
	if t.Tiles != nil {
		t.cutShapes(b, jobs.First)
	}
	return b
}

// batch is shapes with the params. All jobs get the first one's value of those that are unread.
func (t Table) batch(ctx context.Context, jobs records.Range, unread []string) (b graph.Batch, err error) {
	b = t.shapes(jobs)
	for _, r := range t.columns {
		switch {
		case r.IsInput():
		case slices.Contains(unread, r.Name):
			b.Params[r.Name], err = r.values(ctx, records.Range{First: jobs.First, Last: jobs.First})
		default:
			b.Params[r.Name], err = r.values(ctx, jobs)
		}
		if err != nil {
			return b, err
		}
	}
	t.setTile(b, jobs.First)
	return b, nil
}

// Describe returns the params of jobs, and their inputs without the data.
func (t Table) Describe(ctx context.Context, jobs records.Range) ([]graph.Batch, error) {
	var batches []graph.Batch
	for some := range t.alike(jobs, records.MaxJobs) {
		b, err := t.batch(ctx, some, nil)
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}

// Group is a graph.Group within a run.
type Group struct {
	graph.Group
	Job        int64 // the number of the first
	ValueBytes int64 // of params and inputs that each job has for itself
}

// Groups checks and sizes jobs, a few at a time so that their values stay in the processor's cache.
func (t Table) Groups(ctx context.Context, plan *graph.Plan, jobs records.Range) iter.Seq2[Group, error] {
	return func(yield func(Group, error) bool) {
		var unchecked []string
		for _, r := range t.columns {
			if !r.IsInput() && r.distinct(t.numbers(jobs)) > 1 && !plan.Checks(r.Name) {
				unchecked = append(unchecked, r.Name)
			}
		}
		for some := range t.alike(jobs, threshold.CheckBatchJobs) {
			b, err := t.batch(ctx, some, unchecked)
			if err != nil {
				yield(Group{}, err)
				return
			}
			var own int64
			for _, r := range t.columns {
				if r.IsInput() && !r.shared() {
					own += b.Inputs[r.Name].Size()
				} else if r.Swept {
					own += valueBytes
				}
			}
			for g := range plan.Groups(b) {
				if !yield(Group{g, some.First + int64(g.First), own}, nil) {
					return
				}
			}
		}
	}
}
