package reduce

import "math"

// Exact rounding through big numbers is slow. So each result is first worked out to about 100 bits,
// with a bound on its error. If all that lies within that bound rounds to one double, that is the result.

// A pair is a number as the sum of two doubles, of which low is far the smaller.
type pair struct{ high, low float64 }

const (
	// quickDigits bounds the digits of a sum, and twice that those of squares, so that nothing here overflows or underflows.
	quickDigits = 6
	// doubt is the most error as a part of the terms' magnitudes. Two dozen digits and a few products make under 2^-94.
	doubt = 0x1p-90
)

var digitWorth = func() (worth [4*quickDigits + 1]float64) {
	for i := range worth {
		worth[i] = math.Ldexp(1, (i-2*quickDigits)*digitBits)
	}
	return worth
}()

func (t *block) within(digits int) bool { return t.lowest >= -digits && t.lowest+t.digits <= digits }

// twoSum returns a + b, and what rounding has taken from that.
func twoSum(a, b float64) pair {
	sum := a + b
	ofB := sum - a
	return pair{sum, (a - (sum - ofB)) + (b - ofB)}
}

// times returns a × b exactly.
func times(a, b float64) pair {
	product := float64(a * b) // the conversion keeps it from being fused
	return pair{product, math.FMA(a, b, -product)}
}

func (p pair) over(n float64) pair {
	quotient := p.high / n
	return pair{quotient, (math.FMA(-quotient, n, p.high) + p.low) / n}
}

// rounded returns the double that is nearest to all numbers within an error of p, if there is one.
func (p pair) rounded(err float64) (v float64, sure bool) {
	v = p.high + (p.low + err)
	return v, v == p.high+(p.low-err)
}

// nearly returns an element's sum, and the sum of its digits' magnitudes.
func (t *block) nearly(element int) (sum pair, magnitude float64) {
	for d, worth := range digitWorth[2*quickDigits+t.lowest:][:t.digits] {
		digit := t.values[d*t.elements+element]
		near := float64(digit)
		term, rest := near*worth, digit-int64(near)
		next := twoSum(sum.high, term)
		sum = pair{next.high, sum.low + next.low + float64(rest)*worth}
		magnitude += math.Abs(term)
	}
	return sum, magnitude
}

func quickMean(sums *block, element int, n float64) (v float64, sure bool) {
	if !sums.within(quickDigits) {
		return 0, false
	}
	sum, magnitude := sums.nearly(element)
	return sum.over(n).rounded(doubt * magnitude / n)
}

// quickVariance returns (n Σx² - (Σx)²) / n², or its root.
func quickVariance(sums, squares *block, element int, n float64, root bool) (v float64, sure bool) {
	if !sums.within(quickDigits) || !squares.within(2*quickDigits) {
		return 0, false
	}
	sum, sumMagnitude := sums.nearly(element)
	square, squareMagnitude := squares.nearly(element)
	left, right := times(square.high, n), times(sum.high, sum.high)
	spread := twoSum(left.high, -right.high)
	spread = twoSum(spread.high, spread.low+(left.low+square.low*n)-(right.low+2*sum.high*sum.low))
	err := doubt * (n*squareMagnitude + sumMagnitude*sumMagnitude)
	switch {
	case err == 0:
		return 0, true
	case spread.high < err*0x1p52: // too much has cancelled
		return 0, false
	case !root:
		return spread.over(n).over(n).rounded(err / (n * n))
	}
	high := math.Sqrt(spread.high)
	return pair{high, (math.FMA(-high, high, spread.high) + spread.low) / (2 * high)}.over(n).rounded(err / (high * n))
}
