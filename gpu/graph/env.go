package graph

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
	"github.com/clfleet/clfleet/gpu/graph/internal/source"
)

// A Batch is consecutive jobs whose inputs have the same shapes.
type Batch struct {
	Count int
	// Params holds one value for all jobs, or Count values. A param that is
	// absent takes its default. Dimensions may be given here too. A column with
	// any float in it must be all floats.
	Params map[string][]Value
	// Inputs holds in each Data one array for all jobs, or Count arrays back to
	// back. Shape is one job's.
	Inputs map[string]Array
}

// An Env holds the values of some jobs of one [Group] while their steps are
// walked. Jobs are numbered from 0 within it. It is for one goroutine.
//
// Its errors wrap an [*Error], but for those of Read. [Plan.Groups] does not try
// every pass of a long loop, so an error with several jobs bound may be that of
// one alone: run them again singly.
type Env struct {
	// Read answers buffer[i] with the element at a checked flat index. The array
	// has already been passed through Storage.
	Read func(array int, index int64) (Value, error)

	plan    *Plan
	frame   expr.Frame
	jobs    int
	given   scalarSet
	varying scalarSet // given, and not the same for all jobs
	arrays  []Array   // without Data
	storage []int
}

// NewEnv returns an Env with no jobs bound.
func (p *Plan) NewEnv() *Env {
	e := &Env{plan: p, jobs: 1, arrays: make([]Array, len(p.arrays)), storage: make([]int, len(p.arrays))}
	e.frame = expr.Frame{Slots: make([]expr.Slot, p.slots), Read: e.element}
	return e
}

// Bind starts count jobs of b from first, which must be of one Group, and undoes
// all swaps. An Env can be bound again and again, and reuses its memory.
func (e *Env) Bind(b Batch, first, count int) error {
	if err := e.bindScalars(b, first, count); err != nil {
		return err
	}
	return e.bindArrays()
}

func (e *Env) bindScalars(b Batch, first, count int) error {
	p := e.plan
	if first < 0 || count < 1 || count > b.Count-first {
		return fmt.Errorf("a batch of %d jobs has no %d jobs from %d on", b.Count, count, first)
	}
	e.jobs, e.frame.Job, e.given, e.varying = count, 0, scalarSet{}, scalarSet{}
	for slot := range e.frame.Slots {
		e.set(slot, expr.Value{})
	}
	found := 0
	for slot := range p.scalars {
		s := &p.scalars[slot]
		values, ok := b.Params[s.Name]
		switch {
		case !ok:
			continue
		case len(values) == b.Count:
			values = values[first : first+count]
		case len(values) != 1:
			return failf(&s.pos, "%s has %d values for %d jobs", s.Name, len(values), b.Count)
		}
		found++
		if err := e.give(slot, values); err != nil {
			return err
		}
	}
	if found != len(b.Params) || len(b.Inputs) > len(p.inputs) {
		return p.strayName(b)
	}
	for _, in := range p.inputs {
		if err := e.bindDimensions(b, in); err != nil {
			return err
		}
	}
	for slot := range p.graph.Params {
		switch s := &p.scalars[slot]; {
		case e.given.has(slot):
		case s.Required:
			return failf(&s.pos, "%s has no default; give it as %[1]s=VALUE", s.Name)
		default:
			if err := e.assign(slot, s.fallback); err != nil {
				return err
			}
		}
	}
	return nil
}

// strayName returns the error for a name in b that the plan does not take.
func (p *Plan) strayName(b Batch) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(b.Params)), slices.Sorted(maps.Keys(b.Inputs))) {
		info, err := p.Lookup(name)
		_, isValue := b.Params[name]
		_, isArray := b.Inputs[name]
		switch {
		case err != nil:
			return err
		case isValue && info.Kind == NameInput:
			return fmt.Errorf("%s is an input; give it an array, not a number", name)
		case isArray && info.Kind != NameInput:
			return fmt.Errorf("%s takes a number, not an array", name)
		}
	}
	return nil
}

func (e *Env) set(slot int, v expr.Value) {
	s := &e.frame.Slots[slot]
	s.Value, s.Column = v, s.Column[:0]
}

// give sets a param or a dimension to one value, or to one for each job.
func (e *Env) give(slot int, values []Value) error {
	s, target := &e.plan.scalars[slot], &e.frame.Slots[slot]
	e.given.add(slot)
	if slices.ContainsFunc(values, func(v Value) bool { return v != values[0] }) {
		e.varying.add(slot)
	} else {
		values = values[:1]
	}
	target.Column = slices.Grow(target.Column[:0], len(values))
	for _, v := range values {
		if target.Value = s.admit(v); target.Value.Kind == 0 {
			return failf(&s.pos, "%s cannot be %s", s.Name, v)
		}
		if len(values) > 1 {
			target.Column = append(target.Column, target.Value)
		}
	}
	return nil
}

// admit returns v in the scalar's type, or the zero Value if it has none.
func (s *scalar) admit(v Value) expr.Value {
	switch {
	case !v.Valid():
		return expr.Value{}
	case s.AlwaysFloat:
		return expr.Float(v.Float())
	case s.Kind == NameDimension:
		whole, _ := expr.Value(v).Whole()
		return whole
	default:
		return expr.Value(v)
	}
}

// assign sets a slot to x, for each job where that varies.
func (e *Env) assign(slot int, x *Expr) error {
	if !e.Varies(x) {
		v, err := e.eval(x, 0)
		e.set(slot, v)
		return err
	}
	column := e.frame.Slots[slot].Column[:0]
	for job := range e.jobs {
		v, err := e.eval(x, job)
		if err != nil {
			return err
		}
		column = append(column, v)
	}
	e.frame.Slots[slot].Column = column
	return nil
}

// bindDimensions takes an input's shape, and binds the dimensions still open.
func (e *Env) bindDimensions(b Batch, in InputInfo) error {
	p := e.plan
	at := &p.arrays[in.Array].Pos
	a, ok := b.Inputs[in.Name]
	switch {
	case !ok:
		return cmp.Or(p.strayName(b), failf(at, "the input %s is missing; give it as %[1]s=FILE", in.Name))
	case a.Type.Stored() != in.Type.Stored():
		return failf(at, "%s is declared %s and its data holds %s", in.Name, in.Decl, a.Type)
	case a.Size() < 0 || a.ElementSize() < 1:
		return failf(at, "%s cannot have the shape %s with elements of %d bytes", in.Name, formatShape(a.Shape), a.ElementSize())
	}
	shape := e.arrays[in.Array].Shape[:0]
	shape = append(shape, a.Shape...)
	// NumPy writes a lone number or struct with no axis or with one.
	if a.Len() == 1 && len(shape)+in.Rank == 1 {
		shape = append(shape, 1)[:in.Rank]
	}
	if len(shape) != in.Rank {
		return failf(at, "%s is declared %s and its data has the shape %s", in.Name, in.Decl, formatShape(shape))
	}
	e.arrays[in.Array] = Array{Type: in.Type, Shape: shape}
	if in.Type == Record {
		e.arrays[in.Array].ItemSize = a.ItemSize
	}
	for axis, dim := range p.shapes[in.Array] {
		if slot, bare := dim.tree.Slot(); bare && p.scalars[slot].Kind == NameDimension && e.frame.Slots[slot].Value.Kind == 0 {
			e.set(slot, expr.Int(int64(shape[axis])))
		}
	}
	return nil
}

// bindArrays checks the inputs' shapes and works out the buffers'.
func (e *Env) bindArrays() error {
	p := e.plan
	var total int64
	for i := range p.arrays {
		info, a := &p.arrays[i], &e.arrays[i]
		e.storage[i] = i
		if !info.Input {
			a.Type, a.Shape = info.Type, a.Shape[:0]
		}
		for axis, dim := range p.shapes[i] {
			size, err := e.size(dim)
			switch {
			case err != nil:
				return err
			case !info.Input:
				a.Shape = append(a.Shape, size)
			case size != a.Shape[axis]:
				return failf(&dim.Pos, "%s has the shape %s, but it is declared %s and %s is %d%s",
					info.Name, formatShape(a.Shape), p.inputs[i].Decl, dim, size, e.boundBy(dim))
			}
		}
		size := a.Size()
		if size < 0 || size > maxBytes-total {
			return failf(&info.Pos, "%s, of shape %s, is larger than any device's memory", info.Name, formatShape(a.Shape))
		}
		total += size
		if info.Image != 0 && info.Rank > info.Image && !slices.Contains([]int{1, 2, 4}, a.Shape[info.Image]) {
			return failf(&info.Pos, "the image %s has %d channels; images have 1, 2 or 4", info.Name, a.Shape[info.Image])
		}
	}
	return nil
}

// boundBy names the inputs whose shapes gave the dimensions in x.
func (e *Env) boundBy(x *Expr) string {
	var text strings.Builder
	for slot := range x.scalars.all() {
		s := e.plan.scalars[slot]
		if s.Kind != NameDimension || e.given.has(slot) {
			continue
		}
		in := e.plan.names[s.inputs[0]].Input
		fmt.Fprintf(&text, " (%s comes from %s, of shape %s)", s.Name, in.Name, formatShape(e.arrays[in.Array].Shape))
	}
	return text.String()
}

func formatShape(shape []int) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }

// options expands the compiler options, and checks what came of them.
func (e *Env) options() (string, error) {
	var text strings.Builder
	var last *Expr
	for _, part := range e.plan.options {
		text.WriteString(part.text)
		if part.value == nil {
			continue
		}
		last = part.value
		v, err := e.eval(last, 0)
		if err != nil {
			return "", err
		}
		text.WriteString(v.String())
	}
	if last != nil {
		if _, err := source.ParseOptions(text.String()); err != nil {
			return "", failf(&last.Pos, "%v", err)
		}
	}
	return text.String(), nil
}

// Varies reports whether x may differ between the bound jobs.
func (e *Env) Varies(x *Expr) bool { return e.jobs > 1 && x.scalars.meets(&e.varying) }

// Eval returns x for one job. [Type.Put] converts the result.
func (e *Env) Eval(x *Expr, job int) (Value, error) {
	v, err := e.eval(x, job)
	return Value(v), err
}

func (e *Env) eval(x *Expr, job int) (expr.Value, error) {
	e.frame.Job = job
	v, err := e.frame.Eval(x.tree)
	if err != nil {
		return expr.Value{}, x.explain(err)
	}
	return v, nil
}

// put writes x as type t.
func (e *Env) put(x *Expr, job int, t Type, dst []byte) error {
	v, err := e.eval(x, job)
	if err != nil {
		return err
	}
	if err := t.Put(dst, Value(v)); err != nil {
		return x.explain(err)
	}
	return nil
}

// Column writes x as type t for every bound job, stride bytes apart.
func (e *Env) Column(x *Expr, t Type, dst []byte, stride int) error {
	for job := range e.jobs {
		if err := e.put(x, job, t, dst[job*stride:]); err != nil {
			return err
		}
	}
	return nil
}

// integer evaluates an expression that all bound jobs agree on.
func (e *Env) integer(x *Expr) (int64, error) {
	v, err := e.eval(x, 0)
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
	v, err := e.Read(e.storage[array], i)
	if err != nil {
		return expr.Value{}, readError{err}
	}
	return expr.Value(v), nil
}

func outOfBounds(name, index string, length int64) string {
	return name + "[" + index + "] is out of bounds: " + name + " has " + strconv.FormatInt(length, 10) + " elements"
}
