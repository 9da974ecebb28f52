package graph

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A Plan is a checked graph. It is immutable and safe for concurrent use; the
// slices that its methods return must not be changed.
type Plan struct {
	graph *Graph
	hash  string

	// Params and dimensions take the first slots of an Env, in this order. Lets,
	// loop variables and fill indices take the others.
	scalars []scalar
	slots   int
	names   map[string]NameInfo
	slotOf  map[string]int

	arrays  []ArrayInfo
	shapes  [][]*Expr // by array
	inputs  []InputInfo
	options []optionPart
	require []*Expr

	cuts   []CutInfo
	ofTile scalarSet // what differs between the tiles of a job

	outputs    []OutputInfo
	reductions []ReductionInfo
	reduced    []Reduced
	tables     []TableInfo

	steps []*Node // the top block, in the order that it runs
	nodes []*Node

	swaps  bool // a step is a swap
	prints bool // a kernel may call printf, so none is dead
}

// A scalar is a param or a dimension.
type scalar struct {
	NameInfo
	pos      Pos
	fallback *Expr    // a param's default, or nil
	inputs   []string // whose shapes bind a dimension
}

// Graph returns the graph that was compiled.
func (p *Plan) Graph() *Graph { return p.graph }

// Hash returns the graph's [Graph.Hash].
func (p *Plan) Hash() string { return p.hash }

// Inputs lists the inputs as they were declared.
func (p *Plan) Inputs() []InputInfo { return p.inputs }

// Arrays lists the inputs and then the buffers.
func (p *Plan) Arrays() []ArrayInfo { return p.arrays }

// Nodes lists every step as it was written, nested and dead ones too.
func (p *Plan) Nodes() []*Node { return p.nodes }

// Params lists the params as they were declared.
func (p *Plan) Params() []NameInfo {
	params := make([]NameInfo, len(p.graph.Params))
	for i := range params {
		params[i] = p.scalars[i].NameInfo
	}
	return params
}

// OptionsDependOn lists the params, dimensions and inputs that the compiler
// options depend on.
func (p *Plan) OptionsDependOn() []string {
	var all []*Expr
	for _, part := range p.options {
		if part.value != nil {
			all = append(all, part.value)
		}
	}
	return p.dependsOn(all)
}

func (p *Plan) dependsOn(exprs []*Expr) (names []string) {
	all := usesOf(exprs)
	for slot := range all.scalars.all() {
		names = append(append(names, p.scalars[slot].Name), p.scalars[slot].inputs...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Lookup describes a name that a job can give a value.
func (p *Plan) Lookup(name string) (NameInfo, error) {
	if info, ok := p.names[name]; ok {
		return info, nil
	}
	if slices.ContainsFunc(p.arrays, func(a ArrayInfo) bool { return a.Name == name }) {
		return NameInfo{}, fmt.Errorf("%s is a buffer, which starts as zeros; declare it under inputs to give it data", name)
	}
	return NameInfo{}, fmt.Errorf("%s has no param, dimension or input %q%s", p.graph.origin(), name, Suggest(name, slices.Collect(maps.Keys(p.names))))
}

// Suggest returns the end of a message about an unknown word: the nearest valid
// spelling if one is close, else the valid words if they are few.
func Suggest(word string, valid []string) string { return expr.Suggest(word, valid) }

// FixedDim returns an axis of an input that is a constant, such as the 4 of
// float[h, w, 4].
func (p *Plan) FixedDim(input string, axis int) (int, bool) {
	info := p.names[input]
	if info.Kind != NameInput || axis < 0 || axis >= info.Input.Rank {
		return 0, false
	}
	size, err := p.NewEnv().size(p.shapes[info.Input.Array][axis])
	return size, err == nil
}

// RawShape returns the shape of an input of which only the number of elements
// is known. At most one dimension may be missing from known and the defaults.
// With negative items, none may.
func (p *Plan) RawShape(input string, items int64, known map[string]Value) ([]int, error) {
	info := p.names[input]
	if info.Kind != NameInput {
		return nil, fmt.Errorf("%s has no input %q", p.graph.origin(), input)
	}
	dims := p.shapes[info.Input.Array]
	e, err := p.partialEnv(known)
	if err != nil {
		return nil, err
	}
	shape := make([]int, len(dims))
	var unbound []int
	for axis, dim := range dims {
		shape[axis], err = e.size(dim)
		switch {
		case err == nil:
		case !errors.Is(err, expr.ErrUnknown):
			return nil, err
		case items < 0 || len(unbound) > 0 && dims[unbound[0]].text != dim.text:
			return nil, fmt.Errorf("raw data has no shape, and %s: %s leaves %s open; give it as NAME=VALUE", input, info.Input.Decl, dim)
		default:
			shape[axis], unbound = 1, append(unbound, axis)
		}
	}
	if rest := product(1, shape); rest > 0 {
		size := items / rest
		if len(unbound) > 1 {
			size = int64(math.Round(math.Pow(float64(size), 1/float64(len(unbound)))))
		}
		for _, axis := range unbound {
			shape[axis] = int(size)
		}
	}
	if items >= 0 && product(1, shape) != items {
		return nil, fmt.Errorf("%d elements do not fill %s: %s; the nearest shape is %s", items, input, info.Input.Decl, formatShape(shape))
	}
	return shape, nil
}

// partialEnv knows the given scalars, and the defaults that follow from them.
func (p *Plan) partialEnv(known map[string]Value) (*Env, error) {
	e := p.NewEnv()
	for name := range known {
		if slot, ok := p.slotOf[name]; ok {
			if err := e.give(slot, known[name]); err != nil {
				return nil, err
			}
		}
	}
	for slot, s := range p.scalars {
		if s.fallback == nil || e.given.has(slot) {
			continue
		}
		if err := e.assign(slot, s.fallback); err != nil && !errors.Is(err, expr.ErrUnknown) {
			return nil, err
		}
	}
	return e, nil
}
