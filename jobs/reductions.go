package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore"
)

// A Reduction is an array that is made of many jobs. Failed jobs are left out, so
// it is whole only if its Jobs are as many as the run's.
type Reduction = reduce.Result

// Reductions waits for the run, and returns its reductions in the order of the plan's.
// To read a transient run's outputs too, give its outcomes to a Reducer instead.
func (r *Run) Reductions(ctx context.Context) ([]Reduction, error) {
	reducer, err := newReducer(r.Plan(), r.stored.Root.Axes(), true)
	if err != nil {
		return nil, err
	}
	for o, err := range r.Outcomes(ctx) {
		if err != nil {
			return nil, err
		}
		if err := reducer.Add(ctx, o); err != nil {
			return nil, err
		}
	}
	return reducer.reductions(ctx)
}

// A Reducer makes a run's reductions of its outcomes, as they come. Workers merge large
// ones as they go, so before the end it may have the jobs of some outcomes that are still to come.
type Reducer struct {
	plan   *graph.Plan
	merged *reduce.Partial
	apart  *partials
	lazy   bool // it leaves those in the store, unless a call is about to delete them
}

// NewReducer returns a Reducer of no jobs. It reads what it needs as it is given outcomes, and so outlasts the run.
func (r *Run) NewReducer() (*Reducer, error) {
	return newReducer(r.Plan(), r.stored.Root.Axes(), false)
}

// NewReducer returns a Reducer that takes little memory, for all outcomes of a run or a Call, or those of
// a Snapshot. It reads a run's large reductions only when it is asked for a result, so the run must be stored until then.
func (s *Space) NewReducer() (*Reducer, error) { return newReducer(s.Plan, s.Axes(), true) }

func newReducer(plan *graph.Plan, axes reduce.Axes, lazy bool) (*Reducer, error) {
	partial, err := reduce.New(plan, axes)
	return &Reducer{plan, partial, newPartials(), lazy}, err
}

// Add takes each outcome once, in any order, and failures too: a batch's
// reductions come with its first outcome.
func (d *Reducer) Add(ctx context.Context, o *Outcome) (err error) {
	switch r := o.reduced; {
	case r == nil:
	case !r.whole:
		return runstore.ErrReducedTwice
	case r.name == "":
		err = d.merged.Merge(r.open(ctx))
	case d.lazy && !r.ofCall:
		d.apart.add(r)
	default:
		d.apart.add(r)
		err = d.apart.copyAll(ctx, r.run, inMemory)
	}
	if err != nil {
		return fmt.Errorf("the reductions from job %d on: %w", o.First, err)
	}
	return nil
}

// Partial returns the exact result so far, which may read from the store for as long as it is used.
func (d *Reducer) Partial(ctx context.Context) (*reduce.Partial, error) {
	if !d.apart.complete() {
		return nil, runstore.ErrReducedTwice
	}
	all := d.merged.Empty()
	all.Absorb(d.merged)
	for _, r := range d.apart.current {
		if err := all.Attach(r.open(ctx)); err != nil {
			return nil, fmt.Errorf("reading the reductions: %w", err)
		}
	}
	return all, nil
}

// Reductions returns those of the outcomes so far, in the order of the plan's.
// One that cannot be made, such as a sum that overflows, has no Data and is named in the error.
func (d *Reducer) Reductions() ([]Reduction, error) { return d.reductions(context.Background()) }

func (d *Reducer) reductions(ctx context.Context) ([]Reduction, error) {
	partial, err := d.Partial(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]Reduction, len(d.plan.Reductions()))
	var faults []error
	for i := range all {
		var err error
		all[i], err = partial.Result(i)
		if err != nil {
			all[i].Data, faults = nil, append(faults, err)
		}
	}
	return all, errors.Join(faults...)
}

// checkAxes checks that the run sweeps what its reductions run over or are grouped by.
func (l *layout) checkAxes() error {
	_, err := reduce.New(l.plan, l.root.Axes())
	if err := cmp.Or(l.ungrouped, err); err != nil {
		return &InvalidError{err}
	}
	return nil
}

// checkReduced checks that a group's arrays can be reduced together with those of the first.
func (l *layout) checkReduced(first, g *graph.Group) error {
	for _, r := range l.plan.Reductions() {
		name, want, got := l.plan.Arrays()[r.Array].Name, &first.Arrays[r.Array], &g.Arrays[r.Array]
		if !slices.Equal(got.Shape, want.Shape) {
			return r.Pos.Errorf("%s needs %s to have one shape in all jobs, and it has both %v and %v", r.Name, name, want.Shape, got.Shape)
		}
		if g == first && max(got.Len(), 1) > reduce.MaxElements/max(l.root.Axes()[r.Key()].Rows, 1) {
			return r.Pos.Errorf("%s would have more than %d elements", r.Name, reduce.MaxElements)
		}
	}
	return nil
}
