package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Span is the jobs from First to Last, both included.
type Span = store.Range

// A Claim is a batch that one worker holds. The worker ends it with exactly
// one of Complete, Fail, Split and Release.
type Claim struct {
	Span
	Run         *Run
	Taken       time.Time
	Redelivered bool  // another worker had it, and may have died of it
	Backlog     int64 // at least this many jobs wait behind it

	intake   *Intake
	delivery *store.Delivery
	batch    batch
	segment  *segment
	stop     context.CancelCauseFunc
	attempts int
}

// batch is a ticket: where it is stored, and what it says.
type batch struct {
	store.Ticket
	ticket
}

// Unreadable reports whether an error of a Claim is the fault of what is stored,
// so that no other worker would do better.
func Unreadable(err error) bool {
	return errors.Is(err, store.ErrMalformed) || errors.Is(err, store.ErrMissing)
}

// UnreadableFailure is what the jobs of a batch get for an Unreadable error.
func UnreadableFailure(err error) *Failure {
	return &Failure{Code: executor.Invalid, Message: "a worker could not read the batch: " + err.Error()}
}

// Fit returns how many of the batch's first jobs, at least one and at most
// maxJobs, have values and results that fit in maxBytes, and their size.
func (c *Claim) Fit(ctx context.Context, maxJobs, maxBytes int64) (jobs, bytes int64, err error) {
	for g, err := range c.segment.table.groups(ctx, c.Run.plan, Span{First: c.First, Last: min(c.Last, c.First+maxJobs-1)}) {
		if err != nil {
			return 0, 0, err
		}
		each := max(g.valueBytes+g.OutputBytes, 1)
		if g.Err != nil {
			each += int64(len(g.Err.Error()) / g.Count)
		}
		fit := min(int64(g.Count), (maxBytes-bytes)/each)
		if jobs == 0 {
			fit = max(fit, 1)
		}
		if jobs, bytes = jobs+fit, bytes+fit*each; fit < int64(g.Count) || bytes >= maxBytes {
			break
		}
	}
	return jobs, bytes, nil
}

// Hint is the one that came with the batch, if any.
func (c *Claim) Hint() Hint { return c.batch.Hint }

// Load returns the values of the batch's jobs.
func (c *Claim) Load(ctx context.Context, mem Memory) ([]graph.Batch, error) {
	return c.segment.table.load(ctx, c.Span, mem)
}

// Attempt records that a lone job is being started again, and returns how often that has been.
func (c *Claim) Attempt(ctx context.Context) (int, error) {
	n, _, err := store.Read[int](ctx, c.Run.client.store, c.batch.Key.Attempts(c.First))
	if err != nil && !Unreadable(err) {
		return 0, err
	}
	c.attempts = max(n, 0) + 1
	return c.attempts, c.setAttempts(ctx, c.attempts)
}

func (c *Claim) setAttempts(ctx context.Context, n int) error {
	return store.Urgently(ctx, c.Run.client.store, store.Draft[int]{Subject: c.batch.Key.Attempts(c.First), Head: n}, store.Put)
}

// Complete stores what a device made of the batch. A failure that does not
// depend on anything that differs between jobs becomes that of the whole run.
func (c *Claim) Complete(ctx context.Context, result *executor.Result) error {
	o := outcome{Printf: result.Printf, Notes: result.Notes}
	if c.Run.root.Profile {
		o.Profile = result.Profile
	}
	var size int64
	var everyJob *fault
	for _, p := range result.Parts {
		stored := part{Count: int64(p.Count), Failure: faultOf(p.Failure)}
		for _, a := range p.Outputs {
			stored.Outputs = append(stored.Outputs, graph.Array{Type: a.Type, ItemSize: a.ItemSize, Shape: a.Shape})
			size += int64(len(a.Data))
		}
		if p.Failure != nil && p.Static && c.Run.root.Jobs > c.Count() && !c.Run.varies(p.DependsOn) {
			everyJob = stored.Failure
		}
		o.Parts = append(o.Parts, stored)
	}
	// The body outlives a refused write: an earlier try, whose answer was lost, may have stored the outcome.
	var body store.Body
	return c.end(ctx, func() (err error) {
		if everyJob != nil {
			// The halt settles this batch too, and spares other workers the compile.
			err = c.Run.halt(ctx, everyJob)
		}
		if err == nil && body.Size() != size {
			body, err = c.upload(ctx, result, size)
		}
		if err != nil {
			return err
		}
		return c.conclude(ctx, o, body)
	})
}

func (c *Claim) upload(ctx context.Context, result *executor.Result, size int64) (store.Body, error) {
	return c.Run.client.store.Upload(ctx, c.batch.Key, size, func(w io.Writer) error {
		for _, p := range result.Parts {
			if _, err := arrays(p.Outputs).WriteTo(w); err != nil {
				return err
			}
		}
		return nil
	})
}

// varies reports whether jobs of a closed run may differ in one of these names.
func (r *Run) varies(names []string) bool {
	return slices.ContainsFunc(r.table, func(c *reader) bool {
		return slices.Contains(names, c.Name) && (len(c.Stacks) > 1 || !c.isInput() && c.Len > 1)
	})
}

// Fail stores a failure for all of the batch's jobs.
func (c *Claim) Fail(ctx context.Context, f *Failure) error {
	return c.end(ctx, func() error { return c.conclude(ctx, failed(c.Span, faultOf(f)), store.Body{}) })
}

func failed(jobs store.Range, f *fault) outcome {
	return outcome{Parts: []part{{Count: jobs.Count(), Failure: f}}}
}

// Split replaces the batch with smaller ones, which queue in this order.
func (c *Claim) Split(ctx context.Context, children []Span, hint Hint) error {
	return c.end(ctx, func() error {
		if !partitions(c.Span, children) {
			return fmt.Errorf("%v is not a split of %v", children, c.Span)
		}
		return c.conclude(ctx, outcome{Children: children, Hint: hint}, store.Body{})
	})
}

func partitions(whole store.Range, children []store.Range) bool {
	var set coverage
	for _, child := range children {
		if !whole.Contains(child) || !set.add(child) {
			return false
		}
	}
	return len(children) > 1 && set.contains(whole)
}

func (c *Claim) conclude(ctx context.Context, o outcome, body store.Body) error {
	o.Worker, o.Device = c.intake.worker, c.intake.device
	return c.intake.client.conclude(ctx, c.batch, o, body)
}

// end acks the batch once write has stored its outcome. A result may have taken
// an hour, so it outwaits a broker that is down or full.
func (c *Claim) end(ctx context.Context, write func() error) error {
	for {
		err := write()
		if errors.Is(err, ErrFull) || errors.Is(err, ErrUnavailable) && !c.intake.client.conn.NATS.IsClosed() {
			if err = c.awaitRoom(ctx, err); err == nil {
				continue
			}
		}
		if err != nil && !errors.Is(err, ErrDeleted) {
			c.Release(ctx, time.Second)
			return err
		}
		c.ack()
		return nil
	}
}

func (c *Claim) awaitRoom(ctx context.Context, cause error) error {
	if errors.Is(cause, ErrFull) {
		c.intake.blocked.Add(1)
		defer c.intake.blocked.Add(-1)
	}
	if err := store.Sleep(ctx, time.Second); err != nil || c.Run == nil {
		return err
	}
	if why, _ := c.Run.stopped(ctx, watchEvery); errors.Is(why, ErrDeleted) {
		return why
	}
	return nil
}

// ack ends the claim. If the ack is lost, the next worker finds the outcome and acks again.
func (c *Claim) ack() {
	c.intake.forget(c)
	_ = c.delivery.Msg.Ack()
}

// Release hands the batch back, at no cost to its jobs, for a worker to take
// after delay. If the broker does not hear of it, it does so after the ack wait.
func (c *Claim) Release(ctx context.Context, delay time.Duration) {
	c.intake.forget(c)
	if c.attempts > 0 {
		ctx, cancel := detach(ctx)
		defer cancel()
		_ = c.setAttempts(ctx, c.attempts-1)
	}
	_ = c.delivery.Msg.NakWithDelay(delay)
}

// Stopped ends a claim whose context is done, as the cause calls for.
func (c *Claim) Stopped(ctx context.Context, cause error) error {
	if f, ok := errors.AsType[*Failure](cause); ok {
		return c.Fail(ctx, f)
	}
	if errors.Is(cause, ErrDeleted) {
		c.ack()
	} else {
		c.Release(ctx, 0)
	}
	return nil
}

// Fleet returns how many batches of this queue and priority workers hold or are asking for now.
func (c *Claim) Fleet(ctx context.Context) int {
	lane := c.batch.Lane
	lane.Key = c.intake.key
	load, _ := c.intake.client.store.Load(ctx, lane) // only the width of a split depends on it
	return max(load.Held+load.Asking, 1)
}

// parallelWrites is how many small records one caller writes at once.
const parallelWrites = 16

// conclude stores a batch's outcome unless it has one, and then publishes the
// children of whichever outcome stands.
func (c *Client) conclude(ctx context.Context, b batch, o outcome, body store.Body) error {
	subject := b.Key.Outcome(b.Range)
	err := store.Create(ctx, c.store, store.Draft[outcome]{Subject: subject, Key: b.Key, Header: o.header(), Head: o, Body: body})
	switch {
	case err == nil:
		return c.publishAll(ctx, b, o)
	case !errors.Is(err, store.ErrTaken):
		return err
	}
	first, err := c.store.Await(ctx, subject)
	if err != nil {
		return err
	}
	if !first.Holds(body) {
		if err := body.Discard(ctx); err != nil {
			return err
		}
	}
	return c.resume(ctx, b, first)
}

// resume finishes the work of whoever stored a batch's outcome.
func (c *Client) resume(ctx context.Context, b batch, stored *store.Record) error {
	if stored.Header.Get(headerCounts) != "" {
		return nil
	}
	o, _, err := store.Decode[outcome](ctx, stored)
	if err != nil {
		return err
	}
	if !partitions(b.Range, o.Children) {
		return fmt.Errorf("%w: %s is not a split", store.ErrMalformed, stored.Subject)
	}
	return c.publishAll(ctx, b, o)
}

// publishAll publishes a split's children: the first, which may be there
// to measure the run's cost, and then the rest roughly in order.
func (c *Client) publishAll(ctx context.Context, b batch, split outcome) error {
	if len(split.Children) == 0 {
		return nil
	}
	b.Hint = split.Hint
	if err := c.publish(ctx, b.Lane, b.ticket, split.Children[0]); err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelWrites)
	for _, child := range split.Children[1:] {
		g.Go(func() error { return c.publish(ctx, b.Lane, b.ticket, child) })
	}
	return g.Wait()
}
