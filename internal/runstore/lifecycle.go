package runstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Ages are the times after which the fleet acts on what a process left behind.
type Ages struct {
	Upload    time.Duration // a silent writer's upload is removed
	Writer    time.Duration // a silent writer's open run is sealed
	Quiet     time.Duration // a run without new outcomes is searched for lost tickets
	Retention time.Duration // a fetched run is deleted
}

var defaultAges = Ages{Upload: time.Minute, Writer: 10 * time.Minute, Quiet: 10 * time.Second, Retention: 7 * 24 * time.Hour}

// A step moves a run on.
type step int

const (
	wait       step = iota
	giveUp          // remove an upload, or a transient run
	launch          // start or seal the run in its writer's place
	checkpoint      // save the progress
	reissue         // give tickets to the jobs that have lost theirs
	settle          // give unfinished jobs the abort's failure
	release         // save the last progress, and free the reservation
	purge           // remove all records, the tombstone too
)

// next returns the step that is due. It holds every transition but those that a user or a worker asks for.
func next(s State, now time.Time, ages Ages) step {
	var silent time.Duration
	if s.reservation != nil {
		silent = now.Sub(s.reservation.record.Time)
	}
	patience := ages.Upload
	if s.open {
		patience = ages.Writer
	}
	switch {
	case s.Phase == Uploading && silent > ages.Upload:
		return giveUp
	case s.Phase == Deleted && silent > ages.Upload:
		return purge // by now no worker writes to it any more
	case s.Phase == Uploading, s.Phase == Deleted:
		return wait
	case s.transient && silent > ages.Upload:
		return giveUp // its client has gone
	case s.transient && s.Phase == Complete:
		return wait // its client keeps its reservation to the end
	case s.Phase == Complete && (s.reservation != nil || !s.saved):
		return release
	case s.Phase == Complete:
		return wait
	case s.Phase == Aborted:
		return settle
	case s.Phase == Writing && silent > patience:
		return launch
	case s.unsaved >= threshold.CheckpointOutcomes && !s.transient:
		return checkpoint
	case s.Progress.Settled() < s.Jobs && now.Sub(s.Progress.SeqTime) > ages.Quiet && (s.open || s.Phase == Started):
		return reissue
	}
	return wait
}

// take takes a step. The run is nil for one that needs no root.
func (s *Store) take(ctx context.Context, due step, r *Run, state State) error {
	switch due {
	case giveUp:
		return s.giveUp(ctx, state.reservation)
	case launch:
		if err := r.standAlone(ctx); err != nil {
			return err
		}
		return s.replaceReservation(ctx, state.reservation, stored)
	case checkpoint:
		return r.save(ctx, state.Progress)
	case reissue:
		return r.reissue(ctx, state)
	case settle:
		return r.settle(ctx, state)
	case release:
		return r.release(ctx, state)
	case purge:
		return s.purgeAll(ctx, state.reservation.head)
	}
	return nil
}

// Advance settles an aborted run, and frees the reservation of a complete one. It leaves what takes time to come due to Reconcile.
func (r *Run) Advance(ctx context.Context) (State, error) {
	// Workers may still win some batches of an aborted run with a split, so it can take several rounds.
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		state, err := r.State(ctx)
		if err != nil {
			return state, err
		}
		due := next(state, time.Time{}, r.store.Ages)
		if err := r.store.take(ctx, due, r, state); err != nil || due != settle {
			return state, err
		}
		if err := records.Sleep(ctx, pause); err != nil {
			return state, err
		}
	}
}

// replaceReservation changes a reservation's state, or returns ErrTaken if its writer has woken.
func (s *Store) replaceReservation(ctx context.Context, res *decoded[reservation], state reservationState) error {
	changed := res.head
	changed.State = state
	_, err := records.Swap(ctx, s.Records, records.Draft[reservation]{Subject: res.record.Subject, Head: changed}, res.record.Seq)
	return err
}

func (s *Store) giveUp(ctx context.Context, res *decoded[reservation]) error {
	// With no room for a tombstone, the missing reservation tells the writer just as well.
	if err := s.replaceReservation(ctx, res, tombstone); err != nil && !errors.Is(err, records.ErrFull) {
		return err
	}
	return s.purgeAll(ctx, res.head)
}

// all is the jobs of a closed run.
func (r *Root) all() records.Range { return records.Range{Last: r.Jobs - 1} }

// standAlone starts a closed run or seals an open one, after which it needs no writer.
func (r *Run) standAlone(ctx context.Context) error {
	if r.Root.Open() {
		return r.seal(ctx)
	}
	return r.store.publish(ctx, r.Root.Lane(), Ticket{Run: r.Root.ID}, r.Root.all())
}

// Restart publishes the first ticket of an unfinished, closed run, whose submitter may have died before that.
func (r *Run) Restart(ctx context.Context) error {
	state, err := r.State(ctx)
	if err != nil || state.Phase == Complete {
		return err
	}
	if err := r.Access.Results.Make(); err != nil {
		return err
	}
	return r.standAlone(ctx)
}

func (r *Run) save(ctx context.Context, p Progress) error {
	err := records.Put(ctx, r.store.Records, records.Draft[Progress]{Subject: r.Root.Key.Checkpoint(), Key: r.Root.Key, Head: p})
	if errors.Is(err, records.ErrFull) {
		return nil // a checkpoint only saves time
	}
	return err
}

func (r *Run) release(ctx context.Context, state State) error {
	_ = r.removeOrphans(ctx)      // else a fetch or a worker does
	_ = r.removeDeadPartials(ctx) // else they go with the run
	if state.reservation != nil {
		if err := r.store.free(ctx, *state.reservation); err != nil {
			return err
		}
	}
	return r.save(ctx, state.Progress)
}

// free removes a reservation, also one that its writer renews meanwhile. It spares a tombstone.
func (s *Store) free(ctx context.Context, res decoded[reservation]) error {
	for {
		err := s.Records.Remove(ctx, res.record)
		if err != nil || res.head.State != writing {
			return err
		}
		res.head, res.record, err = records.Read[reservation](ctx, s.Records, res.record.Subject)
		if errors.Is(err, records.ErrMissing) {
			return nil
		}
		if err != nil || res.head.State == tombstone {
			return err
		}
	}
}

// Abort gives every unfinished job a failure: this one, or that of an earlier abort.
func (r *Run) Abort(ctx context.Context, f *Fault) error {
	state, err := r.State(ctx)
	if err != nil || state.Phase == Complete {
		return err
	}
	abort := records.Draft[*Fault]{Subject: r.Root.Key.Abort(), Key: r.Root.Key, Head: f}
	if err := records.Urgently(ctx, r.store.Records, abort, records.Ensure); err != nil {
		return err
	}
	if _, err := r.Advance(ctx); !errors.Is(err, records.ErrFull) {
		return err
	}
	return nil // the abort is stored; workers and readers settle it once there is room
}

// Fetched starts a complete run's retention.
func (r *Run) Fetched(ctx context.Context) error {
	state, err := r.Advance(ctx)
	if err != nil {
		return err
	}
	if state.Phase != Complete {
		return fmt.Errorf("run %s is not complete", r.Root.ID)
	}
	if err := r.removeOrphans(ctx); err != nil {
		return err
	}
	// Nothing needs the tickets now, and the first worker of a queue would have to look at each.
	streams, lane := r.store.Records, r.Root.Lane()
	if err := errors.Join(streams.Purge(ctx, lane.WithReroutes().Cuts()), streams.DropQueue(ctx, lane)); err != nil {
		return err
	}
	inputs, err := r.inputBytes(ctx)
	if err != nil {
		return err
	}
	fetched := fetchedMarker{r.Root.ID, r.Root.Key, inputs + r.Root.StoredResults(state.Progress.Bytes)}
	return records.Urgently(ctx, streams, records.Draft[fetchedMarker]{Subject: r.Root.Key.Fetched(), Head: fetched}, records.Put)
}
