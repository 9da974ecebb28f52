package graph

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A symbol is a name in scope: an array, or a scalar with a slot.
type symbol struct {
	what    string // "a param" and the like, for messages
	pos     Pos
	isArray bool
	index   int
	pending bool // a param whose default has not been read yet
	uses
}

// constants stand in for names that the graph does not declare.
var constants = map[string]expr.Value{
	"true": expr.Int(1), "false": expr.Int(0), "M_PI": expr.Float(math.Pi),
	"INFINITY": expr.Float(math.Inf(1)), "NAN": expr.Float(math.NaN()), "FLT_MAX": expr.Float(math.MaxFloat32),
	"INT_MIN": expr.Int(math.MinInt32), "INT_MAX": expr.Int(math.MaxInt32), "UINT_MAX": expr.Int(math.MaxUint32),
}

// A reader parses one Text of a graph, in the compiler's present scope.
type reader struct {
	*expr.Parser
	c    *compiler
	text Text
	used uses // by the expression being read
	// skim accepts any name, to find dimensions before all names are known.
	skim bool

	cursor Pos // the place of the byte at offset, so that finding places stays linear
	offset int
}

// read calls parse on t, and checks that it took all of it.
func (c *compiler) read(t Text, parse func(*reader)) {
	if c.err != nil {
		return
	}
	r := &reader{c: c, text: t, cursor: c.graph.pos(t)}
	r.Parser = expr.NewParser(t.Text, r)
	parse(r)
	r.Expect("")
	if r.Err != nil {
		c.failf(r.pos(r.Err.Offset), "%s", r.Err.Message)
	}
	c.tokens += r.Tokens
	if c.tokens > maxTokens {
		c.failf(r.cursor, "declarations and steps have more than %d tokens; write repeated steps as a loop", maxTokens)
	}
}

// expression reads a Text that is one expression.
func (c *compiler) expression(t Text) (x *Expr) {
	if err := expr.DecimalComma(strings.TrimSpace(t.Text)); err != nil {
		c.failf(c.graph.pos(t), "%v", err)
	}
	c.read(t, func(r *reader) { x = r.expression() })
	return x
}

// pos returns the place of a byte of the text.
func (r *reader) pos(offset int) Pos {
	if r.cursor.Line == 0 {
		return r.cursor
	}
	if offset < r.offset {
		r.cursor, r.offset = r.c.graph.pos(r.text), 0
	}
	passed := r.text.Text[r.offset:offset]
	if i := strings.LastIndexByte(passed, '\n'); i >= 0 {
		r.cursor.Line += strings.Count(passed, "\n")
		r.cursor.Col = r.text.Col
		passed = passed[i+1:]
	}
	r.cursor.Col += utf8.RuneCountInString(passed)
	r.offset = offset
	return r.cursor
}

func (r *reader) expression() *Expr {
	start := r.Offset()
	x := &Expr{Pos: r.pos(start)}
	r.used = uses{}
	x.tree = r.Expr()
	x.text, x.uses = r.Since(start), r.used
	return x
}

// list reads from least to most expressions with commas between them.
func (r *reader) list(what string, least, most int) []*Expr {
	start := r.Offset()
	list := []*Expr{r.expression()}
	for len(list) <= most && r.Accept(",") {
		list = append(list, r.expression())
	}
	if len(list) < least || len(list) > most {
		r.Failf(start, "expected %d to %d %s", least, most, what)
	}
	return list
}

// array reads the name of an array. After a fault it returns 0.
func (r *reader) array() int {
	start := r.Offset()
	s, err := r.c.lookup(r.Name("the name of an array"), true)
	if err != nil {
		r.Failf(start, "%v", err)
		return 0
	}
	return s.index
}

// Scalar implements expr.Scope.
func (r *reader) Scalar(name string) (*expr.Node, error) {
	if r.skim {
		return expr.Const(expr.Int(0)), nil
	}
	if v, ok := constants[name]; ok && r.c.scope[name] == nil {
		return expr.Const(v), nil
	}
	s, err := r.c.lookup(name, false)
	if err != nil {
		return nil, err
	}
	r.used.add(s.uses)
	r.c.plan.noteHalo(s.index)
	return expr.Variable(s.index), nil
}

// Array implements expr.Scope.
func (r *reader) Array(name string) (array int, float bool, err error) {
	if r.c.node == nil {
		return 0, false, fmt.Errorf("%s[...] reads from the device, which only steps can do", name)
	}
	s, err := r.c.lookup(name, true)
	if err != nil {
		return 0, false, err
	}
	info := r.c.plan.arrays[s.index]
	if info.Image != 0 || info.Type == Record {
		return 0, false, fmt.Errorf("%s is an image or holds records, so it has no numbers to index", name)
	}
	r.used.readsArray = true
	r.c.node.scalarReads = append(r.c.node.scalarReads, s.index)
	return s.index, info.Type.IsFloat(), nil
}

// lookup finds an array or a scalar in scope.
func (c *compiler) lookup(name string, array bool) (*symbol, error) {
	s := c.scope[name]
	switch {
	case name == "null":
		return nil, errors.New("null can only be a whole argument of a kernel")
	case s == nil && name == "None":
		return nil, errors.New("there is no None; write null for a pointer argument, or leave local out")
	case s == nil && !expr.IsName(name) && name != "":
		return nil, fmt.Errorf("%.200s needs its dimension to be listed under tiles", name)
	case s == nil:
		var names []string
		for known, other := range c.scope {
			if other.isArray || !array {
				names = append(names, known)
			}
		}
		return nil, fmt.Errorf("unknown name %q%s", name, Suggest(name, names))
	case array && !s.isArray:
		return nil, fmt.Errorf("%s is %s, not an array", name, s.what)
	case !array && s.isArray:
		return nil, fmt.Errorf("%s is %s, not a number; in a step, %s[0] reads its first element", name, s.what, name)
	case s.pending:
		return nil, fmt.Errorf("%s is not declared yet: a default can use earlier params and dimensions", name)
	}
	return s, nil
}
