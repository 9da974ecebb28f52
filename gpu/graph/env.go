package graph

import (
	"errors"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// ErrUnknown is the error of a value that depends on buffer[i], in an Env without Read.
var ErrUnknown = expr.ErrUnknown

// An Env holds the values of some jobs while their steps are walked. Its methods
// answer for the job in focus. It is for one goroutine.
//
// Its errors wrap an [*Error], but for those of Read. [Plan.Groups] does not try
// every pass of a long loop, so any job may still meet one.
type Env struct {
	// Read answers buffer[i] with the element at a checked flat index. The array
	// has already been passed through Storage.
	Read func(array int, index int64) (Value, error)

	plan    *Plan
	frame   expr.Frame
	jobs    []Job
	given   scalarSet // by the batch, while a job is checked
	varying scalarSet // perhaps not the same for all jobs
	ragged  bool      // the jobs may differ in their arrays' shapes
	arrays  []Array   // of the job in focus, without Data
	storage []int32   // by job and array, if the plan has a swap
}

// A Job is one job of a [Group] that has no error.
type Job struct {
	Group *Group
	Index int // in its Batch
}

// NewEnv returns an Env with no jobs bound.
func (p *Plan) NewEnv() *Env {
	e := &Env{plan: p, arrays: make([]Array, len(p.arrays))}
	e.frame = expr.Frame{Slots: make([]expr.Slot, p.slots), Read: e.element}
	return e
}

// Bind starts jobs of any groups of the plan, numbered from 0 in this order, and
// puts the first in focus. An Env can be bound again, and reuses its memory.
func (e *Env) Bind(jobs []Job) {
	e.jobs = jobs
	e.findVarying()
	for slot := range e.frame.Slots {
		e.set(slot, expr.Value{})
	}
	for slot, v := range jobs[0].Group.scalars {
		e.set(slot, v)
	}
	for first := 0; first < len(jobs); {
		end := first + 1
		for end < len(jobs) && jobs[end] == (Job{jobs[first].Group, jobs[first].Index + end - first}) {
			end++
		}
		e.bindColumns(first, end)
		first = end
	}
	e.storage = e.storage[:0]
	if e.plan.swaps {
		for i := range len(jobs) * len(e.plan.arrays) {
			e.storage = append(e.storage, int32(i%len(e.plan.arrays)))
		}
	}
	e.Focus(0)
}

func (e *Env) findVarying() {
	first := e.jobs[0].Group
	e.varying = first.swept.reached
	e.ragged = false
	previous := first
	for _, job := range e.jobs {
		if job.Group == previous {
			continue
		}
		previous = job.Group
		e.ragged = true
		e.varying.addAll(&job.Group.swept.reached)
		for slot, v := range job.Group.scalars {
			if v != first.scalars[slot] {
				e.varying.add(slot)
			}
		}
	}
}

// bindColumns sets the varying scalars of the jobs from first to end, which follow each other in one group.
func (e *Env) bindColumns(first, end int) {
	g := e.jobs[first].Group
	for slot := range e.varying.all() {
		if g.swept.reached.has(slot) {
			continue
		}
		column := e.column(slot)[first:end]
		for i := range column {
			column[i] = g.scalars[slot]
		}
	}
	for _, given := range g.swept.columns {
		given.read(&e.plan.scalars[given.slot], e.column(given.slot)[first:end], e.jobs[first].Index)
	}
	for _, slot := range g.swept.defaults {
		for job := first; job < end; job++ {
			e.frame.Job = job
			e.column(slot)[job], _ = e.eval(e.plan.scalars[slot].fallback) // Groups has seen it succeed
		}
	}
}

// column returns a slot's values by job, and makes room for them if it had one for all.
func (e *Env) column(slot int) []expr.Value {
	s := &e.frame.Slots[slot]
	if len(s.Column) == 0 {
		s.Column = slices.Grow(s.Column, len(e.jobs))[:len(e.jobs)]
	}
	return s.Column
}

// Focus makes the Env answer for one of the bound jobs.
func (e *Env) Focus(job int) {
	e.frame.Job = job
	e.arrays = e.jobs[job].Group.Arrays
}

// set gives a slot one value for all jobs.
func (e *Env) set(slot int, v expr.Value) {
	s := &e.frame.Slots[slot]
	s.Value = v
	s.Column = s.Column[:0]
}

// store gives a slot that depends on some names its value, for the job in focus
// or, if none of them varies, for all.
func (e *Env) store(slot int, on *uses, v expr.Value) {
	if e.varies(on) {
		e.column(slot)[e.frame.Job] = v
	} else {
		e.set(slot, v)
	}
}

// assign sets a slot to x.
func (e *Env) assign(slot int, x *Expr) error {
	v, err := e.eval(x)
	e.store(slot, &x.uses, v)
	return err
}

func (e *Env) varies(u *uses) bool {
	return len(e.jobs) > 1 && (u.readsArray || u.scalars.meets(&e.varying))
}

// Varies reports whether x, which may be nil, may differ between the bound jobs.
func (e *Env) Varies(x *Expr) bool { return x != nil && e.varies(&x.uses) }

// SizesVary reports whether the bound jobs may differ in a step's launch sizes,
// local memory, ranges or passes.
func (e *Env) SizesVary(n *Node) bool {
	return e.varies(&n.sized) || e.ragged && (n.Kind == StepFill || n.Kind == StepSwap || n.transfers())
}

// Eval returns x. [Type.Put] converts the result.
func (e *Env) Eval(x *Expr) (Value, error) {
	v, err := e.eval(x)
	return Value(v), err
}

func (e *Env) eval(x *Expr) (expr.Value, error) {
	v, err := e.frame.Eval(x.tree)
	if err != nil {
		return expr.Value{}, x.explain(err)
	}
	return v, nil
}

func (e *Env) integer(x *Expr) (int64, error) {
	v, err := e.eval(x)
	if err != nil {
		return 0, err
	}
	i, err := v.Int64()
	if err != nil {
		return 0, failf(&x.Pos, "%s is %s: %v", x, v, err)
	}
	return i, nil
}

func (e *Env) size(x *Expr) (int, error) {
	i, err := e.integer(x)
	if i < 0 && err == nil {
		return 0, failf(&x.Pos, "%s is %d, and a size cannot be negative", x, i)
	}
	return int(i), err
}

func (e *Env) element(array int, index expr.Value) (expr.Value, error) {
	i, err := index.Int64()
	if length := e.arrays[array].Len(); err != nil || i < 0 || i >= length {
		return expr.Value{}, errors.New(outOfBounds(e.plan.arrays[array].Name, index.String(), length))
	}
	if e.Read == nil {
		return expr.Value{}, expr.ErrUnknown
	}
	v, err := e.Read(e.Storage(e.frame.Job, array), i)
	if err != nil {
		return expr.Value{}, readError{err}
	}
	return expr.Value(v), nil
}

func outOfBounds(name, index string, length int64) string {
	return name + "[" + index + "] is out of bounds: " + name + " has " + strconv.FormatInt(length, 10) + " elements"
}
