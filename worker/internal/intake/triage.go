package intake

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// UnreadableFailure is what the jobs of a batch get for a records.Unreadable error.
func UnreadableFailure(err error) *executor.Failure {
	return &executor.Failure{Code: executor.Invalid, Message: "a worker could not read the batch: " + err.Error()}
}

// PanicFailure is what jobs get for an error that comes of a panic.
func PanicFailure(err error) *executor.Failure {
	bug, _ := errors.AsType[*panics.Error](err)
	return &executor.Failure{Code: executor.Internal, Message: bug.Error() + "; the worker's log has the stack"}
}

// failOfPanic ends a claim whose triage panicked. That reads only what all of its jobs need.
func (c *Claim) failOfPanic(ctx context.Context, cause error) error {
	defer c.Release(ctx) // if Fail could not end it
	return panics.Catch(func() error { return c.Fail(ctx, PanicFailure(cause)) })
}

var errConcluded = errors.New("the batch has an outcome")

// triage reports whether a claim needs the device, and otherwise ends it, unless it panics.
func (in *Intake) triage(ctx context.Context, c *Claim) (needed bool, err error) {
	defer panics.Recover(&err)
	at, err := records.ParseAddress(c.delivery.Record)
	if at.Lane.Key == "" || at.Jobs.Count() == 0 || err != nil && !at.Added {
		c.ack() // a seal, or a message that names no jobs to fail
		return false, err
	}
	c.Jobs, c.batch.Address = at.Jobs, at
	cause, err := in.read(ctx, c)
	switch {
	case panics.Is(err):
		return false, err
	case errors.Is(err, errConcluded):
		c.ack()
		return false, nil
	case errors.Is(err, runstore.ErrDeleted):
		return false, c.Stopped(ctx, err)
	case errors.Is(err, records.ErrTooNew):
		return false, c.leave(ctx, "cannot read the run: "+err.Error())
	case records.Unreadable(err):
		return false, errors.Join(err, c.Fail(ctx, UnreadableFailure(err)))
	case err != nil:
		c.Release(ctx)
		return false, err
	case cause != nil:
		return false, c.Stopped(ctx, cause)
	}
	if unmet := c.Run.Plan.Unmet(string(in.device.Info.Type), in.device.Info.Extensions); unmet != nil {
		return false, c.leave(ctx, "lacks what the run needs: "+strings.Join(unmet, ", "))
	}
	n, _ := c.Run.Jobs()
	c.Backlog = max(n-c.Jobs.Last-1, int64(c.delivery.Behind))
	return true, nil
}

// read fills in a claim from its ticket and its run, and returns why it should not run, if so.
func (in *Intake) read(ctx context.Context, c *Claim) (cause, err error) {
	c.batch, err = runstore.ReadBatch(ctx, c.delivery.Record)
	if err != nil {
		return nil, err
	}
	c.decoded = true
	c.run, err = in.runOf(ctx, c.batch)
	if err != nil {
		return nil, err
	}
	c.Run = c.run.stored
	in.track(c, c.run)
	if !in.justAdded(c) {
		concluded, err := in.store.Concluded(ctx, c.batch)
		if err != nil {
			return nil, err
		}
		if concluded {
			return nil, errConcluded
		}
	}
	if cause, err := c.run.stopped(ctx, watchEvery); cause != nil || err != nil {
		return cause, err
	}
	c.segment, err = c.Run.SegmentOf(ctx, c.batch)
	return nil, err
}

// justAdded reports whether a ticket cannot have an outcome yet, which spares an
// open run's lone job a round trip. Any other ticket can: one is published again
// by whoever repeats a split, and delivered again by a broker that lost its place.
func (in *Intake) justAdded(c *Claim) bool {
	if n := in.store.Conn.NATS.Stats().Reconnects; n != in.reconnects {
		in.reconnects, in.connected = n, time.Now()
	}
	first := c.batch.Added && !c.Redelivered && !c.Run.Root.Merged && c.batch.Lane.Reroute == ""
	return first && c.delivery.Time.After(in.connected) && c.Taken.Sub(c.delivery.Time).Abs() < 100*time.Millisecond
}

func (in *Intake) runOf(ctx context.Context, b runstore.Batch) (*run, error) {
	if r, ok := in.runs.Get(b.Lane.Key); ok {
		return r, nil
	}
	stored, err := in.store.RunOf(ctx, b.Ticket.Run, b.Lane.Key)
	if err != nil {
		return nil, err
	}
	stored.DropOrigins()
	r := &run{stored: stored}
	in.runs.Add(b.Lane.Key, r)
	return r, nil
}
