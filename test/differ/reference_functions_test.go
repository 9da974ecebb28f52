package differ

import (
	"math"
	"math/big"
)

// The reference's functions are summed from their series in long floats, and rounded once.

const longBits = 256

func long(x float64) *big.Float       { return big.NewFloat(x).SetPrec(longBits) }
func plus(a, b *big.Float) *big.Float { return long(0).Add(a, b) }
func mul(a, b *big.Float) *big.Float  { return long(0).Mul(a, b) }
func quo(a, b *big.Float) *big.Float  { return long(0).Quo(a, b) }

func nearest(x *big.Float) float64 {
	rounded, _ := x.Float64()
	return rounded
}

// taylor sums the terms that each come of the last, times x and a ratio of two integers.
func taylor(first, x *big.Float, ratio func(n float64) (above, below float64)) *big.Float {
	total, term := first, first
	for n := 1.0; term.Sign() != 0 && term.MantExp(nil) > total.MantExp(nil)-longBits; n++ {
		above, below := ratio(n)
		term = quo(mul(mul(term, x), long(above)), long(below))
		total = plus(total, term)
	}
	return total
}

func longExp(x *big.Float) *big.Float {
	if x.Sign() < 0 {
		return quo(long(1), longExp(mul(x, long(-1))))
	}
	return taylor(long(1), x, func(n float64) (float64, float64) { return 1, n })
}

func longLog(x float64) *big.Float {
	nearOne := func(m float64) *big.Float {
		s := quo(plus(long(m), long(-1)), plus(long(m), long(1)))
		return taylor(plus(s, s), mul(s, s), func(n float64) (float64, float64) { return 2*n - 1, 2*n + 1 })
	}
	m, e := math.Frexp(x)
	return plus(nearOne(2*m), mul(long(float64(e-1)), nearOne(2)))
}

// longAtan uses Euler's series, for x from 0 to 1.
func longAtan(x *big.Float) *big.Float {
	below := plus(long(1), mul(x, x))
	return taylor(quo(x, below), quo(mul(x, x), below), func(n float64) (float64, float64) { return 2 * n, 2*n + 1 })
}

var longPi = mul(long(4), longAtan(long(1)))

func longSinCos(x float64) (sin, cos *big.Float) {
	require(math.Abs(x) <= 1e15, "an angle is too large")
	r := plus(long(x), mul(long(-2*math.Round(x/(2*math.Pi))), longPi))
	square := mul(mul(r, r), long(-1))
	sin = taylor(r, square, func(n float64) (float64, float64) { return 1, 2 * n * (2*n + 1) })
	cos = taylor(long(1), square, func(n float64) (float64, float64) { return 1, 2 * n * (2*n - 1) })
	return sin, cos
}

// elementary returns a function of one float. Package math gives the results that need no rounding.
func elementary(function string, x float64) float64 {
	special := map[string]func(float64) float64{
		"exp": math.Exp, "log": math.Log, "log2": math.Log2, "sin": math.Sin, "cos": math.Cos, "tan": math.Tan,
	}[function]
	switch isLog := function == "log" || function == "log2"; {
	case x == 0 || !finite(x) || isLog && x < 0 || function == "exp" && math.Abs(x) > 1000:
		return special(x)
	case function == "exp":
		return normal(nearest(longExp(long(x))))
	case function == "log":
		return nearest(longLog(x))
	case function == "log2":
		return nearest(quo(longLog(x), longLog(2)))
	}
	sin, cos := longSinCos(x)
	return nearest(map[string]*big.Float{"sin": sin, "cos": cos, "tan": quo(sin, cos)}[function])
}

func normal(x float64) float64 {
	if x != 0 && x < 0x1p-1022 {
		panic(undecided("the last bit of a subnormal power"))
	}
	return x
}

func power(x, y float64) float64 {
	switch whole := y == math.Trunc(y); {
	case x == 0 || !finite(x) || !finite(y) || x < 0 && !whole:
		return math.Pow(x, y)
	case x < 0:
		return math.Pow(-1, math.Mod(y, 2)) * power(-x, y)
	case math.Abs(y*math.Log(x)) > 1000:
		return math.Exp(y * math.Log(x))
	case whole && y >= 0 && y <= 64: // which may lie just between two floats
		product := long(1)
		for range int(y) {
			product = mul(product, long(x))
		}
		return normal(nearest(product))
	}
	return normal(nearest(longExp(mul(long(y), longLog(x)))))
}

func angleOf(y, x float64) float64 {
	if x == 0 || y == 0 || !finite(x) || !finite(y) {
		return math.Atan2(y, x)
	}
	angle := longAtan(quo(long(min(math.Abs(x), math.Abs(y))), long(max(math.Abs(x), math.Abs(y)))))
	if math.Abs(y) > math.Abs(x) {
		angle = plus(quo(longPi, long(2)), mul(angle, long(-1)))
	}
	if x < 0 {
		angle = plus(longPi, mul(angle, long(-1)))
	}
	return math.Copysign(nearest(angle), y)
}
