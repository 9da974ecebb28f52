package runstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Segment is the jobs that one message added to an open run, or all of a closed one.
type Segment struct {
	Jobs  records.Range
	Table table.Table // with the root's columns

	columns []table.Column
	body    records.Body
}

// SegmentLimit is the bytes of values that make a segment full.
func (r *Run) SegmentLimit() int64 {
	if r.store.Records.Spool(r.Root.Key).Dir == "" {
		return r.store.Records.InlineLimit()
	}
	return threshold.SegmentBytes
}

// NewSegment returns jobs of an open run whose own values are these.
func (r *Run) NewSegment(jobs records.Range, columns []table.Column, body records.Body) (*Segment, error) {
	all, err := r.Table.With(columns, body, body.Size(), jobs.First)
	return &Segment{Jobs: jobs, Table: all, columns: columns, body: body}, err
}

// SegmentOf returns the segment that has a batch's values.
func (r *Run) SegmentOf(ctx context.Context, b Batch) (s *Segment, err error) {
	if b.Added {
		r.grow(b.Jobs.Last+1, false)
		s, err = r.NewSegment(b.Jobs, b.Ticket.Columns, b.body)
	} else {
		s, err = r.segment(ctx, b.Ticket.Segment)
	}
	if err == nil && !s.Jobs.Contains(b.Jobs) {
		return nil, fmt.Errorf("%w: run %s has no values for jobs %d to %d", records.ErrMalformed, r.Root.ID, b.Jobs.First, b.Jobs.Last)
	}
	return s, err
}

// segment returns the segment that starts at a job.
func (r *Run) segment(ctx context.Context, first int64) (*Segment, error) {
	if !r.Root.Open() {
		return &Segment{Jobs: r.Root.all(), Table: r.Table}, nil
	}
	if s, ok := r.segments.Get(first); ok {
		return s, nil
	}
	record, err := r.store.Records.Await(ctx, r.Root.Lane().Add(first))
	if err != nil {
		return nil, fmt.Errorf("reading the values of job %d: %w", first, err)
	}
	b, err := ReadBatch(ctx, record)
	if err != nil {
		return nil, err
	}
	s, err := r.NewSegment(b.Jobs, b.Ticket.Columns, b.body)
	if err == nil {
		r.segments.Add(first, s)
	}
	return s, err
}

// EachSegment visits the segments that have some jobs. Each says where the next
// starts, so it goes on from one that was read lately where it can.
func (r *Run) EachSegment(ctx context.Context, jobs records.Range, visit func(*Segment) error) error {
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
		if s.Jobs.Last < next {
			return fmt.Errorf("run %s has no job %d", r.Root.ID, next)
		}
		next = s.Jobs.Last + 1
		if next <= jobs.First {
			continue
		}
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}

// Add stores an open run's next segment, which is also its ticket.
func (r *Run) Add(ctx context.Context, s *Segment) error {
	subject := r.Root.Lane().Add(s.Jobs.First)
	seq, err := records.Swap(ctx, r.store.Records, records.Draft[Ticket]{
		Subject: subject, Key: r.Root.Key, Header: records.JobsHeader(s.Jobs.Count()),
		Head: Ticket{Run: r.Root.ID, Segment: s.Jobs.First, Columns: s.columns}, Body: s.body,
	}, 0)
	if errors.Is(err, records.ErrTaken) {
		first, err := r.store.Records.Await(ctx, subject)
		if err != nil {
			return err
		}
		if first.Header.Get(records.HeaderJobs) == "0" {
			r.grow(s.Jobs.First, true)
			return fmt.Errorf("%w at %d jobs: it was cancelled, or its writer was silent for too long", ErrSealed, s.Jobs.First)
		}
	} else if err != nil {
		return err
	}
	r.grow(s.Jobs.Last+1, false)
	if r.leftovers != nil {
		r.leftovers.add(s, seq)
	}
	return nil
}

// seal ends an open run at its last stored job.
func (r *Run) seal(ctx context.Context) error {
	n, sealed := r.Jobs()
	for !sealed {
		seal := records.Draft[Ticket]{Subject: r.Root.Lane().Add(n), Header: records.JobsHeader(0), Head: Ticket{Run: r.Root.ID}}
		err := records.Create(ctx, r.store.Records, seal)
		if err == nil {
			r.grow(n, true)
		} else if !errors.Is(err, records.ErrTaken) {
			return err
		}
		n, sealed, err = r.Count(ctx)
		if err != nil {
			return err
		}
	}
	return records.Ensure(ctx, r.store.Records, records.Draft[int64]{Subject: r.Root.Key.Sealed(), Header: records.JobsHeader(n), Head: n})
}

// inputBytes is the size of all values that the run has stored for itself alone.
func (r *Run) inputBytes(ctx context.Context) (int64, error) {
	total, err := r.ownInputBytes(ctx)
	if err != nil || !r.Root.Open() {
		return total, err
	}
	for record, err := range r.store.Records.Scan(ctx, records.Query{Filter: r.Root.Lane().Adds(), HeadersOnly: true}) {
		if err != nil {
			return 0, err
		}
		total += record.BodySize()
	}
	return total, nil
}
