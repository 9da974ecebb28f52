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
	Uploading Phase = iota // it has a reservation, and lacks its root or, if it is fed, some inputs
	Writing                // it has a root, and its writer has yet to start or seal it
	Started                // it needs only workers
	Aborted                // it was cancelled or cannot be run, and has jobs to be given that failure
	Complete               // every job has its outcome
	Deleted
)

// State is all that decides what becomes of a run.
type State struct {
	Phase    Phase
	Jobs     int64
	Sealed   bool // no more jobs can come
	Progress Progress
	Abort    *Fault // that of all jobs which were unfinished when it was stored

	open        bool // see Root.Open
	transient   bool
	reservation *decoded[reservation] // nil without one
	unsaved     int64                 // records counted beyond the checkpoint
	saved       bool                  // the checkpoint says that the run is complete
}

// unsettledShare is the part of so many bytes of all jobs that falls to those without an outcome.
func (s *State) unsettledShare(bytes int64) int64 {
	return int64(float64(bytes) * float64(s.Jobs-s.Progress.Settled()) / float64(max(s.Jobs, 1)))
}

// State reads where the run stands. For a deleted run it returns ErrDeleted.
func (r *Run) State(ctx context.Context) (State, error) {
	s, err := r.standing(ctx)
	if err != nil {
		return s, err
	}
	checkpoint, _, err := records.Read[Progress](ctx, r.store.Records, r.Root.Key.Checkpoint())
	if beyondUs(err) {
		checkpoint = Progress{}
	} else if err != nil {
		return s, err
	}
	if _, _, err := r.Count(ctx); err != nil {
		return s, err
	}
	s.Progress = checkpoint
	s.saved = checkpoint.Seq > 0 && r.covers(&checkpoint)
	if !s.saved {
		s.Progress = r.recall(checkpoint)
		if err := r.catchUp(ctx, &s.Progress, nil); err != nil {
			return s, err
		}
		r.remember(&s.Progress)
		s.unsaved = s.Progress.Records - checkpoint.Records
	}
	if r.covers(&s.Progress) {
		s.Phase = Complete
	}
	s.Jobs, s.Sealed = r.Jobs()
	s.Jobs = max(s.Jobs, s.Progress.Settled())
	return s, nil
}

// Begun reports whether a worker has taken some of the jobs of a run in this state.
func (r *Run) Begun(ctx context.Context, s State) (bool, error) {
	if s.Phase == Complete || !s.Progress.Started.IsZero() {
		return true, nil
	}
	return r.store.Records.Taken(ctx, r.Root.Lane())
}

// standing is the part of State that needs no outcome to be counted. It never says Complete.
func (r *Run) standing(ctx context.Context) (State, error) {
	s := State{Phase: Started, open: r.Root.Open(), transient: r.Root.Transient}
	res, record, err := records.Read[reservation](ctx, r.store.Records, r.Root.Key.Reservation())
	switch {
	case beyondUs(err): // the run is complete, or long deleted
		err = r.exists(ctx)
	case err == nil && res.State == tombstone:
		err = ErrDeleted
	case err == nil:
		s.reservation = &decoded[reservation]{record, res}
	}
	if err != nil {
		return s, err
	}
	if r.Root.Transient {
		if err := r.inMemory(ctx); err != nil {
			return s, err
		}
	}
	if s.reservation != nil && res.State == writing {
		s.Phase = Writing
		if _, err := r.Hash(ctx); errors.Is(err, ErrUnfed) {
			s.Phase = Uploading
		} else if err != nil {
			return s, err
		}
	}
	abort, _, err := records.Read[Fault](ctx, r.store.Records, r.Root.Key.Abort())
	switch {
	case errors.Is(err, records.ErrMissing):
		return s, nil
	case beyondUs(err):
		abort = Fault{string(executor.Cancelled), "the run was aborted: " + err.Error()}
	case err != nil:
		return s, err
	}
	s.Phase, s.Abort = Aborted, &abort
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

// Aborted returns the failure that the run was aborted with, nil if it goes on, or ErrDeleted.
func (r *Run) Aborted(ctx context.Context) (*Fault, error) {
	s, err := r.standing(ctx)
	return s.Abort, err
}

// stateOf is State for whoever knows a run only by its reservation. Without a root there is no Run.
func (s *Store) stateOf(ctx context.Context, res decoded[reservation]) (*Run, State, error) {
	gone := State{Phase: Deleted, reservation: &res, transient: res.head.Key.Transient()}
	if res.head.State == tombstone {
		return nil, gone, nil
	}
	r, err := s.RunOf(ctx, res.head.ID, res.head.Key)
	if errors.Is(err, ErrDeleted) {
		if res.head.State == writing {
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
