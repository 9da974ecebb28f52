package differ

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// A number is an exact integer or a double.
type number struct {
	integer *big.Int // nil for a float; never changed
	float   float64
	dropped bool // a division on the way here dropped a remainder
}

func integer(i int) number   { return number{integer: big.NewInt(int64(i))} }
func float(x float64) number { return number{float: x} }

func (v number) isFloat() bool { return v.integer == nil }

// String spells a number for a command line.
func (v number) String() string {
	if !v.isFloat() {
		return v.integer.String()
	}
	text := strings.TrimPrefix(strings.ToLower(strconv.FormatFloat(v.float, 'g', -1, 64)), "+")
	if finite(v.float) && !strings.ContainsAny(text, ".e") {
		text += ".0"
	}
	return text
}

// An expr is a tree of operators and functions. It is never changed, so trees may share their parts.
type expr struct {
	op    string // an operator, a function, or one of the three below
	args  []*expr
	text  string // a literal's spelling, or a name
	value number // of a literal
}

const (
	literalOp = "literal"
	nameOp    = "name"
	elementOp = "element" // text[args[0]]
)

func spelled(text string, v number) *expr { return &expr{op: literalOp, text: text, value: v} }
func name(text string) *expr              { return &expr{op: nameOp, text: text} }
func op(o string, args ...*expr) *expr    { return &expr{op: o, args: args} }
func whole(i int) *expr                   { return literal(integer(i)) }
func literal(v number) *expr              { return spelled(v.String(), v) }

func elementOf(array string, index *expr) *expr {
	return &expr{op: elementOp, text: array, args: []*expr{index}}
}

var constants = []*expr{
	spelled("true", integer(1)),
	spelled("false", integer(0)),
	spelled("INT_MIN", integer(math.MinInt32)),
	spelled("INT_MAX", integer(math.MaxInt32)),
	spelled("UINT_MAX", integer(math.MaxUint32)),
	spelled("M_PI", float(math.Pi)),
	spelled("FLT_MAX", float(math.MaxFloat32)),
	spelled("INFINITY", float(math.Inf(1))),
	spelled("NAN", float(math.NaN())),
}

// operatorLevels has C's operators of two operands, from the loosest to the tightest.
var operatorLevels = [][]string{
	{"||"}, {"&&"}, {"|"}, {"^"}, {"&"}, {"==", "!="}, {"<", "<=", ">", ">="}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "%"},
}

func (e *expr) isPrefix() bool {
	return len(e.args) == 1 && (e.op == "-" || e.op == "!" || e.op == "~")
}

func (e *expr) level() int {
	level := slices.IndexFunc(operatorLevels, func(ops []string) bool { return slices.Contains(ops, e.op) })
	switch {
	case e.isPrefix() || strings.HasPrefix(e.text, "-"):
		return len(operatorLevels)
	case level < 0:
		return len(operatorLevels) + 1
	default:
		return level
	}
}

// String has only the brackets that C needs, so that the product's precedence is tested.
func (e *expr) String() string {
	switch level := e.level(); {
	case e.op == literalOp || e.op == nameOp:
		return e.text
	case e.op == elementOp:
		return e.text + "[" + e.args[0].String() + "]"
	case e.isPrefix():
		return e.op + e.args[0].atLevel(level+1)
	case level < len(operatorLevels):
		return e.args[0].atLevel(level) + " " + e.op + " " + e.args[1].atLevel(level+1)
	default:
		return e.op + "(" + commas(e.args) + ")"
	}
}

func (e *expr) atLevel(level int) string {
	if e.level() < level {
		return "(" + e.String() + ")"
	}
	return e.String()
}

// has reports whether any part of e, which may be nil, passes a test.
func (e *expr) has(test func(*expr) bool) bool {
	return e != nil && (test(e) || slices.ContainsFunc(e.args, func(arg *expr) bool { return arg.has(test) }))
}

func (e *expr) readsArrays() bool {
	return e.has(func(part *expr) bool { return part.op == elementOp })
}
