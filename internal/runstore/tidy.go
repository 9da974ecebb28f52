package runstore

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// TidyEvery is how often a worker should call Tidy.
const TidyEvery = 30 * time.Second

// Tidy takes the step that is due for every run, and removes what has grown too
// old. Processes take turns: the call does nothing if another has just made it.
// Creating a run tidies too, so a store without standing workers is looked after.
func (s *Store) Tidy(ctx context.Context) error {
	now, err := s.Records.Now(ctx)
	if err != nil {
		return err
	}
	var seq uint64
	switch last, err := s.Records.Get(ctx, records.Tidied); {
	case err == nil && now.Sub(last.Time) < s.Ages.Upload/4:
		return nil
	case err == nil:
		seq = last.Seq
	case !errors.Is(err, records.ErrMissing):
		return err
	}
	// A full store cannot note whose turn it is, and needs tidying all the more.
	if _, err := records.Swap(ctx, s.Records, records.Draft[bool]{Subject: records.Tidied}, seq); errors.Is(err, records.ErrTaken) {
		return nil
	}
	if _, err := s.tidyRuns(ctx, now, true); err != nil {
		return err
	}
	return errors.Join(s.removeSigns(ctx), s.forgetDevices(ctx, now))
}

// removeSigns removes the signs of the detours of runs that have ended.
func (s *Store) removeSigns(ctx context.Context) error {
	signs, err := s.Records.Detours(ctx)
	if err != nil {
		return nil //nolint:nilerr // they wait for the next turn, and the caller may be waiting out an outage
	}
	for _, lane := range signs {
		_, err := s.Records.Get(ctx, lane.Key.Hold())
		if errors.Is(err, records.ErrMissing) {
			err = s.Records.Purge(ctx, lane.Sign())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tidyRuns moves runs on, deletes those past their retention, and returns the holds
// that remain. Unless it is thorough, it looks only at the runs of silent writers.
func (s *Store) tidyRuns(ctx context.Context, now time.Time, thorough bool) (live []hold, err error) {
	holds, err := s.holds(ctx)
	if err != nil {
		return nil, err
	}
	for _, h := range holds {
		due := wait
		if thorough || (h.head.State != stored || h.head.Key.Transient()) && now.Sub(h.record.Time) > s.Ages.Upload {
			due, err = s.moveOn(ctx, h, now)
		}
		if err != nil {
			return nil, err
		}
		if h.head.State != doomed && !slices.Contains([]step{giveUp, release, purge}, due) {
			live = append(live, h.head)
		}
	}
	for r, err := range scan[receipt](ctx, s, records.Any.Fetched()) {
		if err != nil {
			return nil, err
		}
		if now.Sub(r.record.Time) <= s.Ages.Retention {
			break
		}
		if err := s.erase(ctx, r.head.ID, r.head.Key); err != nil {
			return nil, err
		}
	}
	return live, nil
}

// moveOn takes the step that is due for a hold's run, and returns the one that it took.
func (s *Store) moveOn(ctx context.Context, h decoded[hold], now time.Time) (step, error) {
	due := wait
	err := panics.Catch(func() error {
		r, state, err := s.stateOf(ctx, h)
		if err != nil {
			return err
		}
		due = next(state, now, s.Ages)
		return s.take(ctx, due, r, state)
	})
	panics.Log(s.Conn.Logger().With("run", h.head.ID), err)
	// The writer woke, the step must wait for room, or the run is not this release's to move.
	if errors.Is(err, records.ErrTaken) || errors.Is(err, records.ErrFull) || Gone(err) || panics.Is(err) {
		return wait, nil
	}
	return due, err
}

func (s *Store) holds(ctx context.Context) (all []decoded[hold], err error) {
	for h, err := range scan[hold](ctx, s, records.Any.Hold()) {
		if err != nil {
			return nil, err
		}
		all = append(all, h)
	}
	return all, nil
}

// head is the head of a control record that can be listed.
type head interface{ valid() bool }

func (h hold) valid() bool    { return CheckID(h.ID) == nil && records.ValidToken(string(h.Key)) }
func (r receipt) valid() bool { return CheckID(r.ID) == nil && records.ValidToken(string(r.Key)) }
func (d Device) valid() bool  { return records.ValidToken(d.Kind) }

// decoded is a control record with its head.
type decoded[H head] struct {
	record *records.Record
	head   H
}

// scan yields control records, oldest first, and leaves alone those that this release cannot read.
func scan[H head](ctx context.Context, s *Store, filter string) iter.Seq2[decoded[H], error] {
	return func(yield func(decoded[H], error) bool) {
		for record, err := range s.Records.Scan(ctx, records.Query{Filter: filter}) {
			if err != nil {
				yield(decoded[H]{}, err)
				return
			}
			if head, _, err := records.Decode[H](ctx, record); err == nil && head.valid() && !yield(decoded[H]{record, head}, nil) {
				return
			}
		}
	}
}
