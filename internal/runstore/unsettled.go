package runstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// issued is a ticket's address, and its place in the stream.
type issued struct {
	at  records.Address
	seq uint64
}

// ticketList is some of a run's tickets.
type ticketList struct {
	tickets  []issued // smallest first
	segments []int64  // the first job of each, in order
}

func (l ticketList) segmentOf(job int64) int64 {
	if i, _ := slices.BinarySearch(l.segments, job+1); i > 0 {
		return l.segments[i-1]
	}
	return 0
}

// unsettled lists the tickets whose jobs are not all covered.
func (r *Run) unsettled(ctx context.Context, covered Coverage) (l ticketList, err error) {
	for record, err := range r.store.Records.Scan(ctx, records.Query{Filter: r.Root.Lane().WithReroutes().Tickets(), HeadersOnly: true}) {
		if err != nil {
			return l, err
		}
		at, err := records.ParseAddress(record)
		if err != nil || at.Jobs.Count() == 0 {
			continue
		}
		if at.Added {
			l.segments = append(l.segments, at.Jobs.First)
		}
		if !covered.contains(at.Jobs) {
			l.tickets = append(l.tickets, issued{at, record.Seq})
		}
	}
	slices.Sort(l.segments)
	slices.SortStableFunc(l.tickets, func(a, b issued) int { return cmp.Compare(a.at.Jobs.Count(), b.at.Jobs.Count()) })
	return l, nil
}

// batchesFor returns batches for those of so many jobs that are not in a set: the
// smallest tickets that have such jobs, and new ones for the jobs that none has.
// A ticket among them may be a split whose children were never published.
func (r *Run) batchesFor(ctx context.Context, jobs int64, set Coverage, found ticketList) ([]Batch, error) {
	set = slices.Clone(set)
	var batches []Batch
	add := func(jobs records.Range, segment int64) {
		batches = append(batches, Batch{Address: records.Address{Lane: r.Root.Lane(), Jobs: jobs}, Ticket: Ticket{Run: r.Root.ID, Segment: segment}})
	}
	for _, t := range found.tickets {
		if !set.contains(t.at.Jobs) {
			set.Add(t.at.Jobs)
			add(t.at.Jobs, found.segmentOf(t.at.Jobs.First))
		}
	}
	for _, gap := range set.Gaps(records.Range{Last: jobs - 1}) {
		if r.Root.Open() { // the list may be from a replica that lags
			if _, err := r.segment(ctx, gap.First); err == nil {
				continue
			} else if !records.Unreadable(err) {
				return nil, err
			}
		}
		add(gap, gap.First)
	}
	return batches, nil
}

// settle stores the abort's failure for each batch that has no outcome.
func (r *Run) settle(ctx context.Context, state State) error {
	if err := r.standAlone(ctx); err != nil {
		return err
	}
	jobs, _ := r.Jobs()
	found, err := r.unsettled(ctx, state.Progress.Covered)
	if err != nil {
		return err
	}
	batches, err := r.batchesFor(ctx, jobs, state.Progress.Covered, found)
	if err != nil {
		return err
	}
	return forAll(ctx, batches, func(ctx context.Context, b Batch) error {
		return r.store.Conclude(ctx, b, Failed(b.Jobs, state.Abort), records.Body{})
	})
}

// reissue finds the jobs that have no outcome and no ticket that a worker will
// be given. Only a store that went back, or lost writes, has any.
func (r *Run) reissue(ctx context.Context, state State) error {
	// A worker acks last. So what it wrote for a ticket that is acked now is in the readings after this.
	acked, err := r.store.Records.Acked(ctx, r.Root.Lane())
	if err != nil {
		return err
	}
	found, err := r.unsettled(ctx, state.Progress.Covered)
	if err != nil {
		return err
	}
	safe := state.Progress.Covered
	for _, t := range found.tickets {
		if !acked(t.at.Lane, t.seq) {
			safe.Add(t.at.Jobs)
		}
	}
	batches, err := r.batchesFor(ctx, state.Jobs, safe, found)
	if err != nil || batches == nil {
		return err
	}
	// They only seem lost if outcomes have come since the state was read.
	if later, err := r.State(ctx); err != nil || later.Progress.Seq != state.Progress.Seq {
		return err
	}
	return forAll(ctx, batches, func(ctx context.Context, b Batch) error {
		r.store.Conn.Logger().Warn("jobs have lost their ticket, and get a new one", "run", r.Root.ID, "first", b.Jobs.First, "last", b.Jobs.Last)
		return r.store.Requeue(ctx, b)
	})
}
