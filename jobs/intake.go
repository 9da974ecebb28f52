package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/jobs/internal/store"
)

// An Intake takes batches for one device, highest priority first, and only when
// asked for one. It keeps its claims alive, and stops them when their run is halted.
type Intake struct {
	client         *Client
	worker, device string
	key            store.Key // of the one run that it serves, or store.Any
	lanes          *lanes
	subs           []*nats.Subscription
	stop           context.CancelFunc
	keeper         sync.WaitGroup
	blocked        atomic.Int32 // claims whose outcome waits for room

	mu     sync.Mutex
	claims map[*Claim]*Run // the run is nil until it has been read
}

// Intake serves queues. Outcomes will name this worker and device.
func (c *Client) Intake(worker, device string, queues ...string) (*Intake, error) {
	var lanes []store.Lane
	for _, p := range priorities {
		for _, q := range queues {
			if err := ValidQueue(q); err != nil {
				return nil, err
			}
			lanes = append(lanes, store.Lane{Queue: q, Priority: string(p), Key: store.Any})
		}
	}
	return c.intake(worker, device, lanes)
}

// Intake serves this run alone, apart from its queue's workers.
func (r *Run) Intake(worker, device string) (*Intake, error) {
	return r.client.intake(worker, device, []store.Lane{r.root.lane()})
}

func (c *Client) intake(worker, device string, lanes []store.Lane) (*Intake, error) {
	if len(lanes) == 0 {
		return nil, &InvalidError{errors.New("no queue to serve")}
	}
	in := &Intake{client: c, worker: worker, device: device, key: lanes[0].Key, lanes: newLanes(c, lanes), claims: map[*Claim]*Run{}}
	ctx, stop := context.WithCancel(context.Background())
	in.stop = stop
	hints := make(chan *nats.Msg, 64)
	sub, err := c.conn.NATS.ChanSubscribe(store.Halted, hints)
	in.subs = append(in.subs, sub)
	for _, lane := range lanes {
		if err == nil && lane.Priority == lanes[0].Priority {
			sub, err = c.conn.NATS.QueueSubscribe(lane.Served(), "workers", in.answer)
			in.subs = append(in.subs, sub)
		}
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	in.keeper.Go(func() { in.keep(ctx, hints) })
	return in, nil
}

// answerFull is how a worker says that it serves a queue, but cannot store its results.
const answerFull = "full"

func (in *Intake) answer(m *nats.Msg) {
	var answer []byte
	if in.blocked.Load() > 0 {
		answer = []byte(answerFull)
	}
	_ = m.Respond(answer) // the asker times out
}

// Close ends the intake, after its claims have been ended.
func (in *Intake) Close() {
	in.stop()
	in.keeper.Wait()
	in.lanes.close()
	for _, sub := range in.subs {
		_ = sub.Unsubscribe() // fails only where it is gone already
	}
}

// Next waits for a batch that needs running, and deals with all others itself.
// The claim's context, a child of running, ends when the run is halted or deleted.
// After an error that is not the end of ctx, call it again. It is for one goroutine.
func (in *Intake) Next(ctx, running context.Context) (*Claim, context.Context, error) {
	for {
		d, err := in.lanes.take(ctx)
		if err != nil {
			return nil, nil, err
		}
		c := &Claim{intake: in, delivery: d, Taken: time.Now(), Redelivered: d.Redelivered}
		var claimed context.Context
		claimed, c.stop = context.WithCancelCause(running)
		in.track(c, nil)
		switch needed, err := in.triage(running, c); {
		case needed:
			return c, claimed, nil
		case err != nil:
			return nil, nil, fmt.Errorf("batch %q: %w", d.Subject, err)
		}
	}
}

// triage reports whether a claim needs a device, and otherwise ends it.
func (in *Intake) triage(ctx context.Context, c *Claim) (needed bool, err error) {
	c.batch.Ticket, err = store.ParseTicket(c.delivery.Record)
	if c.Span = c.batch.Range; c.batch.Key == "" || c.Count() == 0 || err != nil && !c.batch.Added {
		c.ack() // a seal, or a message that names no jobs to fail
		return false, err
	}
	var cause error
	if err == nil {
		cause, err = in.read(ctx, c)
	}
	switch {
	case errors.Is(err, ErrDeleted), errors.Is(err, errConcluded):
		c.ack()
		return false, nil
	case Unreadable(err):
		return false, errors.Join(err, in.failUnreadable(ctx, c, err))
	case err != nil:
		c.Release(ctx, time.Second)
		return false, err
	case cause != nil:
		return false, c.Stopped(ctx, cause)
	}
	n, _ := c.Run.Jobs()
	c.Backlog = max(n-c.Last-1, int64(c.delivery.Behind))
	return true, nil
}

func (in *Intake) failUnreadable(ctx context.Context, c *Claim, cause error) error {
	err := c.conclude(ctx, failed(c.Span, faultOf(UnreadableFailure(cause))), store.Body{})
	if err != nil && !Unreadable(err) {
		c.Release(ctx, time.Second)
	} else {
		c.ack()
	}
	return err
}

var errConcluded = errors.New("the batch has an outcome")

// freshFor is the age below which a new ticket is not worth a look for its
// outcome, which waits behind bulk writes. The look only saves work: an outcome is write-once either way.
const freshFor = 5 * time.Second

// read fills in a claim from its ticket and its run, and returns why it should not run, if so.
func (in *Intake) read(ctx context.Context, c *Claim) (cause, err error) {
	var body store.Body
	if c.batch.ticket, body, err = store.Decode[ticket](ctx, c.delivery.Record); err != nil {
		return nil, err
	}
	if c.Run, err = in.client.claimedRun(ctx, c.batch); err != nil {
		return nil, err
	}
	in.track(c, c.Run)
	if c.Redelivered || c.Run.root.Merged || c.Taken.Sub(c.delivery.Time) > freshFor {
		stored, err := in.client.store.Get(ctx, c.batch.Key.Outcome(c.Span))
		if err == nil {
			return nil, cmp.Or(in.client.resume(ctx, c.batch, stored), errConcluded)
		}
		if !errors.Is(err, store.ErrMissing) {
			return nil, err
		}
	}
	if cause, err = c.Run.stopped(ctx, watchEvery); cause != nil || err != nil {
		return cause, err
	}
	if c.batch.Added {
		c.batch.Segment = c.First
		c.Run.grow(c.Last+1, false)
		c.segment, err = c.Run.decodeSegment(c.Span, c.batch.ticket, body)
	} else {
		c.segment, err = c.Run.segment(ctx, c.batch.Segment)
	}
	if err == nil && !c.segment.Contains(c.Span) {
		err = fmt.Errorf("%w: run %s has no values for jobs %d to %d", store.ErrMalformed, c.Run.root.ID, c.First, c.Last)
	}
	return nil, err
}

func (c *Client) claimedRun(ctx context.Context, b batch) (*Run, error) {
	if r, ok := c.claimed.Get(b.Key); ok {
		return r, nil
	}
	if err := ValidID(b.Run); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrMalformed, err)
	}
	r, err := c.runOf(ctx, b.Run, b.Key)
	if err == nil {
		c.claimed.Add(b.Key, r)
	}
	return r, err
}

func (in *Intake) track(c *Claim, r *Run) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.claims[c] = r
}

func (in *Intake) forget(c *Claim) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.claims, c)
	c.stop(nil)
}

// keep tells the broker that long claims are still being worked on, and stops those of halted runs.
func (in *Intake) keep(ctx context.Context, hints <-chan *nats.Msg) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		var hinted store.Key
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case m := <-hints:
			hinted = store.Key(m.Subject[strings.LastIndexByte(m.Subject, '.')+1:])
		}
		in.mu.Lock()
		claims := maps.Clone(in.claims)
		in.mu.Unlock()
		runs := slices.Collect(maps.Values(claims))
		for c := range claims {
			if time.Since(c.Taken) > watchEvery {
				_ = c.delivery.Msg.InProgress() // nine more follow before the ack wait ends
			}
		}
		if r, ok := in.client.claimed.Peek(hinted); ok {
			runs = append(runs, r)
		}
		// A slow broker must not hold up the next signs of life.
		asking, cancel := context.WithTimeout(ctx, watchEvery)
		causes := map[*Run]error{nil: nil}
		for _, r := range runs {
			if _, asked := causes[r]; !asked {
				maxAge := watchEvery / 2
				if r.root.Key == hinted {
					maxAge = 0
				}
				causes[r], _ = r.stopped(asking, maxAge)
			}
		}
		cancel()
		for c, r := range claims {
			if causes[r] != nil {
				c.stop(causes[r])
			}
		}
	}
}
