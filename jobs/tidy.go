package jobs

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// TidyEvery is how often a worker should call Tidy.
const TidyEvery = 30 * time.Second

// Tidy finishes or removes what dead writers left, frees the holds of runs that
// are complete, and deletes fetched runs past their retention. Workers take
// turns: the call does nothing if another has just made it. Submitting a run
// tidies too, so a store without standing workers is looked after.
func (c *Client) Tidy(ctx context.Context) error {
	now, err := c.store.Now(ctx)
	if err != nil {
		return err
	}
	var seq uint64
	switch last, err := c.store.Get(ctx, store.Tidied); {
	case err == nil && now.Sub(last.Time) < c.ages.upload/4:
		return nil
	case err == nil:
		seq = last.Seq
	case !errors.Is(err, store.ErrMissing):
		return err
	}
	if _, err := store.Swap(ctx, c.store, store.Draft[bool]{Subject: store.Tidied}, seq); errors.Is(err, store.ErrTaken) {
		return nil
	}
	_, err = c.Unfinished(ctx)
	return err
}

// decoded is a control record with its head.
type decoded[H interface{ valid() bool }] struct {
	*store.Record
	head H
}

func (h hold) valid() bool    { return ValidID(h.ID) == nil && store.ValidToken(string(h.Key)) }
func (r receipt) valid() bool { return ValidID(r.ID) == nil && store.ValidToken(string(r.Key)) }

// scan yields control records, oldest first, and leaves alone those that this release cannot read.
func scan[H interface{ valid() bool }](ctx context.Context, c *Client, filter string) iter.Seq2[decoded[H], error] {
	return func(yield func(decoded[H], error) bool) {
		for record, err := range c.store.Scan(ctx, store.Query{Filter: filter}) {
			if err != nil {
				yield(decoded[H]{}, err)
				return
			}
			if head, _, err := store.Decode[H](ctx, record); err == nil && head.valid() && !yield(decoded[H]{record, head}, nil) {
				return
			}
		}
	}
}

// sweep acts on all that has grown too old, and returns the holds of the runs that remain.
func (c *Client) sweep(ctx context.Context) (live []hold, err error) {
	now, err := c.store.Now(ctx)
	if err != nil {
		return nil, err
	}
	for h, err := range scan[hold](ctx, c, store.Any.Hold()) {
		if err == nil && h.head.State != stored && now.Sub(h.Time) > c.ages.upload {
			h.head, err = c.takeOver(ctx, h, now.Sub(h.Time))
		}
		if err != nil {
			return nil, err
		}
		if h.head.State != doomed {
			live = append(live, h.head)
		}
	}
	for r, err := range scan[receipt](ctx, c, store.Any.Fetched()) {
		if err != nil {
			return nil, err
		}
		if now.Sub(r.Time) <= c.ages.retention {
			break
		}
		if err := c.erase(ctx, r.head.ID, r.head.Key); err != nil {
			return nil, err
		}
	}
	return live, nil
}

// takeOver does what the silent writer of a hold would have done next.
func (c *Client) takeOver(ctx context.Context, stale decoded[hold], silent time.Duration) (hold, error) {
	h := stale.head
	if h.State == writing {
		r, err := c.runOf(ctx, h.ID, h.Key)
		switch {
		case errors.Is(err, ErrDeleted):
			h.State, err = doomed, nil
		case errors.Is(err, store.ErrMalformed), err == nil && r.root.Jobs == 0 && silent < c.ages.writer:
			return h, nil
		case err == nil:
			h.State, err = stored, r.standAlone(ctx)
		}
		if err == nil {
			stale.Seq, err = store.Swap(ctx, c.store, store.Draft[hold]{Subject: stale.Subject, Head: h}, stale.Seq)
		}
		switch {
		case errors.Is(err, store.ErrTaken), errors.Is(err, ErrFull) && h.State == stored:
			return stale.head, nil // the writer woke, or this must wait for room
		case errors.Is(err, ErrFull):
			// With no room for a tombstone, the missing hold tells the writer just as well.
		case err != nil || h.State == stored:
			return h, err
		}
	}
	if err := c.purge(ctx, h.ID, h.Key); err != nil {
		return h, err
	}
	return h, c.store.Purge(ctx, h.Key.Hold())
}
