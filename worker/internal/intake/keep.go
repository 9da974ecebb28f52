package intake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// watchEvery bounds how late a worker learns of an abort whose hint it missed.
const watchEvery = time.Second

// run is a run, and what was last learned of whether it goes on.
type run struct {
	stored  *runstore.Run
	folders folderCheck

	mu    sync.Mutex
	asked time.Time
	cause error
}

// stopped returns why workers should stop running the run's jobs, a *executor.Failure
// or runstore.ErrDeleted, or nil. It asks the broker only if its last answer is too old.
func (r *run) stopped(ctx context.Context, maxAge time.Duration) (cause, err error) {
	defer panics.Recover(&err)
	r.mu.Lock()
	asked, cause := r.asked, r.cause
	r.mu.Unlock()
	// A store that is restored can bring a run back, so no answer is final.
	if time.Since(asked) < maxAge {
		return cause, nil
	}
	asked, cause = time.Now(), nil
	switch abort, err := r.stored.Aborted(ctx); {
	case errors.Is(err, runstore.ErrDeleted):
		cause = err
	case err != nil:
		return nil, err
	case abort != nil:
		cause = abort.Failure()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if asked.After(r.asked) {
		r.asked, r.cause = asked, cause
	}
	return cause, nil
}

func (in *Intake) track(c *Claim, r *run) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.claims[c] = r
}

// forget reports whether the claim was still held.
func (in *Intake) forget(c *Claim) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, held := in.claims[c]
	delete(in.claims, c)
	c.stop(nil)
	return held
}

// keep tells the broker that long claims are still being worked on, and stops those of aborted runs.
func (in *Intake) keep(ctx context.Context, aborts <-chan *nats.Msg) {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		var hinted records.Key
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case m := <-aborts:
			hinted = records.Key(m.Subject[strings.LastIndexByte(m.Subject, '.')+1:])
		}
		in.mu.Lock()
		claims := maps.Clone(in.claims)
		in.mu.Unlock()
		for c := range claims {
			if time.Since(c.Taken) > watchEvery {
				_ = c.delivery.Msg.InProgress() // nine more follow before the ack wait ends
			}
		}
		causes := in.askAbout(ctx, slices.Collect(maps.Values(claims)), hinted)
		for c, r := range claims {
			if causes[r] != nil {
				c.stop(causes[r])
			}
		}
	}
}

// askAbout returns why each of some runs should stop, if it should.
func (in *Intake) askAbout(ctx context.Context, runs []*run, hinted records.Key) map[*run]error {
	// A slow broker must not hold up the next signs of life.
	ctx, cancel := context.WithTimeout(ctx, watchEvery)
	defer cancel()
	causes := map[*run]error{nil: nil}
	if r, ok := in.runs.Peek(hinted); ok {
		causes[r], _ = r.stopped(ctx, 0)
	}
	for _, r := range runs {
		if _, asked := causes[r]; !asked {
			causes[r], _ = r.stopped(ctx, watchEvery/2)
		}
	}
	return causes
}
