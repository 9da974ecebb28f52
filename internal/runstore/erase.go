package runstore

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/telemetry"
)

// Delete stops a run and frees its storage. Its id can then be used again.
func (r *Run) Delete(ctx context.Context) error { return r.store.erase(ctx, r.Root.ID, r.Root.Key) }

// erase removes all records of a key but its tombstone. That stays for a while,
// so that Reconcile finishes an erase that was cut short, and removes what workers wrote late.
func (s *Store) erase(ctx context.Context, id string, key records.Key) error {
	res := reservation{ID: id, Key: key, State: tombstone}
	root, rootRecord, err := s.rootOf(ctx, res)
	if err != nil {
		return err
	}
	if root.OwnTrace { // a caller's own trace may hold other runs too
		res.Trace = root.Trace
	}
	tombstone := records.Draft[reservation]{Subject: key.Reservation(), Head: res}
	err = records.Urgently(ctx, s.Records, tombstone, records.Put)
	if err != nil && !errors.Is(err, records.ErrFull) {
		return err
	}
	if purgeErr := s.purge(ctx, res, root, rootRecord); purgeErr != nil || err == nil {
		return purgeErr
	}
	if err := records.Urgently(ctx, s.Records, tombstone, records.Put); !errors.Is(err, records.ErrFull) {
		return err
	}
	return s.Records.Purge(ctx, key.Reservation()) // without it, workers look for the root
}

// EnsureTombstone gives a tombstone to a run that is gone without one, as after a wipe, so that what workers wrote since goes too.
func (s *Store) EnsureTombstone(ctx context.Context, id string, key records.Key) error {
	return records.Ensure(ctx, s.Records, records.Draft[reservation]{Subject: key.Reservation(), Head: reservation{ID: id, Key: key, State: tombstone}})
}

// rootOf returns the root that a reservation is for. The record is nil where there is none.
func (s *Store) rootOf(ctx context.Context, res reservation) (Root, *records.Record, error) {
	root, record, err := records.Read[Root](ctx, s.Records, records.Root(res.ID))
	if beyondUs(err) || err == nil && root.Key != res.Key {
		return Root{}, nil, nil
	}
	return root, record, err
}

func (s *Store) purge(ctx context.Context, res reservation, root Root, rootRecord *records.Record) error {
	if rootRecord != nil {
		// Only the root says where these are.
		if err := s.accessOf(&root, records.Body{}).RemoveResults(root.Results()); err != nil {
			s.Conn.Logger().Warn("a deleted run's results stay in its output folder", "run", root.ID, "error", err)
		}
		if err := errors.Join(s.Records.Remove(ctx, rootRecord), s.Records.DropQueue(ctx, root.Lane())); err != nil {
			return err
		}
	}
	s.Records.Interrupt(res.Key)
	if trace := (&Root{Trace: res.Trace}).SpanContext().TraceID(); trace.IsValid() {
		if err := telemetry.Purge(ctx, s.Conn, trace); err != nil {
			return err
		}
	}
	if err := errors.Join(s.removeFolder(res.Key), s.unshare(ctx, res.Key)); err != nil {
		return err
	}
	return s.Records.Purge(ctx, records.Lane{Queue: "*", Priority: "*", Key: res.Key}.Tickets(), res.Key.Data(), res.Key.State(), res.Key.Fetched())
}

// purgeAll removes all records of a reservation's key, and the reservation last.
func (s *Store) purgeAll(ctx context.Context, res reservation) error {
	root, rootRecord, err := s.rootOf(ctx, res)
	if err != nil {
		return err
	}
	if err := s.purge(ctx, res, root, rootRecord); err != nil {
		return err
	}
	return s.Records.Purge(ctx, res.Key.Reservation())
}
