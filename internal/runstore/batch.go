package runstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Batch is a ticket: where it is stored, and what it says.
type Batch struct {
	records.Address
	Ticket Ticket

	body records.Body // the values of an added segment
}

// ReadBatch decodes a ticket. Where only its content is at fault, the batch has its address all the same.
func ReadBatch(ctx context.Context, record *records.Record) (b Batch, err error) {
	b.Address, err = records.ParseAddress(record)
	if err != nil {
		return b, err
	}
	b.Ticket, b.body, err = records.Decode[Ticket](ctx, record)
	if b.Added {
		b.Ticket.Segment = b.Jobs.First
	}
	return b, err
}

// Failed is the outcome of jobs that all fail alike.
func Failed(jobs records.Range, f *Fault) Outcome {
	return Outcome{Parts: []Part{{Count: jobs.Count(), Failure: f}}}
}

func draftOf(key records.Key, jobs records.Range, o Outcome, body records.Body) records.Draft[Outcome] {
	return records.Draft[Outcome]{Subject: key.Outcome(jobs), Key: key, Header: o.header(), Head: o, Body: body}
}

// Conclude stores a batch's outcome unless it has one, and then publishes the
// children of whichever outcome stands.
func (s *Store) Conclude(ctx context.Context, b Batch, o Outcome, body records.Body) error {
	_, err := s.TryConclude(ctx, b, o, body)
	return err
}

// TryConclude is Conclude, and reports whether the outcome that stands has this body.
func (s *Store) TryConclude(ctx context.Context, b Batch, o Outcome, body records.Body) (stands bool, err error) {
	err = records.Create(ctx, s.Records, draftOf(b.Lane.Key, b.Jobs, o, body))
	switch {
	case err == nil:
		return true, s.publishChildren(ctx, b, o)
	case !errors.Is(err, records.ErrTaken):
		return false, err
	}
	first, err := s.Records.Await(ctx, b.Lane.Key.Outcome(b.Jobs))
	if err != nil {
		return false, err
	}
	if stands = first.Holds(body); !stands {
		if err := body.Discard(ctx); err != nil {
			return false, err
		}
	}
	return stands, s.resume(ctx, b, first)
}

// Shorten splits a batch in two, unless it has an outcome, and reports whether it has. Only the
// second part gets a ticket: the caller concludes the first, under the ticket that it holds.
func (s *Store) Shorten(ctx context.Context, b Batch, first records.Range, hint Hint) (bool, error) {
	rest := records.Range{First: first.Last + 1, Last: b.Jobs.Last}
	split := Outcome{Children: []records.Range{first, rest}, Hint: hint}
	err := records.Create(ctx, s.Records, draftOf(b.Lane.Key, b.Jobs, split, records.Body{}))
	if errors.Is(err, records.ErrTaken) {
		return false, s.Conclude(ctx, b, split, records.Body{})
	}
	if err != nil {
		return false, err
	}
	split.Children = split.Children[1:]
	return true, s.publishChildren(ctx, b, split)
}

// Concluded reports whether a batch has an outcome, and then finishes the work of whoever stored it.
func (s *Store) Concluded(ctx context.Context, b Batch) (bool, error) {
	outcome, err := s.Records.Get(ctx, b.Lane.Key.Outcome(b.Jobs))
	if errors.Is(err, records.ErrMissing) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, s.resume(ctx, b, outcome)
}

func (s *Store) resume(ctx context.Context, b Batch, outcome *records.Record) error {
	if outcome.Header.Get(headerCounts) != "" {
		return nil
	}
	split, _, err := records.Decode[Outcome](ctx, outcome)
	if err != nil {
		return err
	}
	if !Partitions(b.Jobs, split.Children) {
		return fmt.Errorf("%w: %s is not a split", records.ErrMalformed, outcome.Subject)
	}
	return s.publishChildren(ctx, b, split)
}

// publishChildren publishes the first child, which may be there to measure the
// run's cost, and then the rest roughly in order. They start in the main lane.
func (s *Store) publishChildren(ctx context.Context, b Batch, split Outcome) error {
	if len(split.Children) == 0 {
		return nil
	}
	t := Ticket{Run: b.Ticket.Run, Segment: b.Ticket.Segment, Hint: split.Hint}
	if err := s.publish(ctx, b.Lane.Main(), t, split.Children[0]); err != nil {
		return err
	}
	return forAll(ctx, split.Children[1:], func(ctx context.Context, child records.Range) error {
		return s.publish(ctx, b.Lane.Main(), t, child)
	})
}

func (s *Store) publish(ctx context.Context, lane records.Lane, t Ticket, jobs records.Range) error {
	return records.Ensure(ctx, s.Records, records.Draft[Ticket]{Subject: lane.Cut(jobs), Head: t})
}

// Requeue gives a batch a new ticket, at the back of its lane.
func (s *Store) Requeue(ctx context.Context, b Batch) error {
	b.Ticket.Columns = nil // they stay with the first ticket
	return records.Put(ctx, s.Records, records.Draft[Ticket]{Subject: b.Lane.Cut(b.Jobs), Key: b.Lane.Key, Head: b.Ticket})
}

// Attempts returns how often a lone job has been started again.
func (s *Store) Attempts(ctx context.Context, b Batch) (int, error) {
	n, _, err := records.Read[int](ctx, s.Records, b.Lane.Key.Attempts(b.Jobs.First))
	if beyondUs(err) {
		return 0, nil
	}
	return max(n, 0), err
}

// SetAttempts stores what Attempts returns.
func (s *Store) SetAttempts(ctx context.Context, b Batch, n int) error {
	return records.Urgently(ctx, s.Records, records.Draft[int]{Subject: b.Lane.Key.Attempts(b.Jobs.First), Head: n}, records.Put)
}
