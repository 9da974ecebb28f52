package jobs

import (
	"context"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// segment is the jobs that one message added to an open run, or all of a closed one.
type segment struct {
	store.Range
	columns []column
	body    store.Body
	table   table // with the root's columns
}

func (r *Run) decodeSegment(jobs store.Range, t ticket, body store.Body) (*segment, error) {
	own, err := newTable(t.Columns, body, body.Size(), jobs.First)
	return &segment{jobs, t.Columns, body, slices.Concat(r.table, own)}, err
}

// segment returns the segment that starts at a job.
func (r *Run) segment(ctx context.Context, first int64) (*segment, error) {
	if r.root.Jobs > 0 {
		return &segment{Range: store.Range{Last: r.root.Jobs - 1}, table: r.table}, nil
	}
	if s, ok := r.segments.Get(first); ok {
		return s, nil
	}
	record, err := r.client.store.Await(ctx, r.root.lane().Add(first))
	if err != nil {
		return nil, fmt.Errorf("reading the values of job %d: %w", first, err)
	}
	at, err := store.ParseTicket(record)
	if err != nil {
		return nil, err
	}
	t, body, err := store.Decode[ticket](ctx, record)
	if err != nil {
		return nil, err
	}
	s, err := r.decodeSegment(at.Range, t, body)
	if err == nil {
		r.segments.Add(first, s)
	}
	return s, err
}

// eachSegment visits the segments that have some jobs. Each says where the next
// starts, so it goes on from one that was read lately where it can.
func (r *Run) eachSegment(ctx context.Context, jobs store.Range, visit func(*segment) error) error {
	next := int64(0)
	for _, first := range r.segments.Keys() {
		if first <= jobs.First {
			next = max(next, first)
		}
	}
	for next <= jobs.Last {
		s, err := r.segment(ctx, next)
		if err != nil {
			return err
		}
		if s.Last < next {
			return fmt.Errorf("run %s has no job %d", r.root.ID, next)
		}
		if next = s.Last + 1; next > jobs.First {
			if err := visit(s); err != nil {
				return err
			}
		}
	}
	return nil
}

// Swept returns the params and inputs that each job was given for itself.
func (r *Run) Swept(ctx context.Context) (names []string, err error) {
	n, _, err := r.count(ctx)
	if err != nil || n == 0 {
		return nil, err
	}
	// Every job of an open run gives the same names.
	err = r.eachSegment(ctx, store.Range{}, func(s *segment) error {
		for _, c := range s.table {
			if c.Swept {
				names = append(names, c.Name)
			}
		}
		return nil
	})
	return names, err
}

// Values returns what a param was given for count jobs from first on.
func (r *Run) Values(ctx context.Context, param string, first int64, count int) ([]graph.Value, error) {
	want := store.Range{First: first, Last: first + int64(count) - 1}
	all := make([]graph.Value, 0, count)
	err := r.eachSegment(ctx, want, func(s *segment) error {
		i := slices.IndexFunc(s.table, func(c *reader) bool { return c.Name == param && !c.isInput() })
		if i < 0 {
			return fmt.Errorf("run %s gives no values for a param %q", r.root.ID, param)
		}
		jobs := store.Range{First: max(s.First, want.First), Last: min(s.Last, want.Last)}
		values, err := s.table[i].values(ctx, jobs)
		if len(values) == 1 {
			values = slices.Repeat(values, int(jobs.Count()))
		}
		all = append(all, values...)
		return err
	})
	return all, err
}
