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

// ReconcileEvery is how often a worker should call Reconcile.
const ReconcileEvery = 30 * time.Second

// Reconcile takes the step that is due for every run, and removes what has grown too
// old. Processes take turns: the call does nothing if another has just made it.
// Creating a run reconciles too, so a store without standing workers is looked after.
func (s *Store) Reconcile(ctx context.Context) error {
	now, err := s.Records.Now(ctx)
	if err != nil {
		return err
	}
	var seq uint64
	switch last, err := s.Records.Get(ctx, records.Reconciled); {
	case err == nil && now.Sub(last.Time) < s.Ages.Upload/4:
		return nil
	case err == nil:
		seq = last.Seq
	case !errors.Is(err, records.ErrMissing):
		return err
	}
	// A full store cannot note whose turn it is, and needs reconciling all the more.
	if _, err := records.Swap(ctx, s.Records, records.Draft[bool]{Subject: records.Reconciled}, seq); errors.Is(err, records.ErrTaken) {
		return nil
	}
	if _, err := s.reconcileRuns(ctx, now, true); err != nil {
		return err
	}
	return errors.Join(s.removeReroutes(ctx), s.forgetDevices(ctx, now))
}

// removeReroutes removes the records of the reroutes of runs that have ended.
func (s *Store) removeReroutes(ctx context.Context) error {
	reroutes, err := s.Records.Reroutes(ctx)
	if err != nil {
		return nil //nolint:nilerr // they wait for the next turn, and the caller may be waiting out an outage
	}
	for _, lane := range reroutes {
		_, err := s.Records.Get(ctx, lane.Key.Reservation())
		if errors.Is(err, records.ErrMissing) {
			err = s.Records.Purge(ctx, lane.RerouteRecord())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reconcileRuns moves runs on, deletes those past their retention, and returns the reservations
// that remain. Unless it is thorough, it looks only at the runs of silent writers.
func (s *Store) reconcileRuns(ctx context.Context, now time.Time, thorough bool) (live []reservation, err error) {
	reservations, err := s.reservations(ctx)
	if err != nil {
		return nil, err
	}
	for _, res := range reservations {
		due := wait
		if thorough || (res.head.State != stored || res.head.Key.Transient()) && now.Sub(res.record.Time) > s.Ages.Upload {
			due, err = s.moveOn(ctx, res, now)
		}
		if err != nil {
			return nil, err
		}
		if res.head.State != tombstone && !slices.Contains([]step{giveUp, release, purge}, due) {
			live = append(live, res.head)
		}
	}
	for marker, err := range scan[fetchedMarker](ctx, s, records.Any.Fetched()) {
		if err != nil {
			return nil, err
		}
		if now.Sub(marker.record.Time) <= s.Ages.Retention {
			break
		}
		if err := s.erase(ctx, marker.head.ID, marker.head.Key); err != nil {
			return nil, err
		}
	}
	return live, nil
}

// moveOn takes the step that is due for a reservation's run, and returns the one that it took.
func (s *Store) moveOn(ctx context.Context, res decoded[reservation], now time.Time) (step, error) {
	due := wait
	err := panics.Catch(func() error {
		r, state, err := s.stateOf(ctx, res)
		if err != nil {
			return err
		}
		due = next(state, now, s.Ages)
		return s.take(ctx, due, r, state)
	})
	panics.Log(s.Conn.Logger().With("run", res.head.ID), err)
	// The writer woke, the step must wait for room, or the run is not this release's to move.
	if errors.Is(err, records.ErrTaken) || errors.Is(err, records.ErrFull) || Gone(err) || panics.Is(err) {
		return wait, nil
	}
	return due, err
}

func (s *Store) reservations(ctx context.Context) (all []decoded[reservation], err error) {
	for res, err := range scan[reservation](ctx, s, records.Any.Reservation()) {
		if err != nil {
			return nil, err
		}
		all = append(all, res)
	}
	return all, nil
}

// head is the head of a control record that can be listed.
type head interface{ valid() bool }

func (res reservation) valid() bool {
	return CheckID(res.ID) == nil && records.ValidToken(string(res.Key))
}

func (marker fetchedMarker) valid() bool {
	return CheckID(marker.ID) == nil && records.ValidToken(string(marker.Key))
}
func (d Device) valid() bool { return records.ValidToken(d.Class) }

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
