package graph

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Group is consecutive jobs of a batch that have the same options and shapes,
// or fail the same check. They may differ in all else.
type Group struct {
	First, Count int
	Err          error // if set, the fields below are not

	Options     string  // with ${...} expanded; for Plan.Program
	Arrays      []Array // the type and shape of each of Plan.Arrays, without Data
	Outputs     []Array // the same for Plan.Outputs
	OutputBytes int64   // of one job, if its ranges keep everything
	// ReducedBytes is what one job gives to reductions.
	ReducedBytes int64
	DeviceBytes  int64 // of one job's arrays, before any are dropped or reused
	Items        int   // work-items in the largest launch of the first job, as far as that is known
	// Work is nil unless the jobs differ in launch sizes or passes. It then has a
	// number for each, which grows with those and is the same for equal jobs.
	Work []float32

	scalars []expr.Value // of the first job
	swept   *swept
}

// swept says which scalars differ between the jobs of a batch.
type swept struct {
	columns  []column
	defaults []int     // the slots whose default depends on a column
	reached  scalarSet // the slots of both
}

// Groups checks every job of b as far as that needs no compiler and no data, and
// cuts b into groups, in order.
//
// A group's first job gets every check. The jobs after it repeat only those that
// depend on a swept name, so a sweep costs nanoseconds a job.
func (p *Plan) Groups(b Batch) iter.Seq[Group] {
	return func(yield func(Group) bool) {
		if b.Count <= 0 {
			return
		}
		s := newSweep(p, b)
		for first := 0; first < b.Count; {
			g := s.group(first)
			if !yield(g) {
				return
			}
			first += g.Count
		}
	}
}

// Checks reports whether a param's or dimension's value can matter to [Plan.Groups]. One
// that is only passed to kernels cannot.
func (p *Plan) Checks(name string) bool {
	s := newSweep(p, Batch{Count: 2, Params: map[string][]Value{name: make([]Value, 2)}})
	return p.names[name].Kind != NameParam || s.matters()
}

// A sweep is a batch, and the part of the plan that its swept names reach.
type sweep struct {
	checker checker
	env     *Env
	batch   Batch
	swept   *swept

	require []*Expr
	shapes  []*Expr // and options
	steps   []check
	all     []check

	groupKey []uint64
}

func newSweep(p *Plan, b Batch) *sweep {
	s := &sweep{env: p.NewEnv(), batch: b, swept: &swept{}}
	s.checker = checker{env: s.env, effort: max(threshold.CheckedSteps/b.Count, 2)}
	s.all = checks(p.steps, func(*Node) bool { return true })
	for slot, scalar := range p.scalars {
		if values := b.Params[scalar.Name]; len(values) > 1 && b.Count > 1 && b.gives(scalar.Name) {
			s.swept.reached.add(slot)
			s.swept.columns = append(s.swept.columns, column{slot, values, b.Repeats[scalar.Name]})
		}
	}
	if len(s.swept.columns) == 0 {
		return s
	}
	for slot, scalar := range p.scalars {
		if _, given := b.Params[scalar.Name]; !given && s.reaches(scalar.fallback) {
			s.swept.reached.add(slot)
			s.swept.defaults = append(s.swept.defaults, slot)
		}
	}
	s.require = s.reached(p.require)
	for _, shape := range p.shapes {
		s.shapes = append(s.shapes, s.reached(shape)...)
	}
	for _, part := range p.options {
		s.shapes = append(s.shapes, s.reached([]*Expr{part.value})...)
	}
	s.steps = checks(p.steps, s.reachesNode)
	return s
}

// matters reports whether any check depends on the swept names.
func (s *sweep) matters() bool {
	return len(s.swept.defaults)+len(s.require)+len(s.shapes)+len(s.steps) > 0
}

func (s *sweep) reaches(x *Expr) bool { return x != nil && x.scalars.meets(&s.swept.reached) }

func (s *sweep) reached(all []*Expr) []*Expr {
	return slices.DeleteFunc(slices.Clone(all), func(x *Expr) bool { return !s.reaches(x) })
}

func (s *sweep) reachesNode(n *Node) bool {
	switch {
	case s.reaches(n.If), slices.ContainsFunc(n.sizes(), s.reaches):
		return true
	case n.Kind == StepLet && n.Value.looped:
		return true // others may need it, and it changes with each pass
	case n.Kind != StepKernel:
		return slices.ContainsFunc(n.values(), s.reaches)
	}
	return slices.ContainsFunc(n.Args, func(a Arg) bool {
		return slices.ContainsFunc(a.Values, func(x *Expr) bool {
			// A bare name cannot fail until the compiler says what type it must fit.
			_, bare := x.tree.Slot()
			return s.reaches(x) && (!bare || a.Kind == ArgVector)
		})
	})
}

// group returns the group that starts at a job.
func (s *sweep) group(first int) Group {
	g := Group{First: first, Count: s.batch.Count - first}
	g.Options, g.Err = s.checkAll(first)
	if g.Err == nil {
		s.describe(&g)
	}
	if len(s.swept.columns) == 0 {
		return g
	}
	if g.Err != nil {
		return s.failures(first, g.Err)
	}
	g.Count, g.Work = s.alike(first)
	return g
}

// alike counts the jobs from first on that would fare as it did in checkAll,
// which it must follow.
func (s *sweep) alike(first int) (count int, work []float32) {
	if !s.checkSwept(first) {
		return 1, nil
	}
	if !s.matters() {
		return s.admitted(first), nil
	}
	s.groupKey = append(s.groupKey[:0], s.checker.key...)
	usual := s.checker.work
	for count = 1; first+count < s.batch.Count; count++ {
		if !s.checkSwept(first+count) || !slices.Equal(s.checker.key, s.groupKey) {
			break
		}
		if work == nil && s.checker.work != usual {
			work = slices.Repeat([]float32{usual}, count)
		}
		if work != nil {
			work = append(work, s.checker.work)
		}
	}
	return count, work
}

// admitted counts the jobs from first on whose values their names can have.
func (s *sweep) admitted(first int) int {
	count := s.batch.Count - first
	for _, c := range s.swept.columns {
		count = c.admitted(&s.env.plan.scalars[c.slot], first, count)
	}
	return count
}

// failures returns the jobs from first on that fail the same check as it does.
func (s *sweep) failures(first int, err error) Group {
	g := Group{First: first, Count: 1, Err: err}
	// Where no swept name causes the failure, the short check finds who shares it.
	// That check may sample other passes of a loop, so it cannot speak for those.
	if s.checker.budget == s.checker.effort {
		g.Count, _ = s.alike(first)
	}
	var failure, next *jobError
	placed, same := errors.As(err, &failure), true
	for ; first+g.Count < s.batch.Count; g.Count++ {
		_, other := s.checkAll(first + g.Count)
		if placed && errors.As(other, &next) && next.check == failure.check {
			same = same && next.fault.Message == failure.fault.Message
		} else if other == nil || other.Error() != err.Error() {
			break
		}
	}
	if !same {
		g.Err = fmt.Errorf("%w (the values are those of the first of %d jobs that fail here)", err, g.Count)
	}
	return g
}

// checkAll gives one job every check, and returns its options.
func (s *sweep) checkAll(job int) (string, error) {
	s.checker.begin()
	if err := s.env.bindScalars(s.batch, job); err != nil {
		return "", err
	}
	// Conditions come first: they are there to explain what would fail later.
	for _, x := range s.env.plan.require {
		if err := s.checker.condition(x); err != nil {
			return "", err
		}
	}
	if err := s.env.bindArrays(); err != nil {
		return "", err
	}
	if err := s.checker.pictures(); err != nil {
		return "", err
	}
	if err := s.checker.tables(); err != nil {
		return "", err
	}
	if err := s.checker.block(s.all); err != nil {
		return "", err
	}
	return s.env.options()
}

// checkSwept moves from the job that checkAll saw to another, and leaves in key
// all that the two must agree on. If they do not, its answer means nothing.
func (s *sweep) checkSwept(job int) bool {
	s.checker.begin()
	for _, c := range s.swept.columns {
		v := s.env.plan.scalars[c.slot].admit(c.at(job))
		if v.Kind == 0 {
			return false
		}
		s.env.frame.Slots[c.slot].Value = v
	}
	for _, slot := range s.swept.defaults {
		if s.env.assign(slot, s.env.plan.scalars[slot].fallback) != nil {
			return false
		}
	}
	for _, x := range s.require {
		if v, err := s.env.frame.Eval(x.tree); err != nil || !v.True() {
			return false
		}
	}
	for _, x := range s.shapes {
		v, err := s.env.Eval(x)
		if err != nil {
			return false
		}
		s.checker.key = append(s.checker.key, v.Bits, uint64(v.Kind&KindFloat))
	}
	return s.checker.block(s.steps) == nil
}

func (s *sweep) describe(g *Group) {
	g.Items = s.checker.items
	g.swept = s.swept
	g.scalars = make([]expr.Value, len(s.env.plan.scalars))
	for slot := range g.scalars {
		g.scalars[slot] = s.env.frame.Slots[slot].Value
	}
	g.Arrays = slices.Clone(s.env.arrays)
	for i := range g.Arrays {
		a := &g.Arrays[i]
		a.Shape = append([]int{}, a.Shape...)
		g.DeviceBytes += a.Size()
	}
	g.Outputs = make([]Array, len(s.env.plan.outputs))
	for i, out := range s.env.plan.outputs {
		g.Outputs[i] = g.Arrays[out.Array]
		g.OutputBytes += g.Outputs[i].Size()
	}
	for _, r := range s.env.plan.reduced {
		g.ReducedBytes += g.Arrays[r.Array].Size()
	}
}
