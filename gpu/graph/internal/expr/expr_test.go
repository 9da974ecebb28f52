package expr

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// letters is a scope with the scalars a and b.
type letters struct{}

func (letters) Scalar(name string) (*Node, error) {
	if name != "a" && name != "b" {
		return nil, errors.New("unknown name")
	}
	return Variable(int(name[0] - 'a')), nil
}

func (letters) Array(string) (int, bool, error) { return 0, false, errors.New("unknown array") }

func compile(text string, a, b Value) (*Node, *Frame, error) {
	p := NewParser(text, letters{})
	n := p.Expr()
	p.Expect("")
	if p.Err != nil {
		return nil, nil, errors.New(p.Err.Message)
	}
	return n, &Frame{Slots: []Slot{{Value: a}, {Value: b}}}, nil
}

func evaluate(text string, a, b Value) (Value, error) {
	n, f, err := compile(text, a, b)
	if err != nil {
		return Value{}, err
	}
	return f.Eval(n)
}

var values = map[string]string{
	"1 + 2 * 3": "7", "1 << 2 + 1": "8", "6 & 3 == 3": "0", "1 | 2 ^ 3 & 4": "3", "1 || 0 && 0": "1", "1 < 2 == 1": "1",
	"10 - 3 - 2": "5", "-7 / 2": "-3", "-7 % 2": "-1", "-7 >> 1": "-4", "~5": "-6", "!0.0": "1", "- -a": "7",
	"010": "8", "0xff": "255", "0x1e+1": "31", "1e3": "1000.0", "0.5f": "0.5", ".5": "0.5", "1e-3": "0.001", "5ul": "5", "0x1p-1": "0.5",
	"18446744073709551615 - 1": "18446744073709551614", "-9223372036854775808": "-9223372036854775808",
	"9007199254740993 + 0": "9007199254740993", "1 << 63": "9223372036854775808", "-1 < 18446744073709551615": "1",
	"a / b": "3.5", "a / 2": "3", "6 / 3 * 0.5": "1.0", "int(a / 2) * 0.5": "1.5", "floor(a / 2) * 1.0": "3.0",
	"ceildiv(a, 2)": "4", "ceildiv(-7, 2)": "-3", "roundup(757, 8)": "760", "roundup(0, 8)": "0",
	"floor(-0.5)": "-1", "ceil(2.1)": "3", "int(-2.9)": "-2", "float(a)": "7.0", "abs(-a)": "7",
	"pow(10, -292) == 1e-292": "1", "pow(1.0000000085429548, 8033688668) == 6.401107881196606e29": "1", "pow(3, 34) == 16677181699666568.0": "1",
	"pow(-2, 1023) == -8.98846567431158e307": "1", "pow(-1, 1e308)": "1.0", "pow(-0.5, -3)": "-8.0", "pow(1e-9, 1e308)": "0.0",
	"min(a, 3, 5)": "3", "max(a, b)": "7.0", "sqrt(16)": "4.0", "pow(2, 10)": "1024.0", "log2(8)": "3.0", "log(exp(0))": "0.0",
	"sin(1)": "0.8414709848078965", "cos(1e15)": "-0.5131937377869703", "tan(-0.0)": "-0.0", "atan2(1, -1)": "2.356194490192345",
	"where(a, 1, 1 / 0)": "1", "where(1, 1, b) / 2": "0.5", "0 && 1 / 0": "0", "2 || 1 / 0": "1",
}

var faults = map[string]string{
	"1 / 3 * 1.0": "remainder", "(a / 2 + 1) * b": "remainder", "sqrt(1 / 2)": "remainder", "ceil(a / 2)": "remainder",
	"floor(-a / 2)": "remainder", "b < 1 / 4": "remainder", "float(1 / 3)": "remainder",
	"1 / 0": "by zero", "1.0 / 0": "by zero", "1 % 0": "by zero", "roundup(1, 0)": "by zero",
	"18446744073709551615 + 1": "outside", "-9223372036854775809": "outside", "2 << 63": "outside", "int(1e30)": "outside",
	"18446744073709551616": "greatest ulong", "1e999": "too large", "1e308 * 10": "finite", "sqrt(-1)": "finite",
	"sin(1e16)": "angle", "atan2(1 / 2, 1)": "remainder", "exp(710)": "finite",
	"1 << -1": "shift", "b % 2": "integers", "09": "octal", "1_0": "not a number", "1f": "not a number",
	"a ** 2": "pow(a, b)", "a ? 1 : 2": "where(", "sqr(2)": `"sqrt"`, "min(1)": "takes 2", "(1": `")"`, "": "the end", "1 − 2": `\u2212`,
	strings.Repeat("-", 999) + "1": "levels deep", strings.Repeat("1+", 999) + "1": "levels deep",
}

func TestValues(t *testing.T) {
	for text, want := range values {
		if v, err := evaluate(text, Int(7), Float(2)); err != nil || v.String() != want {
			t.Errorf("%s = %v, %v; want %s", text, v, err, want)
		}
	}
}

func TestFaults(t *testing.T) {
	for text, want := range faults {
		if v, err := evaluate(text, Int(7), Float(2)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s = %v, %v; want an error with %s", text, v, err, want)
		}
	}
}

var anyInteger = rapid.OneOf(rapid.Map(rapid.Int64(), Int), rapid.Map(rapid.Uint64(), Uint))

func TestIntegersAreExactOrRefused(t *testing.T) {
	operators := map[string]func(z, x, y *big.Int) *big.Int{
		"+": (*big.Int).Add, "-": (*big.Int).Sub, "*": (*big.Int).Mul, "/": (*big.Int).Quo, "%": (*big.Int).Rem,
		"&": (*big.Int).And, "|": (*big.Int).Or, "^": (*big.Int).Xor,
	}
	least, most := big.NewInt(math.MinInt64), new(big.Int).SetUint64(math.MaxUint64)
	rapid.Check(t, func(t *rapid.T) {
		a, b := anyInteger.Draw(t, "a"), anyInteger.Filter(Value.True).Draw(t, "b")
		x, _ := new(big.Int).SetString(a.String(), 10)
		y, _ := new(big.Int).SetString(b.String(), 10)
		for operator, exact := range operators {
			want := exact(new(big.Int), x, y)
			got, err := evaluate("a"+operator+"b", a, b)
			if fits := want.Cmp(least) >= 0 && want.Cmp(most) <= 0; fits != (err == nil) || fits && got.String() != want.String() {
				t.Fatalf("%s gives %v, %v; want %v", operator, got, err, want)
			}
		}
		if got, _ := evaluate("(a > b) - (a < b)", a, b); got.String() != fmt.Sprint(x.Cmp(y)) {
			t.Fatalf("they compare as %v", got)
		}
	})
}

func TestParseValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.OneOf(anyInteger, rapid.Map(rapid.Float64(), Float)).Draw(t, "v")
		if got, err := ParseValue(v.String()); err != nil || got != v {
			t.Fatalf("read back %v, %v", got, err)
		}
	})
	for text, want := range map[string]string{"010": "10", "+1.5f": "1.5", "-inf": "-inf", "0,5": "write 0.5", "--1": "not a number"} {
		if v, err := ParseValue(text); v.String() != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s gives %v, %v", text, v, err)
		}
	}
}

func TestEvalDoesNotAllocate(t *testing.T) {
	for text := range values {
		n, f, _ := compile(text, Int(7), Float(2))
		if allocs := testing.AllocsPerRun(5, func() { _, _ = f.Eval(n) }); allocs > 0 {
			t.Errorf("%s allocates", text)
		}
	}
}

func FuzzExpression(f *testing.F) {
	for _, table := range []map[string]string{values, faults} {
		for text := range table {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, frame, err := compile(text, Int(7), Float(2))
		if err != nil {
			return
		}
		if v, err := frame.Eval(n); err == nil && v.IsFloat() != frame.IsFloat(n) {
			t.Errorf("%s gives %v, against its type", text, v)
		}
	})
}
