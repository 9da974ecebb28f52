package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/jobs/internal/store"
	"github.com/clfleet/clfleet/telemetry"
)

// ages are the times after which the fleet acts on what a process left behind.
type ages struct {
	upload    time.Duration // a silent writer's upload is removed
	writer    time.Duration // a silent writer's open run is sealed
	retention time.Duration // a fetched run is deleted
}

var defaultAges = ages{upload: time.Minute, writer: 10 * time.Minute, retention: 7 * 24 * time.Hour}

// highWater is the share of the store that runs may claim. A full store
// would also refuse the splits and results that drain it.
const highWater = 0.9

// makeRoom returns nil once a run fits beside all that other runs have been
// promised. It deletes fetched runs other than spare, oldest first, if that is enough.
func (c *Client) makeRoom(ctx context.Context, id string, key store.Key, size Summary, spare string) error {
	holds, err := c.sweep(ctx)
	if err != nil {
		return err
	}
	var free int64
	short := func(promised func(hold) (int64, error)) (int64, error) {
		var others int64
		for _, h := range holds {
			if h.Key != key {
				need, err := promised(h)
				if err != nil {
					return 0, err
				}
				others += need
			}
		}
		used, limit, err := c.store.Capacity(ctx)
		free = int64(float64(limit)*highWater) - used - others
		return size.InputBytes + size.OutputBytes - free, err
	}
	missing, err := short(func(h hold) (int64, error) { return h.Need, nil })
	if err == nil && missing > 0 {
		// Holds overstate: what a run has already written is counted as used too.
		missing, err = short(func(h hold) (int64, error) { return c.unwritten(ctx, h, id) })
	}
	if err == nil && missing > 0 {
		missing, err = c.evict(ctx, missing, spare)
	}
	if err != nil {
		return err
	}
	if missing > 0 {
		return fmt.Errorf("%w: the run needs %s (%s of inputs, %s of results) and there is room for %s; `submit delete` frees a run's storage", ErrFull,
			byteCount(size.InputBytes+size.OutputBytes), byteCount(size.InputBytes), byteCount(size.OutputBytes), byteCount(free))
	}
	return c.store.KeepReserve(ctx)
}

func byteCount(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// unwritten estimates the bytes that a run has yet to write. An unfinished
// upload under the id that is being submitted again gives way.
func (c *Client) unwritten(ctx context.Context, h hold, resubmitted string) (int64, error) {
	r, err := c.runOf(ctx, h.ID, h.Key)
	switch {
	case errors.Is(err, ErrDeleted) && h.ID == resubmitted:
		return 0, c.erase(ctx, h.ID, h.Key)
	case errors.Is(err, ErrDeleted), errors.Is(err, store.ErrMalformed), err == nil && h.State == writing:
		return h.Need, nil
	case err != nil:
		return 0, err
	}
	t, _, err := r.tally(ctx)
	n, _ := r.Jobs()
	return int64(float64(h.Need) * float64(n-t.covered()) / float64(max(n, 1))), err
}

// evict deletes the oldest fetched runs that together free the missing bytes,
// or none if all of them would not. It returns what is still missing.
func (c *Client) evict(ctx context.Context, missing int64, spare string) (int64, error) {
	var oldest []receipt
	for r, err := range scan[receipt](ctx, c, store.Any.Fetched()) {
		if err != nil {
			return 0, err
		}
		if r.head.ID != spare {
			oldest, missing = append(oldest, r.head), missing-r.head.Bytes
		}
		if missing <= 0 {
			break
		}
	}
	if missing > 0 {
		return missing, nil
	}
	for _, r := range oldest {
		if err := c.erase(ctx, r.ID, r.Key); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// Fetched says that the caller has all of a complete run's results. The run
// can then be replayed for seven days, or until its room is needed.
func (r *Run) Fetched(ctx context.Context) error {
	t, complete, err := r.tally(ctx)
	if err != nil {
		return err
	}
	if !complete {
		return fmt.Errorf("run %s is not complete", r.root.ID)
	}
	// Nothing needs the tickets now, and the first worker of a queue would have to look at each.
	s, lane := r.client.store, r.root.lane()
	if err := errors.Join(s.Purge(ctx, lane.Cuts()), s.DropQueue(ctx, lane)); err != nil {
		return err
	}
	inputs, err := r.inputBytes(ctx)
	if err != nil {
		return err
	}
	return store.Urgently(ctx, r.client.store, store.Draft[receipt]{Subject: r.root.Key.Fetched(), Head: receipt{r.root.ID, r.root.Key, inputs + t.Bytes}}, store.Put)
}

// Delete stops a run and frees its storage. Its id can then be used again.
func (r *Run) Delete(ctx context.Context) error {
	return r.client.erase(ctx, r.root.ID, r.root.Key)
}

// erase removes all records of a key but its tombstone. That stays for a while,
// so that a sweep finishes an erase that was cut short, and removes what workers wrote late.
func (c *Client) erase(ctx context.Context, id string, key store.Key) error {
	tombstone := store.Draft[hold]{Subject: key.Hold(), Head: hold{ID: id, Key: key, State: doomed}}
	err := store.Urgently(ctx, c.store, tombstone, store.Put)
	if err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	if purgeErr := c.purge(ctx, id, key); purgeErr != nil || err == nil {
		return purgeErr
	}
	if err := store.Urgently(ctx, c.store, tombstone, store.Put); !errors.Is(err, ErrFull) {
		return err
	}
	return c.store.Purge(ctx, key.Hold()) // without it, workers look for the root
}

func (c *Client) purge(ctx context.Context, id string, key store.Key) error {
	r, record, err := store.Read[root](ctx, c.store, store.Root(id))
	switch {
	case err == nil && r.Key == key:
		err = errors.Join(c.store.Remove(ctx, record), c.store.DropQueue(ctx, r.lane()))
		// A caller's own trace may hold other runs too.
		if run := (&Run{root: r}); r.OwnTrace && run.TraceID().IsValid() {
			err = errors.Join(err, telemetry.Purge(ctx, c.conn, run.TraceID()))
		}
	case errors.Is(err, store.ErrMissing), errors.Is(err, store.ErrMalformed):
		err = nil
	}
	if err != nil {
		return err
	}
	c.store.Interrupt(key)
	return c.store.Purge(ctx, store.Lane{Queue: "*", Priority: "*", Key: key}.Tickets(), key.Data(), key.State(), key.Fetched())
}
