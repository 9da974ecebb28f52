package results

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/clfleet/clfleet/jobs"
)

// Wait says what to do, and whom to tell, while a run goes on. Any of its functions may be nil,
// and may be called from another goroutine. The zero Wait leaves the run to the fleet, in silence.
type Wait struct {
	// Assist lends devices to a run that is not complete, as worker.Assist does.
	Assist func(context.Context, *jobs.Run) (stop func(), err error)
	// Started hears of a new run, and Stored that the jobs' values have been read.
	Started, Stored func(*jobs.Run)
	// Seen is shown each outcome, once.
	Seen func(*jobs.Outcome)
	// Waiting hears why the run does not move, whenever there is a new reason.
	Waiting func(reason string)
	// Note hears what else the user should know, a line at a time.
	Note func(string)

	fresh    bool // this process has just stored the run
	ofCalls  bool // the run is a jobs.Program's, which deletes it once its calls have their error
	profiled bool // the run was asked for a profile
}

func tell[T any](listener func(T), news T) {
	if listener != nil {
		listener(news)
	}
}

// attend is the one way to wait for a run: it calls read, with devices lent and an eye on the run.
func (wait Wait) attend(ctx context.Context, run *jobs.Run, read func(Wait) (Report, error)) (Report, error) {
	stop, err := wait.watch(ctx, run)
	if err != nil {
		return Report{}, err
	}
	defer stop()
	wait.profiled = run.Options().Profile
	r, err := read(wait)
	r.Run = run
	if err != nil || run.Options().Transient {
		return r, err
	}
	if err := run.Fetched(ctx); err != nil && !errors.Is(err, jobs.ErrDeleted) { // which harms no result
		tell(wait.Note, fmt.Sprintf("the run could not be marked as fetched, so it stays until it is deleted: %v", err))
	}
	return r, nil
}

// Attend is for jobs.Program.Attend. It does for the runs of calls what Collect does while it waits.
func (wait Wait) Attend(ctx context.Context, run *jobs.Run) (stop func(), err error) {
	wait.fresh, wait.ofCalls = true, true
	wait.Announce(run, jobs.Copy)
	return wait.watch(ctx, run)
}

func (wait Wait) watch(ctx context.Context, run *jobs.Run) (stop func(), err error) {
	stopAssisting, err := wait.assist(ctx, run)
	if err != nil || wait.Waiting == nil {
		return stopAssisting, err
	}
	stopWatching := run.Watch(ctx, wait.Waiting)
	return func() {
		stopWatching()
		stopAssisting()
	}, nil
}

func (wait Wait) assist(ctx context.Context, run *jobs.Run) (stop func(), err error) {
	if wait.Assist == nil {
		return func() {}, nil
	}
	if !wait.fresh {
		status, err := run.Status(ctx)
		if err != nil || status.State.Final() {
			return func() {}, err
		}
	}
	stop, err = wait.Assist(ctx, run)
	if err != nil && wait.fresh && !wait.ofCalls && ctx.Err() == nil {
		// Left in the store, it would start by surprise when a worker does.
		err = errors.Join(err, run.Delete(ctx))
	}
	return stop, err
}

// Announce tells of a run that has just been stored. asked is the placement that its options had.
func (wait Wait) Announce(run *jobs.Run, asked jobs.Placement) {
	tell(wait.Started, run)
	if ids := run.Evicted(); ids != nil {
		tell(wait.Note, fmt.Sprintf("to make room, the store gave up %s whose outputs had been fetched: %s", Count(int64(len(ids)), "run"), strings.Join(ids, ", ")))
	}
	if run.InPlace() && asked == jobs.InPlaceIfLarge {
		tell(wait.Note, "the run works in place, so leave its files as they are until it ends; --copy would copy them")
	}
}
