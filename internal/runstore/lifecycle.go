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
	giveUp          // doom an upload, or a transient run
	launch          // start or seal the run in its writer's place
	checkpoint      // save the tally
	reissue         // give tickets to the jobs that have lost theirs
	settle          // give unfinished jobs the halt's failure
	release         // save the last tally, and free the hold
	purge           // remove all records, the tombstone too
)

// next returns the step that is due. It holds every transition but those that a user or a worker asks for.
func next(s State, now time.Time, ages Ages) step {
	var silent time.Duration
	if s.hold != nil {
		silent = now.Sub(s.hold.record.Time)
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
		return wait // its client holds it to the end
	case s.Phase == Complete && (s.hold != nil || !s.saved):
		return release
	case s.Phase == Complete:
		return wait
	case s.Phase == Halted:
		return settle
	case s.Phase == Writing && silent > patience:
		return launch
	case s.unsaved >= threshold.CheckpointOutcomes && !s.transient:
		return checkpoint
	case s.Tally.Settled() < s.Jobs && now.Sub(s.Tally.SeqTime) > ages.Quiet && (s.open || s.Phase == Started):
		return reissue
	}
	return wait
}

// take takes a step. The run is nil for one that needs no root.
func (s *Store) take(ctx context.Context, due step, r *Run, state State) error {
	switch due {
	case giveUp:
		return s.giveUp(ctx, state.hold)
	case launch:
		if err := r.standAlone(ctx); err != nil {
			return err
		}
		return s.replaceHold(ctx, state.hold, stored)
	case checkpoint:
		return r.save(ctx, state.Tally)
	case reissue:
		return r.reissue(ctx, state)
	case settle:
		return r.settle(ctx, state)
	case release:
		return r.release(ctx, state)
	case purge:
		return s.purgeAll(ctx, state.hold.head)
	}
	return nil
}

// Advance settles a halted run, and frees the hold of a complete one. It leaves what takes time to come due to Tidy.
func (r *Run) Advance(ctx context.Context) error {
	_, err := r.advance(ctx)
	return err
}

func (r *Run) advance(ctx context.Context) (State, error) {
	// Workers may still win some batches of a halted run with a split, so it can take several rounds.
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

// replaceHold changes a hold's state, or returns ErrTaken if its writer has woken.
func (s *Store) replaceHold(ctx context.Context, h *decoded[hold], state holdState) error {
	changed := h.head
	changed.State = state
	_, err := records.Swap(ctx, s.Records, records.Draft[hold]{Subject: h.record.Subject, Head: changed}, h.record.Seq)
	return err
}

func (s *Store) giveUp(ctx context.Context, h *decoded[hold]) error {
	// With no room for a tombstone, the missing hold tells the writer just as well.
	if err := s.replaceHold(ctx, h, doomed); err != nil && !errors.Is(err, records.ErrFull) {
		return err
	}
	return s.purgeAll(ctx, h.head)
}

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
	if err := r.Reach.Results.Make(); err != nil {
		return err
	}
	return r.standAlone(ctx)
}

func (r *Run) save(ctx context.Context, t Tally) error {
	err := records.Put(ctx, r.store.Records, records.Draft[Tally]{Subject: r.Root.Key.Checkpoint(), Key: r.Root.Key, Head: t})
	if errors.Is(err, records.ErrFull) {
		return nil // a checkpoint only saves time
	}
	return err
}

func (r *Run) release(ctx context.Context, state State) error {
	_ = r.removeStrays(ctx) // else a fetch or a worker does
	if state.hold != nil {
		if err := r.store.Records.Remove(ctx, state.hold.record); err != nil {
			return err
		}
	}
	return r.save(ctx, state.Tally)
}

// Halt gives every unfinished job a failure: this one, or that of an earlier halt.
func (r *Run) Halt(ctx context.Context, f *Fault) error {
	state, err := r.State(ctx)
	if err != nil || state.Phase == Complete {
		return err
	}
	halt := records.Draft[*Fault]{Subject: r.Root.Key.Halt(), Key: r.Root.Key, Head: f}
	if err := records.Urgently(ctx, r.store.Records, halt, records.Ensure); err != nil {
		return err
	}
	if err := r.Advance(ctx); !errors.Is(err, records.ErrFull) {
		return err
	}
	return nil // the halt is stored; workers and readers settle it once there is room
}

// Fetched starts a complete run's retention.
func (r *Run) Fetched(ctx context.Context) error {
	state, err := r.advance(ctx)
	if err != nil {
		return err
	}
	if state.Phase != Complete {
		return fmt.Errorf("run %s is not complete", r.Root.ID)
	}
	if err := r.removeStrays(ctx); err != nil {
		return err
	}
	// Nothing needs the tickets now, and the first worker of a queue would have to look at each.
	streams, lane := r.store.Records, r.Root.Lane()
	if err := errors.Join(streams.Purge(ctx, lane.WithDetours().Cuts()), streams.DropQueue(ctx, lane)); err != nil {
		return err
	}
	inputs, err := r.inputBytes(ctx)
	if err != nil {
		return err
	}
	fetched := receipt{r.Root.ID, r.Root.Key, inputs + r.Root.StoredResults(state.Tally.Bytes)}
	return records.Urgently(ctx, streams, records.Draft[receipt]{Subject: r.Root.Key.Fetched(), Head: fetched}, records.Put)
}
