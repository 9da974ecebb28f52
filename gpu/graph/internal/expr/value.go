// Package expr reads and evaluates the C-like expressions of a graph, with
// exact integers and without allocating.
package expr

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Kind says how to read a Value's Bits.
type Kind uint64

// The kinds of Value.
const (
	KindInt Kind = iota + 1
	KindUint
	KindFloat

	// truncated marks an integer that lost a remainder on its way here.
	truncated Kind = 4
)

// A Value is a double, or an integer from the least int64 to the greatest uint64.
type Value struct {
	Bits uint64
	Kind Kind
}

var (
	errOverflow  = errors.New("the result is outside the integers, which reach from the least long to the greatest ulong")
	errFraction  = errors.New("it is not a whole number; use floor(), ceil() or int()")
	errImprecise = errors.New("a float this large is not an exact integer; write an integer or use int()")
	errRemainder = errors.New("an integer division dropped a remainder on the way to a float; write 1.0 / 3 or float(a) / b to keep it, or int(a / b) to drop it")
)

// Int returns an integer Value.
func Int(i int64) Value { return Value{Bits: uint64(i), Kind: KindInt} }

// Uint returns an integer Value.
func Uint(u uint64) Value {
	if u > math.MaxInt64 {
		return Value{Bits: u, Kind: KindUint}
	}
	return Int(int64(u))
}

// Float returns a floating-point Value.
func Float(f float64) Value { return Value{Bits: math.Float64bits(f), Kind: KindFloat} }

// IsFloat reports whether v is a double.
func (v Value) IsFloat() bool { return v.Kind == KindFloat }

// Negative reports whether v is an integer below zero.
func (v Value) Negative() bool { return v.Kind&^truncated == KindInt && int64(v.Bits) < 0 }

// True reports whether v is not zero.
func (v Value) True() bool {
	if v.IsFloat() {
		return v.Bits<<1 != 0
	}
	return v.Bits != 0
}

// Float returns the nearest double.
func (v Value) Float() float64 {
	switch v.Kind &^ truncated {
	case KindFloat:
		return math.Float64frombits(v.Bits)
	case KindUint:
		return float64(v.Bits)
	default:
		return float64(int64(v.Bits))
	}
}

// Real is Float, but refuses an integer that lost a remainder.
func (v Value) Real() (float64, error) {
	if v.Kind&truncated != 0 {
		return 0, errRemainder
	}
	return v.Float(), nil
}

// Whole returns v as an integer, if that loses nothing.
func (v Value) Whole() (Value, error) {
	if !v.IsFloat() {
		return Value{Bits: v.Bits, Kind: v.Kind &^ truncated}, nil
	}
	switch f := v.Float(); {
	case f != math.Trunc(f):
		return Value{}, errFraction
	case math.Abs(f) > 1<<53:
		return Value{}, errImprecise
	default:
		return Int(int64(f)), nil
	}
}

// Int64 is Whole for a number that must fit an int64.
func (v Value) Int64() (int64, error) {
	w, err := v.Whole()
	if err == nil && w.Kind == KindUint {
		err = errors.New("it is too large")
	}
	return int64(w.Bits), err
}

func (v Value) String() string {
	switch v.Kind &^ truncated {
	case KindInt:
		return strconv.FormatInt(int64(v.Bits), 10)
	case KindUint:
		return strconv.FormatUint(v.Bits, 10)
	case KindFloat:
		s := strings.ToLower(strconv.FormatFloat(v.Float(), 'g', -1, 64))
		if !strings.ContainsAny(s, ".en") {
			s += ".0"
		}
		return strings.TrimPrefix(s, "+")
	default:
		return "invalid"
	}
}

var decimalComma = regexp.MustCompile(`^[-+]?\d+,\d+([eE][-+]?\d+)?f?$`)

// DecimalComma returns an error if text is a number with a comma for its point.
func DecimalComma(text string) error {
	if !decimalComma.MatchString(text) {
		return nil
	}
	return fmt.Errorf("%s has a decimal comma; write %s", text, strings.Replace(text, ",", ".", 1))
}

// ParseValue reads a literal with an optional sign, inf or nan. Leading zeros
// are padding.
func ParseValue(text string) (Value, error) {
	text = strings.TrimSpace(text)
	digits, negative := strings.CutPrefix(text, "-")
	if !negative {
		digits = strings.TrimPrefix(text, "+")
	}
	var v Value
	var err error
	switch strings.ToLower(digits) {
	case "inf", "infinity":
		v = Float(math.Inf(1))
	case "nan":
		v = Float(math.NaN())
	default:
		v, err = literal(digits, 10)
	}
	switch {
	case err != nil:
		if comma := DecimalComma(text); comma != nil {
			return Value{}, comma
		}
		return Value{}, fmt.Errorf("%q %w", text, err)
	case !negative:
		return v, nil
	case v.IsFloat():
		return Float(-v.Float()), nil
	}
	v, err = signed(true, v.Bits)
	if err != nil {
		return Value{}, fmt.Errorf("%q is less than the least long", text)
	}
	return v, nil
}

var errNotNumber = errors.New("is not a number")

// literal reads an unsigned C literal. A leading zero selects zeroBase.
func literal(text string, zeroBase int) (Value, error) {
	s := strings.ToLower(text)
	if s == "" || strings.Contains(s, "_") || !isDigit(s[0]) && s[0] != '.' {
		return Value{}, errNotNumber
	}
	digits, hex := strings.CutPrefix(s, "0x")
	if strings.ContainsAny(s, ".p") || !hex && strings.Contains(s, "e") {
		f, err := strconv.ParseFloat(strings.TrimSuffix(s, "f"), 64)
		return Float(f), numberError(err, "is too large for a double")
	}
	base := 10
	if hex {
		base = 16
	} else if s[0] == '0' {
		base = zeroBase
	}
	u, err := strconv.ParseUint(strings.TrimRight(digits, "ul"), base, 64)
	if err != nil && base == 8 && strings.ContainsAny(s, "89") {
		return Value{}, errors.New("starts with 0, which makes it octal as in C; drop the zero")
	}
	return Uint(u), numberError(err, "is more than the greatest ulong")
}

func numberError(err error, tooLarge string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, strconv.ErrRange):
		return errors.New(tooLarge)
	default:
		return errNotNumber
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// signed makes an integer from a sign and a magnitude.
func signed(negative bool, magnitude uint64) (Value, error) {
	switch {
	case !negative:
		return Uint(magnitude), nil
	case magnitude > 1<<63:
		return Value{}, errOverflow
	default:
		return Value{Bits: -magnitude, Kind: KindInt}, nil
	}
}
