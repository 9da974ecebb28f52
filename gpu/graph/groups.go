package graph

import (
	"errors"
	"fmt"
	"iter"
	"slices"
)

// A Group is a stretch of a batch whose jobs share options, shapes, launch
// sizes, offsets, local memory sizes, ranges and loop counts, or fail the same
// check. Only scalar and vector arguments, lets and fill values vary within it.
type Group struct {
	First, Count int
	Err          error // if set, the fields below are not

	Options     string  // with ${...} expanded; for Plan.Program
	Arrays      []Array // the type and shape of each of Plan.Arrays, without Data
	Outputs     []Array // the same for Plan.Outputs
	OutputBytes int64   // of one job
	DeviceBytes int64   // of one job's arrays, before any are dropped or reused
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

// A sweep is a batch, and the part of the plan that its swept names reach.
type sweep struct {
	checker
	batch Batch
	swept scalarSet

	columns  []column
	defaults []int // slots
	require  []*Expr
	shapes   []*Expr // and options
	steps    []check
	all      []check

	groupKey []uint64
}

type column struct {
	slot   int
	values []Value
	pinned bool
}

func newSweep(p *Plan, b Batch) *sweep {
	s := &sweep{checker: checker{Env: p.NewEnv(), effort: max(passBudget/b.Count, 2)}, batch: b}
	s.all = checks(p.steps, func(*Node) bool { return true })
	for slot, scalar := range p.scalars {
		if values := b.Params[scalar.Name]; len(values) == b.Count && b.Count > 1 {
			s.swept.add(slot)
			s.columns = append(s.columns, column{slot, values, p.pinned.has(slot)})
		}
	}
	if len(s.columns) == 0 {
		return s
	}
	for slot, scalar := range p.scalars {
		if _, given := b.Params[scalar.Name]; !given && s.reaches(scalar.fallback) {
			s.defaults = append(s.defaults, slot)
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

func (s *sweep) reaches(x *Expr) bool { return x != nil && x.scalars.meets(&s.swept) }

func (s *sweep) reached(all []*Expr) []*Expr {
	return slices.DeleteFunc(slices.Clone(all), func(x *Expr) bool { return !s.reaches(x) })
}

func (s *sweep) reachesNode(n *Node) bool {
	switch {
	case slices.ContainsFunc(n.sizes(), s.reaches):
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
	switch {
	case g.Err == nil:
		s.describe(&g)
	case len(s.columns) > 0:
		return s.failures(first, g.Err)
	}
	if len(s.columns) == 0 {
		return g
	}
	g.Count = s.alike(first)
	return g
}

// alike counts the jobs from first on that differ from it in nothing that
// checkAll looks at. It must follow checkAll(first).
func (s *sweep) alike(first int) int {
	if !s.checkSwept(first) {
		return 1
	}
	s.groupKey = append(s.groupKey[:0], s.key...)
	job := first + 1
	for job < s.batch.Count && s.checkSwept(job) && slices.Equal(s.key, s.groupKey) {
		job++
	}
	return job - first
}

// failures returns the jobs from first on that fail the same check as it does.
func (s *sweep) failures(first int, err error) Group {
	g := Group{First: first, Count: 1, Err: err}
	// Where no swept name causes the failure, the short check finds who shares it.
	// That check may sample other passes of a loop, so it cannot speak for those.
	if s.budget == s.effort {
		g.Count = s.alike(first)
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
	s.begin()
	if err := s.bindScalars(s.batch, job, 1); err != nil {
		return "", err
	}
	// Conditions come first: they are there to explain what would fail later.
	for _, x := range s.plan.require {
		if err := s.condition(x); err != nil {
			return "", err
		}
	}
	if err := s.bindArrays(); err != nil {
		return "", err
	}
	if err := s.pictures(); err != nil {
		return "", err
	}
	if err := s.block(s.all); err != nil {
		return "", err
	}
	return s.options()
}

// checkSwept moves from the job that checkAll saw to another, and leaves in key
// all that the two must agree on. If they do not, its answer means nothing.
func (s *sweep) checkSwept(job int) bool {
	s.begin()
	for _, c := range s.columns {
		v := s.plan.scalars[c.slot].admit(c.values[job])
		if v.Kind == 0 {
			return false
		}
		s.frame.Slots[c.slot].Value = v
		if c.pinned {
			s.key = append(s.key, v.Bits, uint64(v.Kind))
		}
	}
	for _, slot := range s.defaults {
		if s.assign(slot, s.plan.scalars[slot].fallback) != nil {
			return false
		}
	}
	for _, x := range s.require {
		if v, err := s.frame.Eval(x.tree); err != nil || !v.True() {
			return false
		}
	}
	for _, x := range s.shapes {
		v, err := s.Eval(x, 0)
		if err != nil {
			return false
		}
		s.key = append(s.key, v.Bits, uint64(v.Kind&KindFloat))
	}
	return s.block(s.steps) == nil
}

func (s *sweep) describe(g *Group) {
	g.Arrays = slices.Clone(s.arrays)
	for i := range g.Arrays {
		a := &g.Arrays[i]
		a.Shape = append([]int{}, a.Shape...)
		g.DeviceBytes += a.Size()
	}
	g.Outputs = make([]Array, len(s.plan.outputs))
	for i, out := range s.plan.outputs {
		g.Outputs[i] = g.Arrays[out.Array]
		g.OutputBytes += g.Outputs[i].Size()
	}
}
