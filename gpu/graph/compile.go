package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// Compile checks g and plans it. It trusts nothing in g, and keeps a copy, so g
// may be changed afterwards. A fault in the graph is an [*Error].
func Compile(g *Graph) (*Plan, error) {
	if err := g.withinLimits(); err != nil {
		return nil, err
	}
	g = g.clone()
	c := &compiler{
		graph: g,
		plan:  &Plan{graph: g, names: map[string]NameInfo{}, slotOf: map[string]int{}},
		scope: map[string]*symbol{},
		ids:   map[string]*Node{},
	}
	for _, pass := range []func(){c.sources, c.needs, c.names, c.tileNames, c.defaults, c.arrays, c.tiles, c.conditions, c.options, c.steps, c.outputs, c.transfers} {
		pass()
		if c.err != nil {
			return nil, c.err
		}
	}
	c.plan.hash = g.Hash()
	return c.plan, nil
}

// A compiler keeps its first error, after which read does nothing.
type compiler struct {
	graph  *Graph
	plan   *Plan
	scope  map[string]*symbol
	ids    map[string]*Node
	node   *Node // the step being read
	tokens int
	err    error
}

func (c *compiler) failf(at Pos, format string, args ...any) {
	if c.err == nil {
		c.err = at.Errorf(format, args...)
	}
}

// origin names the graph in messages.
func (g *Graph) origin() string { return fmt.Sprintf("%.1000s", cmp.Or(g.File, g.Name, "graph")) }

// pos returns the place of t. Without a job file, the text itself must serve.
func (g *Graph) pos(t Text) Pos {
	if t.Line > 0 && g.File != "" {
		return Pos{g.File, t.Line, t.Col}.Among(g.Keys)
	}
	if t.Text == "" {
		return Pos{File: g.origin()}
	}
	return Pos{File: fmt.Sprintf("%.200s: in %.60q", g.origin(), t.Text)}
}

func (c *compiler) checkName(name string, at Pos) {
	if !expr.IsName(name) || len(name) > maxNameBytes {
		c.failf(at, "%.60q is not a name: use up to %d ASCII letters, digits and _, not starting with a digit", name, maxNameBytes)
	}
}

// declare brings a name into scope.
func (c *compiler) declare(name string, s *symbol) {
	c.checkName(name, s.pos)
	switch old := c.scope[name]; {
	case name == "null":
		c.failf(s.pos, "null is reserved; choose another name")
	case old != nil:
		c.failf(s.pos, "%s is already %s (%s); choose another name", name, old.what, old.pos)
	}
	c.scope[name] = s
}

func (c *compiler) declareScalar(name string, at Pos, kind NameKind) {
	p := c.plan
	if p.slots == maxScalars {
		c.failf(at, "there are more than %d params and dimensions", maxScalars)
		return
	}
	s := &symbol{what: "a dimension", pos: at, index: p.slots}
	if kind == NameParam {
		s.what, s.pending = "a param", true
	}
	s.scalars.add(p.slots)
	c.declare(name, s)
	p.scalars = append(p.scalars, scalar{NameInfo: NameInfo{Name: name, Kind: kind}, pos: at})
	p.slotOf[name] = p.slots
	p.slots++
}

func (c *compiler) declareArray(info ArrayInfo, shape []*Expr) {
	what := "a buffer"
	if info.Input {
		what = "an input"
	}
	c.declare(info.Name, &symbol{what: what, pos: info.Pos, isArray: true, index: len(c.plan.arrays)})
	c.plan.arrays = append(c.plan.arrays, info)
	c.plan.shapes = append(c.plan.shapes, shape)
}

// names declares the params, the arrays and the dimensions that inputs bind.
func (c *compiler) names() {
	g := c.graph
	for _, d := range g.Params {
		c.declareScalar(d.Name.Text, g.pos(d.Name), NameParam)
	}
	for i, d := range slices.Concat(g.Inputs, g.Buffers) {
		c.declareArray(ArrayInfo{Name: d.Name.Text, Pos: g.pos(d.Name), Input: i < len(g.Inputs)}, nil)
	}
	for i, d := range g.Inputs {
		c.read(d.Value, func(r *reader) {
			r.skim = true
			for _, dim := range r.arrayType(&c.plan.arrays[i]) {
				if expr.IsName(dim.text) && c.scope[dim.text] == nil {
					c.declareScalar(dim.text, dim.Pos, NameDimension)
				}
			}
		})
	}
}

func (c *compiler) defaults() {
	p := c.plan
	kinds := expr.Frame{Slots: make([]expr.Slot, p.slots)}
	for slot, d := range c.graph.Params {
		s, symbol := &p.scalars[slot], c.scope[d.Name.Text]
		s.Required = strings.TrimSpace(d.Value.Text) == ""
		if !s.Required {
			s.fallback = c.expression(d.Value)
			if c.err != nil {
				return
			}
			symbol.add(s.fallback.uses)
			s.AlwaysFloat = kinds.IsFloat(s.fallback.tree)
			if s.AlwaysFloat {
				kinds.Slots[slot].Value = expr.Float(0)
			}
		}
		symbol.pending = false
	}
	for _, s := range p.scalars {
		if expr.IsName(s.Name) { // no job gives origin(d) and the like
			p.names[s.Name] = s.NameInfo
		}
	}
}

func (c *compiler) arrays() {
	p := c.plan
	for i, d := range slices.Concat(c.graph.Inputs, c.graph.Buffers) {
		a := &p.arrays[i]
		c.read(d.Value, func(r *reader) { p.shapes[i] = r.arrayType(a) })
		if !a.Input {
			continue
		}
		info := InputInfo{Name: a.Name, Array: i, Type: a.Type, Rank: a.Rank, Image: a.Image, Decl: d.Value.Text, Dims: make([]string, a.Rank)}
		for axis, dim := range p.shapes[i] {
			if expr.IsName(dim.text) {
				info.Dims[axis] = dim.text
			}
			if p.names[dim.text].Kind == NameDimension {
				s := &p.scalars[p.slotOf[dim.text]]
				s.inputs = append(s.inputs, a.Name)
			}
		}
		p.inputs = append(p.inputs, info)
		p.names[a.Name] = NameInfo{Name: a.Name, Kind: NameInput, Required: true, Input: info}
	}
}

func (c *compiler) conditions() {
	for _, t := range c.graph.Require {
		c.plan.require = append(c.plan.require, c.expression(t))
	}
}
