package runstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Upload is a run to be stored.
type Upload struct {
	Root *Root // without its key
	Size Size
	// Body stores all that the root needs under its key, and returns the root's body.
	Body func(context.Context, records.Key) (records.Body, error)
	// Rehearse, if set, returns the error that Body would find in the inputs. It is
	// called only where other runs must be deleted before Body can be.
	Rehearse func() error
	// OwnInputs says that this process's user gave the paths of the body's files in place.
	OwnInputs bool
}

// A Lease keeps a run's reservation fresh while this process writes the run. A reservation
// that goes stale tells the fleet to finish or remove what was written.
type Lease struct {
	Run *Run

	store *Store
	root  *Root
	size  Size
	stop  context.CancelCauseFunc
	held  context.Context
	// A transient run's reservation is renewed until End, and any other's until Drop.
	alive   context.Context
	die     context.CancelFunc
	renewer sync.WaitGroup
	vacate  []func() // what End undoes
	ending  sync.Once

	mu          sync.Mutex
	reservation reservation
	seq         uint64

	// These belong to the writer.
	evicted []string
	credit  int64 // bytes granted to an open run and not yet spent
	results int64 // bytes that all its jobs so far will give
}

// Create makes room for a run, uploads it and stores its root, or returns
// records.ErrTaken where the id is in use. The caller ends the lease.
func (s *Store) Create(ctx context.Context, u Upload) (*Lease, error) {
	u.Root.Key = records.NewKey()
	if u.Root.Transient {
		u.Root.Key = records.NewTransientKey()
	}
	l := &Lease{store: s, root: u.Root, size: u.Size, reservation: reservation{ID: u.Root.ID, Key: u.Root.Key, State: writing}}
	l.alive, l.die = context.WithCancel(context.WithoutCancel(ctx))
	l.held, l.stop = context.WithCancelCause(l.alive)
	l.renewer.Go(l.renew)
	if err := l.create(ctx, u); err != nil {
		l.Rollback(ctx)
		return nil, err
	}
	return l, nil
}

func (l *Lease) create(ctx context.Context, u Upload) error {
	room, err := l.reserve(ctx, u.Size)
	if err != nil {
		return err
	}
	if room.first && u.Rehearse != nil {
		if err := u.Rehearse(); err != nil {
			return err
		}
	}
	if room.first {
		if err := l.evict(ctx, &room); err != nil {
			return err
		}
	}
	if err := l.makeFolder(ctx, u.Size); err != nil {
		return err
	}
	body, err := u.Body(ctx, l.root.Key)
	if err != nil {
		return err
	}
	if err := l.store.prove(l.root, body, u.OwnInputs); err != nil {
		return err
	}
	// The inputs now have their room. Had this process been frozen for long, they might be gone by now.
	if err := l.update(ctx, func(res *reservation) { res.Need = min(res.Need, u.Size.Results) }); err != nil {
		return err
	}
	if err := l.storeRoot(ctx, body); err != nil {
		return err
	}
	if err := l.confirm(ctx); err != nil {
		return err
	}
	if l.root.Transient {
		l.Run.leftovers = &leftovers{}
	}
	return l.evict(ctx, &room)
}

// storeRoot makes the run exist, and sets l.Run.
func (l *Lease) storeRoot(ctx context.Context, body records.Body) error {
	draft := records.Draft[*Root]{Subject: records.Root(l.root.ID), Key: l.root.Key, Head: l.root, Body: body}
	seq, err := records.Swap(ctx, l.store.Records, draft, 0)
	if errors.Is(err, records.ErrTaken) { // by another submitter, or by a try whose answer was lost
		l.Run, err = l.store.RunOf(ctx, l.root.ID, l.root.Key)
		if errors.Is(err, ErrDeleted) {
			return records.ErrTaken
		}
		return err
	}
	if err != nil {
		return err
	}
	// Only the broker knows when that was. What a root has beyond its message is not read again.
	record, err := l.store.Records.Get(ctx, draft.Subject)
	if errors.Is(err, records.ErrMissing) || err == nil && record.Seq != seq {
		return ErrDeleted
	}
	if err != nil {
		return err
	}
	l.Run, err = l.store.newRun(*l.root, body, record.Time)
	return err
}

// Held ends when the lease does. Its cause is ErrDeleted if the reservation was taken
// away, as it is when the run is deleted or cancelled.
func (l *Lease) Held() context.Context { return l.held }

func (l *Lease) renew() {
	for records.Sleep(l.alive, l.store.Ages.Upload/6) == nil {
		// The writer meets any other lasting error at its own next update.
		if err := l.update(l.alive, func(*reservation) {}); errors.Is(err, ErrDeleted) || err != nil && l.store.Conn.NATS.IsClosed() {
			l.stop(err)
			l.die()
		}
	}
}

// update stores a change to the reservation, unless another process has made it a tombstone.
func (l *Lease) update(ctx context.Context, change func(*reservation)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.reservation)
	subject := l.reservation.Key.Reservation()
	for {
		seq, err := records.Swap(ctx, l.store.Records, records.Draft[reservation]{Subject: subject, Head: l.reservation}, l.seq)
		if err == nil {
			l.seq = seq
		}
		if !errors.Is(err, records.ErrTaken) {
			return err
		}
		// An answer was lost, or the fleet took this writer for dead.
		current, record, err := records.Read[reservation](ctx, l.store.Records, subject)
		if errors.Is(err, records.ErrMissing) || err == nil && current.State == tombstone {
			return fmt.Errorf("run %s, while it was being written: %w", l.reservation.ID, ErrDeleted)
		}
		if err != nil {
			return err
		}
		l.seq = record.Seq
	}
}

// confirm makes sure that the fleet did not give up on the upload before it could
// see the root. A second submitter may have completed the run, which frees its reservation too.
func (l *Lease) confirm(ctx context.Context) error {
	err := l.update(ctx, func(*reservation) {})
	if errors.Is(err, ErrDeleted) {
		if state, err := l.Run.State(ctx); err != nil || state.Phase == Complete {
			return err
		}
	}
	return err
}

// Drop ends the lease and leaves the run as it is, as the death of this process would.
func (l *Lease) Drop() {
	l.stop(nil)
	if !l.root.Transient {
		l.die()
		l.renewer.Wait()
	}
}

// Commit starts a closed run or seals an open one, after which it needs no writer.
func (l *Lease) Commit(ctx context.Context) error {
	l.Drop()
	if l.root.Open() { // its writer may have been away for long, and must not write into a deleted run
		if _, err := l.Run.Aborted(ctx); err != nil {
			return err
		}
	}
	if err := l.Run.standAlone(ctx); err != nil {
		return err
	}
	err := l.update(ctx, func(res *reservation) { res.State = stored })
	if errors.Is(err, ErrDeleted) { // the reservation of a run that is already complete is gone too
		return l.Run.exists(ctx)
	}
	return err
}

// Rollback frees what was written. What it cannot free, the fleet does once the reservation is stale.
func (l *Lease) Rollback(ctx context.Context) {
	l.leave()
	ctx, cancel := Detach(ctx)
	defer cancel()
	_ = l.store.ownAccess(l.root).RemoveResults(l.root.Results()) // it may have no root to say where they are
	if l.store.erase(ctx, l.root.ID, l.root.Key) == nil {
		_ = l.store.Records.Purge(ctx, l.root.Key.Reservation())
	}
}

// End deletes a transient run.
func (l *Lease) End(ctx context.Context) error {
	l.leave()
	return l.Run.Delete(ctx)
}

func (l *Lease) leave() {
	l.die()
	l.renewer.Wait()
	l.ending.Do(func() {
		for _, undo := range l.vacate {
			undo()
		}
	})
}
