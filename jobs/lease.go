package jobs

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// lease keeps a run's hold fresh while this process writes the run. A hold
// that goes stale tells the fleet to finish or remove what was written.
type lease struct {
	client  *Client
	stop    context.CancelFunc
	renewer sync.WaitGroup

	mu   sync.Mutex
	hold hold
	seq  uint64

	// An open run asks for room as it grows. These belong to its sender.
	credit  int64 // bytes granted and not yet spent
	results int64 // bytes that all its jobs so far will give
}

func (c *Client) lease(ctx context.Context, r *root) *lease {
	l := &lease{client: c, hold: hold{ID: r.ID, Key: r.Key, State: writing}}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.renewer.Go(func() {
		for store.Sleep(ctx, c.ages.upload/6) == nil {
			_ = l.update(ctx, func(*hold) {}) // the writer meets a lasting error at its own next update
		}
	})
	return l
}

// update stores a change to the hold, unless another process has doomed it.
func (l *lease) update(ctx context.Context, change func(*hold)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.hold)
	subject := l.hold.Key.Hold()
	for {
		seq, err := store.Swap(ctx, l.client.store, store.Draft[hold]{Subject: subject, Head: l.hold}, l.seq)
		if !errors.Is(err, store.ErrTaken) {
			if err == nil {
				l.seq = seq
			}
			return err
		}
		// An answer was lost, or the fleet took this writer for dead.
		current, record, err := store.Read[hold](ctx, l.client.store, subject)
		if errors.Is(err, store.ErrMissing) || err == nil && current.State == doomed {
			return fmt.Errorf("run %s, while it was being written: %w", l.hold.ID, ErrDeleted)
		}
		if err != nil {
			return err
		}
		l.seq = record.Seq
	}
}

// reserve claims room, and then sees whether it is there. In that order, two
// submitters cannot both be given the last of it.
func (l *lease) reserve(ctx context.Context, size Summary, spare string) error {
	claim := func(h *hold) { h.Need = size.InputBytes + size.OutputBytes }
	err := l.update(ctx, claim)
	if err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	if roomErr := l.client.makeRoom(ctx, l.hold.ID, l.hold.Key, size, spare); roomErr != nil || err == nil {
		return roomErr
	}
	return l.update(ctx, claim)
}

// creditStep is how much room an open run asks for beyond its need, so that it seldom has to ask.
const creditStep = 64 << 20

// spend accounts for an open run's next segment, whose inputs are already
// uploaded. size.Jobs counts the run's jobs with it.
func (l *lease) spend(ctx context.Context, r *Run, size Summary) error {
	l.results += size.OutputBytes
	if l.credit -= size.InputBytes + size.OutputBytes; l.credit >= 0 {
		return nil
	}
	t, _, err := r.tally(ctx)
	if err != nil {
		return err
	}
	unwritten := max(size.OutputBytes, int64(float64(l.results)*(1-float64(t.covered())/float64(size.Jobs))))
	step := min(creditStep, max(16*(size.InputBytes+size.OutputBytes), l.results, 1<<20))
	for _, l.credit = range []int64{step, 0} {
		err = l.reserve(ctx, Summary{InputBytes: size.InputBytes + l.credit, OutputBytes: unwritten}, "")
		if !errors.Is(err, ErrFull) {
			break
		}
	}
	return err
}

func (l *lease) halt() {
	l.stop()
	l.renewer.Wait()
}

// finish starts a closed run or seals an open one, after which it needs no writer.
func (l *lease) finish(ctx context.Context, r *Run) error {
	l.halt()
	if err := r.standAlone(ctx); err != nil {
		return err
	}
	err := l.update(ctx, func(h *hold) { h.State = stored })
	if errors.Is(err, ErrDeleted) { // the hold of a run that is already complete is gone too
		_, err = l.client.runOf(ctx, r.root.ID, r.root.Key)
	}
	return err
}

// confirm makes sure that the fleet did not give up on the upload before it could
// see the root. A second submitter may have completed the run, which frees its hold too.
func (l *lease) confirm(ctx context.Context, r *Run) error {
	err := l.update(ctx, func(*hold) {})
	if errors.Is(err, ErrDeleted) {
		if _, complete, err := r.tally(ctx); err != nil || complete {
			return err
		}
	}
	return err
}

// launch is finish for a run whose caller takes an error to mean that there is no run.
func (l *lease) launch(ctx context.Context, r *Run) (*Run, error) {
	if err := l.finish(ctx, r); err != nil {
		l.abandon(ctx, &r.root)
		return nil, err
	}
	return r, nil
}

func (r *Run) standAlone(ctx context.Context) error {
	if err := r.seal(ctx); err != nil {
		return err
	}
	return r.start(ctx)
}

// abandon frees what was written. What it cannot free, the fleet does once the hold is stale.
func (l *lease) abandon(ctx context.Context, r *root) {
	l.halt()
	ctx, cancel := detach(ctx)
	defer cancel()
	if l.client.erase(ctx, r.ID, r.Key) == nil {
		_ = l.client.store.Purge(ctx, r.Key.Hold())
	}
}
