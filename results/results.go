package results

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// A Sink is where results go. Its methods are called from one goroutine.
type Sink interface {
	// Begin comes first, once all jobs are known.
	Begin(ctx context.Context, space *jobs.Space) error
	// Put takes each outcome once, in any order, and failures too.
	Put(ctx context.Context, o *jobs.Outcome) error
	// Has reports whether the sink already has the result of a job that an update left out.
	Has(job int64) bool
	// Commit comes last, and may add to the report.
	Commit(ctx context.Context, r *Report) error
}

// errAgain makes the loop begin again, for a sink that has learned how to do better.
var errAgain = errors.New("an output's shape varies from job to job")

// Collect waits for a run, and gives its outcomes to a sink. A stored run then counts as fetched.
// Jobs that fail are in the report, and are no error.
func Collect(ctx context.Context, run *jobs.Run, to Sink, wait Wait) (Report, error) {
	return wait.attend(ctx, run, func(wait Wait) (Report, error) {
		if _, sealed := run.Jobs(); !sealed {
			if run.Options().Transient {
				return Report{}, &jobs.InvalidError{Err: errors.New("a transient run must be sealed before it is collected")}
			}
			if _, err := wait.take(each(run.Outcomes(ctx)), func(*jobs.Outcome) error { return nil }); err != nil {
				return Report{}, err
			}
			wait.Seen = nil
		}
		space, err := run.Space(ctx)
		if err != nil {
			return Report{}, err
		}
		return wait.fill(ctx, to, space, each(run.Outcomes(ctx)))
	})
}

// Follow is Collect for a reader that wants outcomes as they come, also while jobs are still being added.
func Follow(ctx context.Context, run *jobs.Run, put func(*jobs.Outcome) error, wait Wait) (Report, error) {
	return wait.attend(ctx, run, func(wait Wait) (Report, error) {
		r, err := wait.take(each(run.Outcomes(ctx)), put)
		if err != nil {
			return r, err
		}
		r.Jobs, _ = run.Jobs()
		r.Space, err = run.Space(ctx)
		r.joinFailures()
		return r, err
	})
}

// A source shows outcomes to visit, until that returns an error.
type source func(visit func(*jobs.Outcome) error) error

func each(outcomes iter.Seq2[*jobs.Outcome, error]) source {
	return func(visit func(*jobs.Outcome) error) error {
		for o, err := range outcomes {
			if err != nil {
				return err
			}
			if err := visit(o); err != nil {
				return err
			}
		}
		return nil
	}
}

// take is the one loop over outcomes.
func (wait Wait) take(outcomes source, put func(*jobs.Outcome) error) (r Report, err error) {
	defer panics.Recover(&err)
	err = outcomes(func(o *jobs.Outcome) error {
		tell(wait.Seen, o)
		r.add(o)
		if wait.profiled && o.Profile != nil {
			r.Profile = cmp.Or(r.Profile, &opencl.Profile{})
			r.Profile.Merge(o.Profile)
		}
		return put(o)
	})
	return r, err
}

// fill takes a sink from Begin to Commit. Jobs that have no outcome, and that the sink lacks, are unfinished.
func (wait Wait) fill(ctx context.Context, to Sink, space *jobs.Space, outcomes source) (_ Report, err error) {
	defer panics.Recover(&err)
	seen, shown := wait.Seen, 0
	for {
		if err := to.Begin(ctx, space); err != nil {
			return Report{}, err
		}
		var ended [][2]int64 // the first job of each outcome, and the one after its last
		wait.Seen = func(o *jobs.Outcome) {
			ended = append(ended, [2]int64{o.First, o.First + o.Count})
			if len(ended) > shown { // outcomes come in the same order on every pass
				shown++
				tell(seen, o)
			}
		}
		r, err := wait.take(outcomes, func(o *jobs.Outcome) error {
			if o.First < 0 || o.Count > space.Jobs-o.First {
				return fmt.Errorf("the stored result of job %d does not fit the run", o.First)
			}
			return to.Put(ctx, o)
		})
		if errors.Is(err, errAgain) {
			continue
		}
		if err != nil {
			return Report{}, err
		}
		r.Space, r.Jobs = space, space.Count()
		slices.SortFunc(ended, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
		var next int64
		for _, some := range append(ended, [2]int64{space.Jobs, space.Jobs}) {
			r.addWithout(next, some[0], to)
			next = some[1]
		}
		r.joinFailures()
		err = to.Commit(ctx, &r)
		return r, err
	}
}
