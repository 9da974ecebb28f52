package expr

import "errors"

// ErrUnknown is the result of an expression that needs a slot with no value yet.
var ErrUnknown = errors.New("the value is not known yet")

// A Slot holds a name's value: one for all jobs, or a column with one a job.
type Slot struct {
	Value  Value
	Column []Value
}

// A Frame is what expressions are evaluated in.
type Frame struct {
	Slots []Slot
	Job   int
	Read  func(array int, index Value) (Value, error)
}

func (f *Frame) load(slot int32) Value {
	s := &f.Slots[slot]
	if len(s.Column) != 0 {
		return s.Column[f.Job]
	}
	return s.Value
}

// Eval returns the value of n.
func (f *Frame) Eval(n *Node) (Value, error) {
	switch n.op {
	case opConst:
		return n.value, nil
	case opSlot:
		if v := f.load(n.index); v.Kind != 0 {
			return v, nil
		}
		return Value{}, ErrUnknown
	case opFloor:
		if n.a.op == opDiv {
			return f.floorOfQuotient(n.a)
		}
	default:
	}
	a, err := f.Eval(n.a)
	switch {
	case err != nil:
		return Value{}, err
	case n.op >= opAdd:
		b, err := f.Eval(n.b)
		if err != nil {
			return Value{}, err
		}
		return binary(n.op, a, b)
	case n.op >= opNeg:
		return unary(n.op, a)
	case n.op == opElement:
		return f.Read(int(n.index), a)
	case n.op == opWhere:
		return f.choose(n, a.True())
	case n.op == opOr && a.True(), n.op == opAnd && !a.True():
		return boolean(a.True()), nil
	default:
		b, err := f.Eval(n.b)
		return boolean(b.True()), err
	}
}

// choose evaluates one branch of a where. As with C's ?:, the result is a float
// if either branch is.
func (f *Frame) choose(n *Node, first bool) (Value, error) {
	taken, other := n.b, n.c
	if !first {
		taken, other = other, taken
	}
	v, err := f.Eval(taken)
	if err != nil || v.IsFloat() || !f.IsFloat(other) {
		return v, err
	}
	return unary(opFloat, v)
}

// floorOfQuotient is floor(a / b), which may drop a remainder where truncating
// and rounding down agree.
func (f *Frame) floorOfQuotient(division *Node) (Value, error) {
	a, err := f.Eval(division.a)
	if err != nil {
		return Value{}, err
	}
	b, err := f.Eval(division.b)
	if err != nil {
		return Value{}, err
	}
	quotient, err := binary(opDiv, a, b)
	if err != nil {
		return Value{}, err
	}
	if a.Negative() == b.Negative() && (a.Kind|b.Kind)&truncated == 0 {
		quotient.Kind &^= truncated
	}
	return unary(opFloor, quotient)
}

// IsFloat reports whether n gives a float, without evaluating it. A slot with
// no value counts as an integer.
func (f *Frame) IsFloat(n *Node) bool {
	switch n.op {
	case opConst:
		return n.value.IsFloat()
	case opSlot:
		return f.load(n.index).IsFloat()
	case opElement:
		return n.float
	case opWhere:
		return f.IsFloat(n.b) || f.IsFloat(n.c)
	case opNeg, opAbs:
		return f.IsFloat(n.a)
	case opAdd, opSub, opMul, opDiv, opMin, opMax:
		return f.IsFloat(n.a) || f.IsFloat(n.b)
	case opFloat, opSqrt, opExp, opLog, opLog2, opSin, opCos, opTan, opPow, opAtan2:
		return true
	default:
		return false
	}
}

func boolean(b bool) Value {
	if b {
		return Int(1)
	}
	return Int(0)
}
