package expr

import "math"

// The last bit of package math's functions depends on the processor: some have assembly,
// and the compiler may fuse a product with a sum. So they are worked out here, to
// about 90 bits, by operations that IEEE 754 defines. Every product that
// meets a sum is in a math.FMA, or in a conversion, which forbids fusing.

// A pair is the number high + low, where high is that sum rounded.
type pair struct{ high, low float64 }

// Each constant is a float64 and what that leaves of the true value.
var (
	ln2    = pair{0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56}
	halfPi = pair{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54}
)

const (
	restOfHalfPi = -0x1.f1976b7ed8fbcp-110
	// maxAngle is as far as those three parts of π/2 reach.
	maxAngle = 1e15
)

func exact(x float64) pair { return pair{high: x} }

func sum(x, y float64) pair {
	high := x + y
	fromY := high - x
	return pair{high, (x - (high - fromY)) + (y - fromY)}
}

func (a pair) negated() pair { return pair{-a.high, -a.low} }

func (a pair) plus(b pair) pair {
	s := sum(a.high, b.high)
	return sum(s.high, s.low+a.low+b.low)
}

func (a pair) minus(b pair) pair { return a.plus(b.negated()) }

func (a pair) times(b pair) pair {
	high := float64(a.high * b.high)
	low := math.FMA(a.high, b.high, -high)
	return sum(high, math.FMA(a.high, b.low, math.FMA(a.low, b.high, low)))
}

func (a pair) over(b pair) pair {
	high := a.high / b.high
	return sum(high, a.minus(b.times(exact(high))).high/b.high)
}

// A series is the coefficients of a power series.
type series []pair

func newSeries(terms int, next func(n float64, previous pair) pair) series {
	s := series{exact(1)}
	for n := 1; n < terms; n++ {
		s = append(s, next(float64(n), s[n-1]))
	}
	return s
}

var (
	expSeries   = newSeries(21, func(n float64, c pair) pair { return c.over(exact(n)) })
	coshSeries  = newSeries(14, func(n float64, c pair) pair { return c.over(exact(2 * n * (2*n - 1))) }) // in x²
	sinhSeries  = newSeries(14, func(n float64, c pair) pair { return c.over(exact(2 * n * (2*n + 1))) }) // in x², over x
	atanhSeries = newSeries(18, func(n float64, _ pair) pair { return exact(1).over(exact(2*n + 1)) })    // the same
)

func (s series) at(x pair) pair {
	// The later terms are so small that a float64 holds all that matters of them.
	var total pair
	for n := len(s) - 1; n >= len(s)/2; n-- {
		total.high = math.FMA(total.high, x.high, s[n].high)
	}
	for n := len(s)/2 - 1; n >= 0; n-- {
		total = total.times(x).plus(s[n])
	}
	return total
}

func expOf(x pair) float64 {
	k := math.Round(x.high / ln2.high)
	return math.Ldexp(expSeries.at(x.minus(ln2.times(exact(k)))).high, int(k))
}

// maxExponent is past where exp overflows, or gives 0.
const maxExponent = 800

func exp(x float64) float64 {
	if !(math.Abs(x) < maxExponent) {
		return math.Exp(x)
	}
	return expOf(exact(x))
}

// logOf returns the logarithm of a positive, finite x as twos·ln2 + rest.
func logOf(x float64) (twos, rest pair) {
	m, e := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, e = 2*m, e-1
	}
	s := exact(m - 1).over(sum(m, 1))
	return exact(float64(e)), s.plus(s).times(atanhSeries.at(s.times(s)))
}

func log(x float64) float64 {
	if x <= 0 || !isFinite(x) {
		return math.Log(x)
	}
	twos, rest := logOf(x)
	return twos.times(ln2).plus(rest).high
}

func log2(x float64) float64 {
	if x <= 0 || !isFinite(x) {
		return math.Log2(x)
	}
	twos, rest := logOf(x)
	return twos.plus(rest.over(ln2)).high
}

func pow(x, y float64) float64 {
	switch whole := y == math.Trunc(y); {
	case x == 0 || !isFinite(x) || !isFinite(y) || x < 0 && !whole:
		return math.Pow(x, y)
	case whole && math.Abs(y) <= maxMultiplied:
		return multiplied(x, int(y))
	case x < 0:
		return math.Pow(-1, math.Mod(y, 2)) * pow(-x, y)
	}
	twos, rest := logOf(x)
	logarithm := twos.times(ln2).plus(rest)
	if exponent := logarithm.high * y; math.Abs(exponent) >= maxExponent {
		return math.Exp(exponent)
	}
	return expOf(logarithm.times(exact(y)))
}

// maxMultiplied keeps the powers of a mantissa far from underflow.
const maxMultiplied = 512

// multiplied returns a whole power. One that lies just between two floats is rounded to the even one, as a product is.
func multiplied(x float64, n int) float64 {
	mantissa, twos := math.Frexp(x)
	product, square := exact(1), exact(mantissa)
	for left := max(n, -n); left > 0; left, square = left/2, square.times(square) {
		if left%2 == 1 {
			product = product.times(square)
		}
	}
	if n < 0 {
		product = exact(1).over(product)
	}
	return math.Ldexp(product.high, twos*n)
}

// sine returns the sine of x plus some quarter turns.
func sine(x float64, quarters int64) pair {
	k := math.Round(x / halfPi.high)
	r := exact(x)
	for _, part := range [...]float64{halfPi.high, halfPi.low, restOfHalfPi} {
		product := exact(k).times(exact(part))
		r = r.minus(exact(product.high)).minus(exact(product.low))
	}
	quarters += int64(k)
	var result pair
	if square := r.times(r).negated(); quarters&1 == 0 {
		result = r.times(sinhSeries.at(square))
	} else {
		result = coshSeries.at(square)
	}
	if quarters&2 != 0 {
		return result.negated()
	}
	return result
}

// trigonometric returns sin, cos or tan of an angle.
func trigonometric(o op, x float64) (Value, error) {
	switch {
	case !isFinite(x):
		return Float(math.NaN()), nil
	case math.Abs(x) > maxAngle:
		return Value{}, errAngle
	case o == opCos:
		return Float(sine(x, 1).high), nil
	case x == 0: // keeps its sign
		return Float(x), nil
	case o == opSin:
		return Float(sine(x, 0).high), nil
	default:
		return Float(sine(x, 0).over(sine(x, 1)).high), nil
	}
}

func atan2(y, x float64) float64 {
	if x == 0 || y == 0 || !isFinite(x) || !isFinite(y) {
		return math.Atan2(y, x)
	}
	small, large := min(math.Abs(x), math.Abs(y)), max(math.Abs(x), math.Abs(y))
	angle := exact(small / large)
	if angle.high > 0x1p-60 { // or else it is its own tangent
		scaled, e := math.Frexp(large)
		tangent := exact(math.Ldexp(small, -e)).over(exact(scaled))
		// Turning back by a rough guess leaves an angle that is small enough for the series.
		guess := float64(tangent.high * (math.Pi / 4))
		sin, cos := sine(guess, 0), sine(guess, 1)
		rest := tangent.times(cos).minus(sin).over(tangent.times(sin).plus(cos))
		angle = exact(guess).plus(rest.times(atanhSeries.at(rest.times(rest).negated())))
	}
	if math.Abs(y) > math.Abs(x) {
		angle = halfPi.minus(angle)
	}
	if x < 0 {
		angle = halfPi.plus(halfPi).minus(angle)
	}
	return math.Copysign(angle.high, y)
}
