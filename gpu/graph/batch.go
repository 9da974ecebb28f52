package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A Batch is consecutive jobs whose inputs have the same shapes.
type Batch struct {
	Count int
	// Params holds one value for all jobs, or Count values. A param that is
	// absent takes its default. Dimensions may be given here too. A column with
	// any float in it must be all floats.
	Params map[string][]Value
	// Repeats has the params whose values, as in a grid, serve several jobs each. Those may have any number.
	Repeats map[string]Repeat
	// Inputs holds in each Data one array for all jobs, or Count arrays back to
	// back. Shape is one job's.
	Inputs map[string]Array
}

// A Repeat gives job j the value (j + Skip) / Each, counted round and round.
type Repeat struct{ Each, Skip int }

// Value returns what a job has of one of the Params.
func (b Batch) Value(name string, job int) Value {
	return column{values: b.Params[name], repeat: b.Repeats[name]}.at(job)
}

// gives reports whether the batch has a fitting number of values for a param.
func (b Batch) gives(name string) bool {
	values := len(b.Params[name])
	if r, repeats := b.Repeats[name]; repeats {
		return values > 0 && r.Each > 0 && r.Skip >= 0 && r.Skip < r.Each
	}
	return values == 1 || values == b.Count
}

// bindScalars takes one job's params and dimensions, and its inputs' shapes.
func (e *Env) bindScalars(b Batch, job int) error {
	p := e.plan
	e.given = scalarSet{}
	for slot := range e.frame.Slots {
		e.set(slot, expr.Value{})
	}
	found := 0
	for slot := range p.scalars {
		s := &p.scalars[slot]
		values, ok := b.Params[s.Name]
		if !ok {
			continue
		}
		if !b.gives(s.Name) {
			return failf(&s.pos, "%s has %d values for %d jobs", s.Name, len(values), b.Count)
		}
		found++
		if err := e.give(slot, b.Value(s.Name, job)); err != nil {
			return err
		}
	}
	if found != len(b.Params) || len(b.Inputs) > len(p.inputs) {
		return p.unknownName(b)
	}
	for _, in := range p.inputs {
		if err := e.bindDimensions(b, in); err != nil {
			return err
		}
	}
	if err := e.bindTile(); err != nil {
		return err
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

// unknownName returns the error for a name in b that the plan does not take.
func (p *Plan) unknownName(b Batch) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(b.Params)), slices.Sorted(maps.Keys(b.Inputs))) {
		if slices.ContainsFunc(p.scalars, func(s scalar) bool { return s.Name == name && !expr.IsName(name) }) { // it is from SetTile
			continue
		}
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

// give sets a param or a dimension.
func (e *Env) give(slot int, v Value) error {
	s := &e.plan.scalars[slot]
	admitted := s.admit(v)
	if admitted.Kind == 0 {
		return failf(&s.pos, "%s cannot be %s", s.Name, v)
	}
	e.given.add(slot)
	e.set(slot, admitted)
	return nil
}

// keeps is a quick test for the usual values, which admit returns as they are.
func (s *scalar) keeps(v Value) bool {
	return v.Kind == KindInt && !s.AlwaysFloat || v.Kind == KindFloat && s.Kind != NameDimension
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

// bindDimensions takes an input's shape, and binds the dimensions still open.
func (e *Env) bindDimensions(b Batch, in InputInfo) error {
	p := e.plan
	at := &p.arrays[in.Array].Pos
	a, ok := b.Inputs[in.Name]
	switch {
	case !ok:
		if err := p.unknownName(b); err != nil {
			return err
		}
		return failf(at, "the input %s is missing; give it as %[1]s=FILE", in.Name)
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
		slot, bare := dim.tree.Slot()
		if bare && p.scalars[slot].Kind == NameDimension && e.frame.Slots[slot].Value.Kind == 0 {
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
