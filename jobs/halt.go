package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Cancel gives every unfinished job the failure "cancelled", and seals an open
// run. It holds whether or not a worker is up.
func (r *Run) Cancel(ctx context.Context) error {
	err := r.halt(ctx, &fault{string(executor.Cancelled), "the run was cancelled"})
	if errors.Is(err, ErrFull) {
		return fmt.Errorf("%w, to its last byte; `submit delete` needs no room, and stops a run too", ErrFull)
	}
	return err
}

// halt gives every unfinished job a failure: this one, or that of an earlier halt.
func (r *Run) halt(ctx context.Context, f *fault) error {
	if _, complete, err := r.tally(ctx); err != nil || complete {
		return err
	}
	if err := store.Urgently(ctx, r.client.store, store.Draft[*fault]{Subject: r.root.Key.Halt(), Key: r.root.Key, Head: f}, store.Ensure); err != nil {
		return err
	}
	f, err := r.halted(ctx)
	if err == nil && f != nil {
		err = r.settle(ctx, f)
	}
	if errors.Is(err, ErrFull) {
		return nil // the halt is stored; workers and readers settle it once there is room
	}
	return err
}

// halted returns the failure that the run was halted with, nil if it goes on, or ErrDeleted.
func (r *Run) halted(ctx context.Context) (*fault, error) {
	f, _, err := store.Read[fault](ctx, r.client.store, r.root.Key.Halt())
	if errors.Is(err, store.ErrMalformed) {
		return &fault{string(executor.Cancelled), "the run was halted: " + err.Error()}, nil
	}
	if !errors.Is(err, store.ErrMissing) {
		return &f, err
	}
	h, _, err := store.Read[hold](ctx, r.client.store, r.root.Key.Hold())
	switch {
	case errors.Is(err, store.ErrMissing), errors.Is(err, store.ErrMalformed):
		_, err = r.client.runOf(ctx, r.root.ID, r.root.Key) // the run is complete or long deleted
	case err == nil && h.State == doomed:
		err = ErrDeleted
	}
	return nil, err
}

// settle stores a failure for each batch that has no outcome. Workers may still
// win some with a result or a split, so it goes on until the run is complete.
func (r *Run) settle(ctx context.Context, f *fault) error {
	if err := r.standAlone(ctx); err != nil {
		return err
	}
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		t, complete, err := r.tally(ctx)
		if err != nil || complete {
			return err
		}
		open, err := r.unsettled(ctx, t.Covered)
		if err != nil {
			return err
		}
		g, gctx := errgroup.WithContext(ctx)
		g.SetLimit(parallelWrites)
		for _, at := range open {
			g.Go(func() error { return r.client.conclude(gctx, at, failed(at.Range, f), store.Body{}) })
		}
		if err := g.Wait(); err != nil {
			return err
		}
		if _, err := r.halted(ctx); err != nil {
			return err
		}
		if err := store.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// unsettled returns the smallest tickets whose jobs are not all covered. Most
// have no outcome; a few are splits whose children a dead worker never published.
func (r *Run) unsettled(ctx context.Context, covered coverage) ([]batch, error) {
	var open []store.Ticket
	var segments []int64
	for record, err := range r.client.store.Scan(ctx, store.Query{Filter: r.root.lane().Tickets(), HeadersOnly: true}) {
		if err != nil {
			return nil, err
		}
		t, err := store.ParseTicket(record)
		if err != nil || t.Count() == 0 {
			continue
		}
		if t.Added {
			segments = append(segments, t.First)
		}
		if !covered.contains(t.Range) {
			open = append(open, t)
		}
	}
	// A child is stored after its parent.
	var chosen coverage
	var batches []batch
	for _, t := range slices.Backward(open) {
		if chosen.add(t.Range) {
			b := batch{Ticket: t, ticket: ticket{Run: r.root.ID}}
			if i, _ := slices.BinarySearch(segments, t.First+1); i > 0 {
				b.Segment = segments[i-1]
			}
			batches = append(batches, b)
		}
	}
	return batches, nil
}

// watch is what a worker last learned of whether a run goes on.
type watch struct {
	asked time.Time
	halt  *fault
	gone  bool
}

// watchEvery bounds how late a worker learns of a halt whose hint it missed.
const watchEvery = time.Second

// stopped returns why workers should stop running the run's jobs, a *Failure
// or ErrDeleted, or nil. It asks the broker only if its last answer is too old.
func (r *Run) stopped(ctx context.Context, maxAge time.Duration) (cause, err error) {
	r.mu.Lock()
	w := r.watch
	r.mu.Unlock()
	if w.halt == nil && !w.gone && time.Since(w.asked) >= maxAge {
		w.asked = time.Now()
		w.halt, err = r.halted(ctx)
		if w.gone = errors.Is(err, ErrDeleted); err != nil && !w.gone {
			return nil, err
		}
		r.mu.Lock()
		if w.asked.After(r.watch.asked) {
			r.watch = w
		}
		r.mu.Unlock()
	}
	switch {
	case w.gone:
		return ErrDeleted, nil
	case w.halt != nil:
		return w.halt.failure(), nil
	}
	return nil, nil
}

// Strata is the number of equal parts of a run that must each have a job that
// breaks its executor, with no success anywhere, before the rest is given up.
const Strata = 100

func (f *fault) charged() bool {
	return slices.Contains([]executor.Code{executor.Crashed, executor.Timeout, executor.OutOfBounds}, executor.Code(f.Code))
}

// crashes follows a run's outcomes for as long as none is a success.
type crashes struct {
	tally
	jobs []int64
}

// Hopeless reports whether jobs of the run have broken their executors and
// none has succeeded. If those jobs are spread over all of the run, it cancels the rest.
func (r *Run) Hopeless(ctx context.Context) (bool, error) {
	r.mu.Lock()
	c := crashes{r.crashes.tally, slices.Clone(r.crashes.jobs)}
	c.Covered = slices.Clone(c.Covered)
	r.mu.Unlock()
	if c.Done > 0 {
		return false, nil
	}
	for record, err := range r.client.store.Scan(ctx, store.Query{Filter: r.root.Key.Outcomes(), After: c.Seq, HeadersOnly: true}) {
		if err != nil {
			return false, err
		}
		if jobs, settles := r.countOutcome(&c.tally, record); settles && record.Header.Get(headerCharged) != "" {
			c.jobs = append(c.jobs, jobs.First)
		}
		if c.Done > 0 {
			break
		}
	}
	r.mu.Lock()
	r.crashes = c
	r.mu.Unlock()
	if c.Done > 0 || len(c.jobs) == 0 {
		return false, nil
	}
	n, sealed := r.Jobs()
	hit := map[int64]bool{}
	for _, job := range c.jobs {
		hit[job*Strata/max(n, 1)] = true
	}
	if !sealed || len(hit) < Strata {
		return true, nil
	}
	reason := fmt.Sprintf("%d jobs spread over the whole run crashed, timed out or wrote out of bounds, and none succeeded", Strata)
	return true, r.halt(ctx, &fault{string(executor.Cancelled), reason})
}
