package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
)

var (
	errDivision     = errors.New("division by zero")
	errFloatRange   = errors.New("the result is not a finite number")
	errAngle        = errors.New("an angle must be from -1e15 to 1e15 radians")
	errNeedsInteger = errors.New("%, shifts, bit operations, ceildiv and roundup take integers; convert with int()")
)

func unary(o op, a Value) (Value, error) {
	switch {
	case o == opNot:
		return boolean(!a.True()), nil
	case a.IsFloat():
	case o == opInt:
		return a.Whole()
	case o == opNeg, o == opAbs && a.Negative():
		return binary(opSub, Int(0), a)
	case o == opAbs:
		return a, nil
	case o == opComplement:
		return binary(opSub, Int(-1), a)
	case (o == opFloor || o == opCeil) && a.Kind&truncated == 0:
		return a, nil
	}
	x, err := a.Real()
	if err != nil {
		return Value{}, err
	}
	switch o {
	case opNeg:
		return Float(-x), nil
	case opAbs:
		return Float(math.Abs(x)), nil
	case opFloor:
		return integer(math.Floor(x))
	case opCeil:
		return integer(math.Ceil(x))
	case opInt:
		return integer(math.Trunc(x))
	case opFloat:
		return Float(x), nil
	case opSqrt:
		return finite(math.Sqrt(x), x, 0)
	case opExp:
		return finite(exp(x), x, 0)
	case opLog:
		return finite(log(x), x, 0)
	case opLog2:
		return finite(log2(x), x, 0)
	case opSin, opCos, opTan:
		return trigonometric(o, x)
	default:
		return Value{}, errNeedsInteger
	}
}

// integer converts a whole float.
func integer(x float64) (Value, error) {
	if !(math.Abs(x) < 1<<64) {
		return Value{}, errOverflow
	}
	return signed(x < 0, uint64(math.Abs(x)))
}

// finite refuses an infinity or NaN that did not come from an operand.
func finite(result, x, y float64) (Value, error) {
	if !isFinite(result) && isFinite(x) && isFinite(y) {
		return Value{}, errFloatRange
	}
	return Float(result), nil
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

func binary(o op, a, b Value) (Value, error) {
	if a.IsFloat() || b.IsFloat() || o == opPow || o == opAtan2 {
		return floats(o, a, b)
	}
	if o >= opLess && o <= opNotEqual {
		return compare(o, float64(order(a, b)), 0), nil
	}
	v, err := integers(o, a, b)
	v.Kind |= (a.Kind | b.Kind) & truncated
	return v, err
}

func floats(o op, a, b Value) (Value, error) {
	if o >= opMod {
		return Value{}, errNeedsInteger
	}
	if (a.Kind|b.Kind)&truncated != 0 {
		return Value{}, errRemainder
	}
	x, y := a.Float(), b.Float()
	switch o {
	case opAdd:
		return finite(x+y, x, y)
	case opSub:
		return finite(x-y, x, y)
	case opMul:
		return finite(x*y, x, y)
	case opDiv:
		if y == 0 {
			return Value{}, errDivision
		}
		return finite(x/y, x, y)
	case opMin:
		return Float(min(x, y)), nil
	case opMax:
		return Float(max(x, y)), nil
	case opPow:
		return finite(pow(x, y), x, y)
	case opAtan2:
		return Float(atan2(x, y)), nil
	default:
		return compare(o, x, y), nil
	}
}

func compare(o op, x, y float64) Value {
	switch o {
	case opLess:
		return boolean(x < y)
	case opLessEqual:
		return boolean(x <= y)
	case opGreater:
		return boolean(x > y)
	case opGreaterEqual:
		return boolean(x >= y)
	case opEqual:
		return boolean(x == y)
	default:
		return boolean(x != y)
	}
}

func order(a, b Value) int {
	return cmp.Or(cmp.Compare(int64(a.high()), int64(b.high())), cmp.Compare(a.Bits, b.Bits))
}

// high is the upper word of an integer as 128 bits in two's complement.
func (v Value) high() uint64 {
	if v.Negative() {
		return math.MaxUint64
	}
	return 0
}

func (v Value) magnitude() uint64 {
	if v.Negative() {
		return -v.Bits
	}
	return v.Bits
}

// narrow makes an integer from 128 bits in two's complement.
func narrow(high, low uint64) (Value, error) {
	switch {
	case high == 0:
		return Uint(low), nil
	case high == math.MaxUint64 && int64(low) < 0:
		return Int(int64(low)), nil
	default:
		return Value{}, errOverflow
	}
}

func integers(o op, a, b Value) (Value, error) {
	switch o {
	case opAdd:
		low, carry := bits.Add64(a.Bits, b.Bits, 0)
		return narrow(a.high()+b.high()+carry, low)
	case opSub:
		low, borrow := bits.Sub64(a.Bits, b.Bits, 0)
		return narrow(a.high()-b.high()-borrow, low)
	case opMul:
		high, low := bits.Mul64(a.magnitude(), b.magnitude())
		if high != 0 {
			return Value{}, errOverflow
		}
		return signed(a.Negative() != b.Negative(), low)
	case opMin:
		if order(a, b) <= 0 {
			return a, nil
		}
		return b, nil
	case opMax:
		if order(a, b) > 0 {
			return a, nil
		}
		return b, nil
	case opBitAnd:
		return narrow(a.high()&b.high(), a.Bits&b.Bits)
	case opBitOr:
		return narrow(a.high()|b.high(), a.Bits|b.Bits)
	case opBitXor:
		return narrow(a.high()^b.high(), a.Bits^b.Bits)
	case opShiftLeft, opShiftRight:
		return shift(o, a, b)
	default:
		return divide(o, a, b)
	}
}

func shift(o op, a, b Value) (Value, error) {
	switch {
	case b.Bits > 63:
		return Value{}, fmt.Errorf("a shift by %s is not from 0 to 63", b)
	case o == opShiftLeft:
		return integers(opMul, a, Uint(1<<b.Bits))
	case a.Negative():
		return Int(int64(a.Bits) >> b.Bits), nil
	default:
		return Uint(a.Bits >> b.Bits), nil
	}
}

func divide(o op, a, b Value) (Value, error) {
	if b.Bits == 0 {
		return Value{}, errDivision
	}
	quotient, remainder := a.magnitude()/b.magnitude(), a.magnitude()%b.magnitude()
	if o == opMod {
		return signed(a.Negative(), remainder)
	}
	negative := a.Negative() != b.Negative()
	if o != opDiv && remainder != 0 && !negative {
		quotient++
	}
	v, err := signed(negative, quotient)
	switch {
	case err != nil:
		return Value{}, err
	case o == opRoundUp:
		return integers(opMul, v, b)
	case o == opDiv && remainder != 0:
		v.Kind |= truncated
	}
	return v, nil
}
