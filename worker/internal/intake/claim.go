package intake

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// A Claim is a batch that one worker holds. The worker ends it with one of
// Complete, Fail, Split, Refuse, Stopped and Release.
type Claim struct {
	Jobs        records.Range
	Run         *runstore.Run
	Taken       time.Time
	Redelivered bool  // another worker had it, and may have died of it
	Backlog     int64 // at least this many jobs wait behind it

	intake     *Intake
	delivery   *records.Delivery
	direct     *runstore.Direct // in place of a delivery
	batch      runstore.Batch
	decoded    bool // else batch has only its address
	run        *run
	segment    *runstore.Segment
	stop       context.CancelCauseFunc
	attempts   int
	outputFile string // see OutputFile
}

// Hint is the one that came with the batch, if any.
func (c *Claim) Hint() runstore.Hint { return c.batch.Ticket.Hint }

// first returns up to n of the batch's first jobs.
func (c *Claim) first(n int64) records.Range {
	return c.Jobs.Overlap(records.Range{Last: c.Jobs.First + n - 1})
}

// A Fit is how many of a batch's first jobs can go together.
type Fit struct {
	Jobs  int64
	Bytes int64 // that they take in memory
	// Window is how many are on their way through the device at once. Only jobs with reductions have more to follow.
	Window int64
}

// Fit takes at least one job and at most maxJobs, whose values and results fit in the limit for the first job's bytes.
func (c *Claim) Fit(ctx context.Context, maxJobs int64, limit func(job int64) int64) (fit Fit, err error) {
	var maxBytes int64
	for g, err := range c.segment.Table.Groups(ctx, c.Run.Plan, c.first(maxJobs)) {
		if err != nil {
			return Fit{}, err
		}
		each := max(g.ValueBytes+g.OutputBytes+g.ReducedBytes, 1)
		if g.Err != nil {
			each += int64(len(g.Err.Error()) / g.Count)
		}
		if fit.Jobs == 0 {
			maxBytes = max(limit(each), each)
		}
		more := min(int64(g.Count), (maxBytes-fit.Bytes)/each)
		fit.Jobs, fit.Bytes = fit.Jobs+more, fit.Bytes+more*each
		if more < int64(g.Count) || fit.Bytes >= maxBytes {
			break
		}
	}
	fit.Window = fit.Jobs
	return fit, nil
}

// Load returns the values of some of the batch's jobs.
func (c *Claim) Load(ctx context.Context, jobs records.Range, mem table.Memory) ([]graph.Batch, error) {
	return c.segment.Table.Load(ctx, jobs, mem)
}

// Band returns the jobs, also of other batches, whose inputs have the same chunks as the first one's.
func (c *Claim) Band(ctx context.Context) records.Range {
	return c.segment.Table.Band(ctx, c.Jobs.First)
}

// Describe returns the values of up to n of the first jobs, without their inputs' data.
func (c *Claim) Describe(ctx context.Context, n int64) ([]graph.Batch, error) {
	return c.segment.Table.Describe(ctx, c.first(n))
}

// Fleet returns how many batches of this queue and priority workers hold or are asking for now.
func (c *Claim) Fleet(ctx context.Context) int {
	lane := c.batch.Lane
	if c.intake.key.IsAny() {
		lane.Key = lane.Key.Any()
	}
	load, _ := c.intake.store.Records.Load(ctx, lane) // only the width of a split depends on it
	return max(load.Held+load.Asking, 1)
}

// Attempt records that a lone job is being started again, and returns how often that has been.
func (c *Claim) Attempt(ctx context.Context) (int, error) {
	n, err := c.intake.store.Attempts(ctx, c.batch)
	if err != nil {
		return 0, err
	}
	c.attempts = n + 1
	return c.attempts, c.intake.store.SetAttempts(ctx, c.batch, c.attempts)
}

// Complete stores what a device made of the batch. A failure that does not
// depend on anything that differs between jobs becomes that of the whole run.
func (c *Claim) Complete(ctx context.Context, result *executor.Result) error {
	o, size, everyJob := c.outcomeOf(result)
	if c.direct != nil {
		return c.completeDirect(o, size, result)
	}
	var partial packedPartial
	defer partial.release()
	if err := partial.pack(ctx, c, result, &o); err != nil {
		c.Release(ctx)
		return err
	}
	// The body outlives a refused write: an earlier try, whose answer was lost, may have stored the outcome.
	var body records.Body
	start := time.Now()
	write := func() (stands bool, err error) {
		if everyJob != nil {
			// The abort settles this batch too, and spares other workers the compile.
			if err := c.Run.Abort(ctx, everyJob); err != nil {
				return false, err
			}
		}
		if body.Size() != size+o.Reduced {
			body, err = c.upload(ctx, result, partial)
			if err != nil {
				return false, err
			}
		}
		return c.intake.store.TryConclude(ctx, c.batch, c.signed(o), body)
	}
	return c.end(ctx, func() error {
		stands, err := write()
		if errors.Is(err, records.ErrFull) && !stands {
			return c.makeRoom(ctx, size+o.Reduced, time.Since(start), err)
		}
		if err != nil {
			return err
		}
		if stands && o.Partial != "" {
			partial.pileUp(ctx, storedPartial{o.Partial, body, o.Reduced})
		}
		return nil
	})
}

// makeRoom is for results that the store has refused. It ends a run that can never fit, and else returns that refusal.
func (c *Claim) makeRoom(ctx context.Context, size int64, waited time.Duration, full error) error {
	fault, err := c.Run.MakeRoom(ctx, size, waited)
	if fault == nil || err != nil {
		return full // it is asked again with the next try
	}
	if err := c.Run.Abort(ctx, fault); err != nil {
		return err
	}
	return c.conclude(ctx, runstore.Failed(c.Jobs, fault), records.Body{})
}

// Shorten leaves the claim with its first jobs, and queues the rest. If it reports false, the claim has ended.
func (c *Claim) Shorten(ctx context.Context, jobs int64, hint runstore.Hint) (bool, error) {
	first := c.first(jobs)
	ours, err := c.intake.store.Shorten(ctx, c.batch, first, hint)
	if err != nil {
		c.Release(ctx)
		return false, err
	}
	if !ours {
		c.ack()
		return false, nil
	}
	c.Jobs, c.batch.Jobs = first, first
	return true, nil
}

func (c *Claim) outcomeOf(result *executor.Result) (o runstore.Outcome, size int64, everyJob *runstore.Fault) {
	o = runstore.Outcome{Printf: result.Printf, Notes: result.Notes}
	if c.Run.Root.Profile {
		o.Profile = result.Profile
	}
	c.intake.passed.Remove(c.batch.Lane.Key)
	for _, p := range result.Parts {
		part := runstore.Part{Count: int64(p.Count), Failure: runstore.FaultOf(p.Failure)}
		for _, a := range p.Outputs {
			part.Outputs = append(part.Outputs, graph.Array{Type: a.Type, ItemSize: a.ItemSize, Shape: a.Shape})
			size += int64(len(a.Data))
		}
		refusal := p.Failure != nil && p.Failure.Scope == executor.ScopeDevice
		if refusal {
			c.noteRefusal("cannot run them: " + p.Failure.Error())
			part.Failure = c.withReasons(part.Failure)
		}
		if p.Failure == nil {
			c.intake.deviceList.worked.Store(true)
		} else if c.holdsForRun(p) && c.Run.Root.Jobs > c.Jobs.Count() && (!refusal || c.RefusedThrough() == records.MaxJobs) {
			everyJob = part.Failure
		}
		o.Parts = append(o.Parts, part)
	}
	return o, size, everyJob
}

// AllNeed reports whether every job of the batch needs the file that is at fault, and every job of the run.
func (c *Claim) AllNeed(fault *records.FileError) (batch, run bool) {
	// The offsets are those of the root's body, which alone has files in place.
	all := records.Range{Last: max(c.Run.Root.Jobs, 1) - 1}
	return c.Run.Table.AllNeed(fault.Start, fault.End, c.Jobs), c.Run.Table.AllNeed(fault.Start, fault.End, all)
}

// SayAwaiting tells whoever asks that the run waits for a file, or with nil that it no longer does.
func (c *Claim) SayAwaiting(fault *records.FileError) {
	if fault == nil {
		c.intake.awaited.Remove(c.batch.Lane.Key)
	} else {
		c.intake.awaited.Add(c.batch.Lane.Key, fault.Fault.Path+" ("+fault.Fault.Detail+")")
	}
}

// Fail stores a failure for all of the batch's jobs.
func (c *Claim) Fail(ctx context.Context, f *executor.Failure) error {
	return c.end(ctx, func() error { return c.conclude(ctx, runstore.Failed(c.Jobs, runstore.FaultOf(f)), records.Body{}) })
}

// Split replaces the batch with smaller ones, which queue in this order.
func (c *Claim) Split(ctx context.Context, children []records.Range, hint runstore.Hint) error {
	return c.end(ctx, func() error {
		if !runstore.Partitions(c.Jobs, children) {
			return fmt.Errorf("%v is not a split of %v", children, c.Jobs)
		}
		return c.conclude(ctx, runstore.Outcome{Children: children, Hint: hint}, records.Body{})
	})
}

func (c *Claim) conclude(ctx context.Context, o runstore.Outcome, body records.Body) error {
	return c.intake.store.Conclude(ctx, c.batch, c.signed(o), body)
}

func (c *Claim) signed(o runstore.Outcome) runstore.Outcome {
	o.Worker, o.Device = c.intake.device.Worker, c.intake.device.Label
	return o
}

// end acks the batch once write has stored what became of it. A result may have
// taken an hour, so it outwaits a broker that is down or full. After a panic the claim is still held.
func (c *Claim) end(ctx context.Context, write func() error) error {
	if c.direct != nil {
		c.direct.HandBack()
		return nil
	}
	for {
		err := write()
		if panics.Is(err) {
			return err
		}
		if errors.Is(err, records.ErrFull) || c.intake.store.Outage(err) {
			err = c.awaitRoom(ctx, err)
			if err == nil {
				continue
			}
		}
		switch {
		case err == nil, errors.Is(err, runstore.ErrDeleted):
			c.ack()
			return nil
		case records.Unreadable(err): // it has an outcome that no worker could do better with
			c.ack()
		default:
			c.Release(ctx)
		}
		return err
	}
}

func (c *Claim) awaitRoom(ctx context.Context, cause error) error {
	if errors.Is(cause, records.ErrFull) {
		c.intake.blocked.Add(1)
		defer c.intake.blocked.Add(-1)
	}
	if err := records.Sleep(ctx, time.Second); err != nil || c.run == nil {
		return err
	}
	if why, _ := c.run.stopped(ctx, watchEvery); errors.Is(why, runstore.ErrDeleted) {
		return why
	}
	return nil
}

// ack ends the claim. If the ack is lost, the next worker finds the outcome and acks again.
func (c *Claim) ack() {
	if c.intake.forget(c) {
		_ = c.delivery.Msg.Ack()
	}
}

// Release hands the batch back, at no cost to its jobs. It does nothing to a claim that has ended.
func (c *Claim) Release(ctx context.Context) {
	if c.direct != nil {
		c.direct.HandBack()
		return
	}
	if !c.intake.forget(c) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	// A new ticket tells the next worker that this one was not lost.
	if c.decoded && c.intake.store.Requeue(ctx, c.batch) == nil {
		_ = c.delivery.Msg.Ack()
		return
	}
	if c.attempts > 0 {
		_ = c.intake.store.SetAttempts(ctx, c.batch, c.attempts-1)
	}
	_ = c.delivery.Msg.NakWithDelay(time.Second) // or else the ack wait runs out
}

// Stopped ends a claim whose context is done, as the cause calls for.
func (c *Claim) Stopped(ctx context.Context, cause error) error {
	if f, ok := errors.AsType[*executor.Failure](cause); ok {
		return c.Fail(ctx, f)
	}
	if !errors.Is(cause, runstore.ErrDeleted) {
		c.Release(ctx)
		return nil
	}
	c.ack()
	return c.intake.store.EnsureTombstone(ctx, c.batch.Ticket.Run, c.batch.Lane.Key)
}
