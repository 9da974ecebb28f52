package runstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A fed run begins while its submitter still decodes inputs. Its root promises
// them, and its jobs are split into batches from the start. A batch gets its
// ticket once it has its inputs. Until the last has, the run is only an upload:
// it is removed if its submitter fails or dies, and it evicts no other run.

// ErrUnfed means that a run ended early, and lacks inputs.
var ErrUnfed = errors.New("it ended before all of its inputs were stored; submit it again")

// all is the jobs of a closed run.
func (r *Root) all() records.Range { return records.Range{Last: r.Jobs - 1} }

// beginFeed stores the split into batches, and lets others see that this process lives.
func (l *Lease) beginFeed(ctx context.Context, batches []records.Range) error {
	key := l.root.Key
	feeder, err := l.store.Conn.NATS.Subscribe(key.Feeder(), func(m *nats.Msg) {
		_ = m.Respond(nil) // the asker times out
	})
	if err != nil {
		return err
	}
	context.AfterFunc(l.held, func() { _ = feeder.Unsubscribe() })
	split := records.Draft[Outcome]{Subject: key.Outcome(l.root.all()), Key: key, Head: Outcome{Children: batches}}
	return records.Ensure(ctx, l.store.Records, split)
}

// StartBatch gives a ticket to a batch that has its inputs. It returns ErrUnfed if the run has been aborted.
func (l *Lease) StartBatch(ctx context.Context, batch records.Range) error {
	if abort, err := l.Run.Aborted(ctx); err != nil || abort != nil {
		return cmp.Or(err, ErrUnfed)
	}
	return l.store.publish(ctx, l.root.Lane(), Ticket{Run: l.root.ID}, batch)
}

// EndFeed says that all inputs are stored, and starts the last batch. From then on the run needs no submitter.
func (l *Lease) EndFeed(ctx context.Context, hash string, last records.Range) error {
	err := l.uploaded(ctx)
	if errors.Is(err, ErrDeleted) { // a run that was aborted has no reservation either
		return cmp.Or(l.Run.exists(ctx), ErrUnfed)
	}
	if err != nil {
		return err
	}
	if err := records.Ensure(ctx, l.store.Records, records.Draft[string]{Subject: l.root.Key.Fed(), Head: hash}); err != nil {
		return err
	}
	return l.store.publish(ctx, l.root.Lane(), Ticket{Run: l.root.ID}, last)
}

// Hash returns the hash of the run's content, or ErrUnfed while it lacks inputs.
func (r *Run) Hash(ctx context.Context) (string, error) {
	if !r.Root.Fed {
		return r.Root.Hash, nil
	}
	hash, _, err := records.Read[string](ctx, r.store.Records, r.Root.Key.Fed())
	if errors.Is(err, records.ErrMissing) {
		return "", fmt.Errorf("run %s: %w", r.Root.ID, ErrUnfed)
	}
	return hash, err
}

// RunToRepeat is Run for whoever would submit under an id. It waits for a run that
// is being fed. One that nobody feeds any more gives way, like any unfinished upload.
func (s *Store) RunToRepeat(ctx context.Context, id string) (*Run, error) {
	for {
		r, err := s.Run(ctx, id)
		if err != nil || !r.Root.Fed {
			return r, err
		}
		// A feeder leaves only after it has stored the hash, so they are asked in this order.
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, silent := s.Conn.NATS.RequestWithContext(asking, r.Root.Key.Feeder(), nil)
		cancel()
		if _, err := r.Hash(ctx); !errors.Is(err, ErrUnfed) {
			return r, err
		}
		if silent != nil {
			err = r.Delete(ctx)
		} else {
			err = records.Sleep(ctx, 200*time.Millisecond)
		}
		if err != nil {
			return nil, err
		}
	}
}
