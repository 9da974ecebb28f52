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
// so that Tidy finishes an erase that was cut short, and removes what workers wrote late.
func (s *Store) erase(ctx context.Context, id string, key records.Key) error {
	h := hold{ID: id, Key: key, State: doomed}
	root, rootRecord, err := s.rootOf(ctx, h)
	if err != nil {
		return err
	}
	if root.OwnTrace { // a caller's own trace may hold other runs too
		h.Trace = root.Trace
	}
	tombstone := records.Draft[hold]{Subject: key.Hold(), Head: h}
	err = records.Urgently(ctx, s.Records, tombstone, records.Put)
	if err != nil && !errors.Is(err, records.ErrFull) {
		return err
	}
	if purgeErr := s.purge(ctx, h, root, rootRecord); purgeErr != nil || err == nil {
		return purgeErr
	}
	if err := records.Urgently(ctx, s.Records, tombstone, records.Put); !errors.Is(err, records.ErrFull) {
		return err
	}
	return s.Records.Purge(ctx, key.Hold()) // without it, workers look for the root
}

// Bury gives a tombstone to a run that is gone without one, as after a wipe, so that what workers wrote since goes too.
func (s *Store) Bury(ctx context.Context, id string, key records.Key) error {
	return records.Ensure(ctx, s.Records, records.Draft[hold]{Subject: key.Hold(), Head: hold{ID: id, Key: key, State: doomed}})
}

// rootOf returns the root that a hold is for. The record is nil where there is none.
func (s *Store) rootOf(ctx context.Context, h hold) (Root, *records.Record, error) {
	root, record, err := records.Read[Root](ctx, s.Records, records.Root(h.ID))
	if beyondUs(err) || err == nil && root.Key != h.Key {
		return Root{}, nil, nil
	}
	return root, record, err
}

func (s *Store) purge(ctx context.Context, h hold, root Root, rootRecord *records.Record) error {
	if rootRecord != nil {
		// Only the root says where these are.
		if err := s.reachOf(&root, records.Body{}).RemoveResults(root.Results()); err != nil {
			s.Conn.Logger().Warn("a deleted run's results stay in its output folder", "run", root.ID, "error", err)
		}
		if err := errors.Join(s.Records.Remove(ctx, rootRecord), s.Records.DropQueue(ctx, root.Lane())); err != nil {
			return err
		}
	}
	s.Records.Interrupt(h.Key)
	if trace := (&Root{Trace: h.Trace}).SpanContext().TraceID(); trace.IsValid() {
		if err := telemetry.Purge(ctx, s.Conn, trace); err != nil {
			return err
		}
	}
	if err := errors.Join(s.removeFolder(h.Key), s.unshare(ctx, h.Key)); err != nil {
		return err
	}
	return s.Records.Purge(ctx, records.Lane{Queue: "*", Priority: "*", Key: h.Key}.Tickets(), h.Key.Data(), h.Key.State(), h.Key.Fetched())
}

// purgeAll removes all records of a hold's key, and the hold last.
func (s *Store) purgeAll(ctx context.Context, h hold) error {
	root, rootRecord, err := s.rootOf(ctx, h)
	if err == nil {
		err = s.purge(ctx, h, root, rootRecord)
	}
	if err != nil {
		return err
	}
	return s.Records.Purge(ctx, h.Key.Hold())
}
