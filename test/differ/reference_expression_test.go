package differ

import (
	"math"
	"math/big"
	"slices"
)

// A fault is why a job cannot go on. The reference raises it as a panic, which keeps its rules one to a line.
type fault struct {
	code   string
	reason string
}

func require(condition bool, reason string) {
	if !condition {
		panic(&fault{"invalid", reason})
	}
}

// undecided is raised for a case whose results the docs leave open. The generator then makes another.
type undecided string

// catch returns the panic of one type that f raises, or else the zero value.
func catch[T any](f func()) (caught T) {
	defer func() {
		raised := recover()
		var ok bool
		if caught, ok = raised.(T); !ok && raised != nil {
			panic(raised)
		}
	}()
	f()
	return caught
}

// A scope is what the names in an expression stand for.
type scope struct {
	scalars  map[string]number
	arrays   map[string]array
	measured map[string]bool // the scalars that come from elements of arrays
	// measuring is set once an element or such a scalar is read. No check before the run can see past that.
	measuring bool
}

func (s *scope) eval(e *expr) number {
	switch e.op {
	case literalOp:
		return e.value
	case nameOp:
		v, known := s.scalars[e.text]
		require(known, "a name has no value")
		s.measuring = s.measuring || s.measured[e.text]
		return v
	case elementOp:
		a, known := s.arrays[e.text]
		require(known, "an array is not there yet")
		i := s.int(e.args[0])
		require(i >= 0 && i < a.len(), "an index is outside its array")
		s.measuring = true
		return a.get(i)
	case "&&":
		return truth(s.eval(e.args[0]).isTrue() && s.eval(e.args[1]).isTrue())
	case "||":
		return truth(s.eval(e.args[0]).isTrue() || s.eval(e.args[1]).isTrue())
	case "where":
		taken := e.args[2]
		if s.eval(e.args[0]).isTrue() {
			taken = e.args[1]
		}
		if s.isFloat(e) {
			return float(s.eval(taken).real())
		}
		return s.eval(taken)
	}
	v := s.eval(e.args[0])
	if len(e.args) == 1 {
		return applyUnary(e.op, v)
	}
	for _, next := range e.args[1:] {
		v = applyBinary(e.op, v, s.eval(next))
	}
	return v
}

// isFloat gives an expression's type without evaluating it.
func (s *scope) isFloat(e *expr) bool {
	switch e.op {
	case literalOp:
		return e.value.isFloat()
	case nameOp:
		return s.scalars[e.text].isFloat()
	case elementOp:
		a, known := s.arrays[e.text]
		return known && a.typ.kind == floating
	case "where":
		return slices.ContainsFunc(e.args[1:], s.isFloat)
	case "+", "-", "*", "/", "min", "max", "abs":
		return slices.ContainsFunc(e.args, s.isFloat)
	default:
		return slices.Contains([]string{"float", "sqrt", "pow", "exp", "log", "log2", "sin", "cos", "tan", "atan2"}, e.op)
	}
}

func (s *scope) int(e *expr) int {
	v := s.eval(e).whole()
	require(v.IsInt64(), "a size or index is too large")
	return int(v.Int64())
}

func (s *scope) sizes(list []*expr) []int {
	sizes := mapped(list, s.int)
	require(!slices.ContainsFunc(sizes, func(size int) bool { return size < 0 }), "a size is negative")
	return sizes
}

func truth(b bool) number {
	if b {
		return integer(1)
	}
	return integer(0)
}

func (v number) isTrue() bool {
	if v.isFloat() {
		return v.float != 0
	}
	return v.integer.Sign() != 0
}

// real returns a number where a float is needed.
func (v number) real() float64 {
	if v.isFloat() {
		return v.float
	}
	require(!v.dropped, "a quotient that dropped a remainder becomes a float")
	x, _ := v.integer.Float64()
	return x
}

// whole returns a number where an integer is needed.
func (v number) whole() *big.Int {
	if !v.isFloat() {
		return v.integer
	}
	require(v.float == math.Trunc(v.float) && math.Abs(v.float) <= 1<<53, "a float is not an exact integer")
	return big.NewInt(int64(v.float))
}

func exactly(i *big.Int) number {
	require(i.IsInt64() || i.IsUint64(), "an integer overflows")
	return number{integer: i}
}

func truncated(x float64) number {
	require(finite(x), "an infinity or NaN is no integer")
	i, _ := big.NewFloat(x).Int(nil)
	return exactly(i)
}

var floatFunctions = map[string]func(float64) float64{
	"-": func(x float64) float64 { return -x }, "float": func(x float64) float64 { return x },
	"abs": math.Abs, "sqrt": math.Sqrt,
}

func applyUnary(o string, v number) number {
	switch {
	case o == "!":
		return truth(!v.isTrue())
	case o == "~":
		return applyIntegers("^", v, integer(-1))
	case o == "-" && !v.isFloat(), o == "abs" && !v.isFloat() && v.integer.Sign() < 0:
		return applyIntegers("-", integer(0), v)
	case o == "abs" && !v.isFloat():
		return v
	case o == "int" && !v.isFloat():
		return exactly(v.integer)
	case o == "int":
		return truncated(v.float)
	case (o == "floor" || o == "ceil") && v.dropped:
		panic(undecided("floor or ceil of an integer quotient"))
	case (o == "floor" || o == "ceil") && !v.isFloat():
		return v
	case o == "floor":
		return truncated(math.Floor(v.float))
	case o == "ceil":
		return truncated(math.Ceil(v.float))
	}
	function, known := floatFunctions[o]
	if !known {
		function = func(x float64) float64 { return elementary(o, x) }
	}
	result := function(v.real())
	require(finite(result) || !finite(v.real()), "a result is not a finite number")
	return float(result)
}

func applyBinary(o string, a, b number) number {
	if !a.isFloat() && !b.isFloat() && o != "pow" && o != "atan2" {
		return applyIntegers(o, a, b)
	}
	x, y := a.real(), b.real()
	var result float64
	switch o {
	case "<", "<=", ">", ">=", "==", "!=":
		return truth(compared(o, x, y))
	case "+":
		result = x + y
	case "-":
		result = x - y
	case "*":
		result = x * y
	case "/":
		require(y != 0, "division by zero")
		result = x / y
	case "min":
		result = min(x, y)
	case "max":
		result = max(x, y)
	case "pow":
		result = power(x, y)
	case "atan2":
		result = angleOf(x, y)
	default:
		require(false, "a float is given to an operator of integers")
	}
	require(finite(result) || !finite(x) || !finite(y), "a result is not a finite number")
	return float(result)
}

func compared(o string, x, y float64) bool {
	switch o {
	case "<":
		return x < y
	case "<=":
		return x <= y
	case ">":
		return x > y
	case ">=":
		return x >= y
	case "==":
		return x == y
	default:
		return x != y
	}
}

func applyIntegers(o string, a, b number) number {
	require(!a.isFloat(), "a float is given to an operator of integers")
	x, y, result, dropped := a.integer, b.integer, new(big.Int), a.dropped || b.dropped
	switch o {
	case "<", "<=", ">", ">=", "==", "!=":
		return truth(compared(o, float64(x.Cmp(y)), 0))
	case "+":
		result.Add(x, y)
	case "-":
		result.Sub(x, y)
	case "*":
		result.Mul(x, y)
	case "&":
		result.And(x, y)
	case "|":
		result.Or(x, y)
	case "^":
		result.Xor(x, y)
	case "min":
		result = slices.MinFunc([]*big.Int{x, y}, (*big.Int).Cmp)
	case "max":
		result = slices.MaxFunc([]*big.Int{x, y}, (*big.Int).Cmp)
	case "<<":
		result.Lsh(x, shiftCount(y))
	case ">>":
		result.Rsh(x, shiftCount(y))
	default:
		require(y.Sign() != 0, "division by zero")
		_, remainder := result.QuoRem(x, y, new(big.Int))
		if (o == "ceildiv" || o == "roundup") && remainder.Sign() == y.Sign() {
			result.Add(result, big.NewInt(1))
		}
		switch o {
		case "/":
			dropped = dropped || remainder.Sign() != 0
		case "%":
			result = remainder
		case "roundup":
			result.Mul(result, y)
		}
	}
	v := exactly(result)
	v.dropped = dropped
	return v
}

func shiftCount(y *big.Int) uint {
	require(y.IsUint64() && y.Uint64() < 64, "a shift is not from 0 to 63")
	return uint(y.Uint64())
}
