package expr

import (
	"maps"
	"slices"
)

type op uint8

const (
	opConst op = iota
	opSlot
	opElement
	opAnd
	opOr
	opWhere

	// One operand.
	opNeg
	opNot
	opComplement
	opAbs
	opFloor
	opCeil
	opInt
	opFloat
	opSqrt
	opExp
	opLog
	opLog2
	opSin
	opCos
	opTan

	// Two operands.
	opAdd
	opSub
	opMul
	opDiv
	opMin
	opMax
	opPow
	opAtan2
	opLess
	opLessEqual
	opGreater
	opGreaterEqual
	opEqual
	opNotEqual

	// Two integer operands.
	opMod
	opShiftLeft
	opShiftRight
	opBitAnd
	opBitOr
	opBitXor
	opCeilDiv
	opRoundUp
)

// A Node is an expression tree.
type Node struct {
	op      op
	float   bool  // an element of a float array
	height  int16 // at most MaxDepth
	index   int32 // of a slot or an array
	value   Value
	a, b, c *Node
}

// Const returns a node that stands for v.
func Const(v Value) *Node { return &Node{value: v} }

// Variable returns a node that stands for a slot of the Frame.
func Variable(slot int) *Node { return &Node{op: opSlot, index: int32(slot)} }

// OrZero returns a node that stands for where(condition, value, 0).
func OrZero(condition, value *Node) *Node {
	return &Node{op: opWhere, a: condition, b: value, c: Const(Int(0))}
}

// Slot returns the slot of a node that is a bare name.
func (n *Node) Slot() (int, bool) { return int(n.index), n.op == opSlot }

var operators = map[string]struct {
	op         op
	precedence int
}{
	"||": {opOr, 1}, "&&": {opAnd, 2}, "|": {opBitOr, 3}, "^": {opBitXor, 4}, "&": {opBitAnd, 5},
	"==": {opEqual, 6}, "!=": {opNotEqual, 6},
	"<": {opLess, 7}, "<=": {opLessEqual, 7}, ">": {opGreater, 7}, ">=": {opGreaterEqual, 7},
	"<<": {opShiftLeft, 8}, ">>": {opShiftRight, 8},
	"+": {opAdd, 9}, "-": {opSub, 9}, "*": {opMul, 10}, "/": {opDiv, 10}, "%": {opMod, 10},
}

var prefixes = map[string]op{"-": opNeg, "!": opNot, "~": opComplement}

var functions = map[string]struct {
	op    op
	arity int
}{
	"min": {opMin, 2}, "max": {opMax, 2}, "abs": {opAbs, 1}, "ceildiv": {opCeilDiv, 2}, "roundup": {opRoundUp, 2},
	"floor": {opFloor, 1}, "ceil": {opCeil, 1}, "sqrt": {opSqrt, 1}, "pow": {opPow, 2}, "exp": {opExp, 1},
	"log": {opLog, 1}, "log2": {opLog2, 1}, "int": {opInt, 1}, "float": {opFloat, 1}, "where": {opWhere, 3},
	"sin": {opSin, 1}, "cos": {opCos, 1}, "tan": {opTan, 1}, "atan2": {opAtan2, 2},
}

// Expr reads one expression. After a fault the result must not be evaluated.
func (p *Parser) Expr() *Node { return p.binary(1) }

func (p *Parser) binary(precedence int) *Node {
	left := p.operand()
	for {
		operator := operators[p.Token()]
		if operator.precedence < precedence {
			return left
		}
		p.Next()
		left = p.apply(operator.op, left, p.binary(operator.precedence+1))
	}
}

func (p *Parser) operand() *Node {
	p.depth++
	defer func() { p.depth-- }()
	p.limit(p.depth)
	at, token := p.Offset(), p.Token()
	if prefix, ok := prefixes[token]; ok {
		p.Next()
		return p.apply(prefix, p.operand())
	}
	switch {
	case p.Accept("+"):
		return p.operand()
	case p.Accept("("):
		inner := p.Expr()
		if p.Token() == "," {
			p.Failf(p.Offset(), "( ) holds one value; write sizes without it, as in global: w, h, and decimals with a point")
		}
		p.Expect(")")
		return inner
	case isNumber(token):
		v, err := literal(p.Next(), 8)
		if err != nil {
			p.Failf(at, "%.40s %v", token, err)
		}
		return Const(v)
	}
	name := p.Name("a number, a name or (")
	switch {
	case p.Err != nil:
		return &Node{}
	case p.Accept("("):
		return p.call(at, name)
	case p.Accept("["):
		return p.element(at, name)
	}
	return p.scalar(at, name)
}

func (p *Parser) scalar(at int, name string) *Node {
	n, err := p.scope.Scalar(name)
	if err != nil {
		p.Failf(at, "%v", err)
		return &Node{}
	}
	return n
}

func (p *Parser) element(at int, name string) *Node {
	array, float, err := p.scope.Array(name)
	if err != nil {
		p.Failf(at, "%v", err)
	}
	n := p.apply(opElement, p.Expr())
	n.index, n.float = int32(array), float
	if p.Token() == "," {
		p.Failf(p.Offset(), "an index is flat; write %s[row * width + column]", name)
	}
	p.Expect("]")
	return n
}

// TileFunctions take a dimension, and say where a tile lies along it.
var TileFunctions = []string{"origin", "whole", "before", "after"}

// TileName is the name by which a Scope knows one of those.
func TileName(function, dimension string) string { return function + "(" + dimension + ")" }

func (p *Parser) call(at int, name string) *Node {
	if slices.Contains(TileFunctions, name) {
		dimension := p.Name("a dimension that is cut")
		p.Expect(")")
		return p.scalar(at, TileName(name, dimension))
	}
	f, ok := functions[name]
	if !ok {
		p.Failf(at, "unknown function %q%s", name, Suggest(name, slices.Collect(maps.Keys(functions))))
	}
	args := []*Node{p.Expr()}
	for p.Accept(",") {
		args = append(args, p.Expr())
	}
	p.Expect(")")
	if (f.op == opMin || f.op == opMax) && len(args) > 2 {
		for _, next := range args[1:] {
			args[0] = p.apply(f.op, args[0], next)
		}
		return args[0]
	}
	if len(args) != f.arity {
		p.Failf(at, "%s takes %d argument(s), got %d", name, f.arity, len(args))
	}
	return p.apply(f.op, args...)
}

func (p *Parser) apply(o op, args ...*Node) *Node {
	if p.Err != nil {
		return &Node{}
	}
	var operands [3]*Node
	copy(operands[:], args)
	n := &Node{op: o, a: operands[0], b: operands[1], c: operands[2]}
	for _, arg := range args {
		n.height = max(n.height, arg.height+1)
	}
	p.limit(int(n.height))
	return n
}

func (p *Parser) limit(depth int) {
	if depth > MaxDepth {
		p.Failf(p.Offset(), "the expression is more than %d levels deep; name its parts with params or let", MaxDepth)
	}
}
