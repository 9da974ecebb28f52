package runstore

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Phase is where a run stands. A run goes through them in this order, and may skip some.
type Phase int

// The phases.
const (
	Uploading Phase = iota // it has a hold, and lacks its root or some inputs
	Writing                // it has a root, and its writer has yet to start or seal it
	Started                // it needs only workers
	Halted                 // it was cancelled or cannot be run, and has jobs to be given that failure
	Complete               // every job has its outcome
	Deleted
)

// State is all that decides what becomes of a run.
type State struct {
	Phase  Phase
	Jobs   int64
	Sealed bool // no more jobs can come
	Tally  Tally
	Halt   *Fault // that of all jobs which were unfinished when it was stored

	open      bool // see Root.Open
	transient bool
	hold      *decoded[hold] // nil without one
	unsaved   int64          // records counted beyond the checkpoint
	saved     bool           // the checkpoint says that the run is complete
}

// State reads where the run stands. For a deleted run it returns ErrDeleted.
func (r *Run) State(ctx context.Context) (State, error) {
	s, err := r.standing(ctx)
	if err != nil {
		return s, err
	}
	checkpoint, _, err := records.Read[Tally](ctx, r.store.Records, r.Root.Key.Checkpoint())
	if beyondUs(err) {
		checkpoint, err = Tally{}, nil
	}
	if err == nil {
		_, _, err = r.Count(ctx)
	}
	if err != nil {
		return s, err
	}
	s.Tally = checkpoint
	s.saved = checkpoint.Seq > 0 && r.covers(&checkpoint)
	if !s.saved {
		s.Tally = r.recall(checkpoint)
		if err := r.catchUp(ctx, &s.Tally, nil); err != nil {
			return s, err
		}
		r.remember(&s.Tally)
		s.unsaved = s.Tally.Records - checkpoint.Records
	}
	if r.covers(&s.Tally) {
		s.Phase = Complete
	}
	s.Jobs, s.Sealed = r.Jobs()
	s.Jobs = max(s.Jobs, s.Tally.Settled())
	return s, nil
}

// Begun reports whether a worker has taken some of the jobs of a run in this state.
func (r *Run) Begun(ctx context.Context, s State) (bool, error) {
	if s.Phase == Complete || !s.Tally.Started.IsZero() {
		return true, nil
	}
	return r.store.Records.Taken(ctx, r.Root.Lane())
}

// standing is the part of State that needs no outcome to be counted. It never says Complete.
func (r *Run) standing(ctx context.Context) (State, error) {
	s := State{Phase: Started, open: r.Root.Open(), transient: r.Root.Transient}
	h, record, err := records.Read[hold](ctx, r.store.Records, r.Root.Key.Hold())
	switch {
	case beyondUs(err): // the run is complete, or long deleted
		err = r.exists(ctx)
	case err == nil && h.State == doomed:
		err = ErrDeleted
	case err == nil:
		s.hold = &decoded[hold]{record, h}
	}
	if err != nil {
		return s, err
	}
	if r.Root.Transient {
		if err := r.inMemory(ctx); err != nil {
			return s, err
		}
	}
	if s.hold != nil && h.State == writing {
		s.Phase = Writing
		if _, err := r.Hash(ctx); errors.Is(err, ErrUnfed) {
			s.Phase = Uploading
		} else if err != nil {
			return s, err
		}
	}
	halt, _, err := records.Read[Fault](ctx, r.store.Records, r.Root.Key.Halt())
	switch {
	case errors.Is(err, records.ErrMissing):
		return s, nil
	case beyondUs(err):
		halt = Fault{string(executor.Cancelled), "the run was halted: " + err.Error()}
	case err != nil:
		return s, err
	}
	s.Phase, s.Halt = Halted, &halt
	return s, nil
}

// exists returns ErrDeleted unless the run's id still has this very root.
func (r *Run) exists(ctx context.Context) error {
	root, err := r.store.Records.Get(ctx, records.Root(r.Root.ID))
	if errors.Is(err, records.ErrMissing) || err == nil && !root.Time.Equal(r.Created) {
		return ErrDeleted
	}
	return err
}

// Halted returns the failure that the run was halted with, nil if it goes on, or ErrDeleted.
func (r *Run) Halted(ctx context.Context) (*Fault, error) {
	s, err := r.standing(ctx)
	return s.Halt, err
}

// stateOf is State for whoever knows a run only by its hold. Without a root there is no Run.
func (s *Store) stateOf(ctx context.Context, h decoded[hold]) (*Run, State, error) {
	gone := State{Phase: Deleted, hold: &h, transient: h.head.Key.Transient()}
	if h.head.State == doomed {
		return nil, gone, nil
	}
	r, err := s.RunOf(ctx, h.head.ID, h.head.Key)
	if errors.Is(err, ErrDeleted) {
		if h.head.State == writing {
			gone.Phase = Uploading
		}
		return nil, gone, nil
	}
	if err != nil {
		return nil, gone, err
	}
	state, err := r.State(ctx)
	if errors.Is(err, ErrDeleted) && r.Root.Transient { // the broker has lost its memory
		return nil, gone, nil
	}
	return r, state, err
}
