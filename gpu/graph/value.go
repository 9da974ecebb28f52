package graph

import "github.com/clfleet/clfleet/gpu/graph/internal/expr"

// A Value is a double, or an exact integer from the least long to the greatest
// ulong. It is 16 bytes with no pointers or padding, so a slice of them can be
// viewed as bytes. The zero Value is not Valid.
type Value struct {
	Bits uint64 `msgpack:"b"`
	Kind Kind   `msgpack:"k"`
}

// Kind says how to read a Value's Bits. The numbers are a stored format.
type Kind = expr.Kind

// The kinds of Value. Each integer has one form, so == compares them.
const (
	KindInt   = expr.KindInt   // Bits is an int64
	KindUint  = expr.KindUint  // Bits is a uint64 above the greatest int64
	KindFloat = expr.KindFloat // Bits is a float64
)

// Int returns an integer Value.
func Int(i int64) Value { return Value(expr.Int(i)) }

// Uint returns an integer Value.
func Uint(u uint64) Value { return Value(expr.Uint(u)) }

// Float returns a floating-point Value.
func Float(f float64) Value { return Value(expr.Float(f)) }

// ParseValue reads a number as it is typed on a command line: a C literal with
// an optional sign, inf or nan. Leading zeros do not make it octal.
func ParseValue(text string) (Value, error) {
	v, err := expr.ParseValue(text)
	return Value(v), err
}

// Valid reports whether v is a value that Int, Uint or Float can return.
func (v Value) Valid() bool {
	return v.Kind == KindInt || v.Kind == KindFloat || v.Kind == KindUint && int64(v.Bits) < 0
}

// IsFloat reports whether v is a double rather than an integer.
func (v Value) IsFloat() bool { return v.Kind == KindFloat }

// Float returns the double nearest to v.
func (v Value) Float() float64 { return expr.Value(v).Float() }

// Int returns v as an int64, and whether it is a whole number that fits one.
func (v Value) Int() (int64, bool) {
	i, err := expr.Value(v).Int64()
	return i, err == nil
}

// String returns text that ParseValue reads back as v.
func (v Value) String() string { return expr.Value(v).String() }
