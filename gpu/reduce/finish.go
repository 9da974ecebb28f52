package reduce

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"runtime"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
)

// ErrOverflow matches the error of a sum that its integer type cannot hold.
var ErrOverflow = errors.New("does not fit")

// finish writes every element's result, on all cores. Of several errors it returns the first element's.
func (t *total) finish(data []byte, rowJobs []int64) error {
	elements, perBlock := t.blockLayout(sums)
	blocks := (elements + perBlock - 1) / perBlock
	parts := min(int64(runtime.GOMAXPROCS(0)), blocks)
	errs := make([]error, parts)
	var group sync.WaitGroup
	for i := range parts {
		group.Go(func() {
			defer panics.Recover(&errs[i])
			r := rounder{total: t}
			for index := i * blocks / parts; index < (i+1)*blocks/parts && errs[i] == nil; index++ {
				errs[i] = r.finishBlock(data, rowJobs, index, index*perBlock)
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

// A rounder turns elements into numbers.
type rounder struct {
	total  *total
	blocks [accumulatorKinds]*block // those in hand

	// These only save allocations.
	sum, square, scratch        big.Int
	dividend, divisor, quotient big.Float
}

func (r *rounder) finishBlock(data []byte, rowJobs []int64, index, first int64) error {
	t := r.total
	for kind := range r.blocks {
		r.blocks[kind] = t.accumulators[kind][index]
	}
	result := t.info.Type()
	size := int64(result.Size())
	for element := range t.width(sums, index) {
		at := first + int64(element)
		v, fits := r.value(element, rowJobs[at/t.rowLength])
		if !fits || result.Put(data[at*size:], v) != nil {
			return fmt.Errorf("%s: element %d %w in a %s", t.info.Name, at, ErrOverflow, result)
		}
	}
	return nil
}

func (r *rounder) value(element int, jobs int64) (v graph.Value, fits bool) {
	info := &r.total.info
	switch {
	case seeksJob(info.Op):
		return graph.Int(^r.blocks[extremes].at(1, element)), true
	case jobs <= 0 && info.Type().IsFloat() && info.Op != graph.Sum:
		return graph.Float(math.NaN()), true
	case jobs <= 0:
		return graph.Int(0), true
	case seeksExtreme(info.Op):
		return r.extreme(element), true
	case !info.Type().IsFloat():
		exponent := r.blocks[sums].exact(&r.sum, &r.scratch, element)
		r.sum.Lsh(&r.sum, uint(max(exponent, 0)))
		if info.Of.IsSigned() {
			return graph.Int(r.sum.Int64()), r.sum.IsInt64()
		}
		return graph.Uint(r.sum.Uint64()), r.sum.IsUint64()
	default:
		return graph.Float(r.moment(element, jobs)), true
	}
}

func (r *rounder) extreme(element int) graph.Value {
	info := &r.total.info
	key, flip := uint64(r.blocks[extremes].at(0, element)), flipFor(info.Op)
	switch {
	case info.Of.IsFloat():
		return graph.Float(floatOf(key, flip))
	case info.Of.IsSigned():
		return graph.Int(int64(key ^ flip ^ 1<<63))
	default:
		return graph.Uint(key ^ flip)
	}
}

// moment returns a sum, mean, variance or deviation.
func (r *rounder) moment(element int, jobs int64) float64 {
	op, odd := r.total.info.Op, r.blocks[nonFinites]
	above, below := odd.at(positiveInfinities, element) != 0, odd.at(negativeInfinities, element) != 0
	switch {
	case odd.at(nans, element) != 0, above && below, (above || below) && needsSquares(op):
		return math.NaN()
	case above:
		return math.Inf(1)
	case below:
		return math.Inf(-1)
	case op == graph.Sum:
		return r.mean(element, 1)
	case op == graph.Mean:
		return r.mean(element, jobs)
	case op == graph.Var:
		return r.divide(r.variance(element, jobs))
	default:
		return r.root(r.variance(element, jobs))
	}
}

func (r *rounder) mean(element int, jobs int64) float64 {
	exponent := r.blocks[sums].exact(&r.sum, &r.scratch, element)
	return r.divide(&r.sum, exponent, r.scratch.SetInt64(jobs))
}

// variance returns (n Σx² - (Σx)²) / n² exactly, as x × 2^exponent / y. The exponent is even.
func (r *rounder) variance(element int, jobs int64) (x *big.Int, exponent int, y *big.Int) {
	sum, square, n := &r.sum, &r.square, &r.scratch
	sumExponent := 2 * r.blocks[sums].exact(sum, n, element)
	squareExponent := r.blocks[squares].exact(square, n, element)
	exponent = min(sumExponent, squareExponent)
	sum.Lsh(n.Mul(sum, sum), uint(sumExponent-exponent))
	square.Lsh(square, uint(squareExponent-exponent))
	square.Mul(square, n.SetInt64(jobs))
	return square.Sub(square, sum), exponent, sum.Mul(n, n)
}

// root returns the square root of x × 2^exponent / y, rounded once. The exponent must be even.
func (r *rounder) root(x *big.Int, exponent int, y *big.Int) float64 {
	if x.Sign() <= 0 {
		return 0
	}
	// A quotient of about 112 bits has a whole root of more bits than a double.
	shift := (112 - x.BitLen() + y.BitLen()) &^ 1
	x.Lsh(x, uint(max(shift, 0)))
	y.Lsh(y, uint(max(-shift, 0)))
	x.QuoRem(x, y, &r.scratch)
	low := y.And(x, lowWord).Uint64()
	root, exact := wholeRoot(x.Rsh(x, 64).Uint64(), low)
	// One more bit says that something follows, so that nothing is taken for a tie.
	root *= 2
	if !exact || r.scratch.Sign() != 0 {
		root++
	}
	return r.divide(x.SetUint64(root), (exponent-shift)/2-1, y.SetInt64(1))
}

var lowWord = new(big.Int).SetUint64(math.MaxUint64)

// wholeRoot returns the square root of a number of 110 to 114 bits, rounded down. It is many times as quick as big.Int's.
func wholeRoot(high, low uint64) (root uint64, exact bool) {
	root = uint64(math.Sqrt(float64(high)*0x1p64 + float64(low)))
	quotient, _ := bits.Div64(high, low, root)
	root = (root + quotient) / 2 // a step of Newton's method, which ends at most 1 too high
	quotient, remainder := bits.Div64(high, low, root)
	if quotient < root {
		return root - 1, false
	}
	return root, quotient == root && remainder == 0
}

// divide returns x × 2^exponent / y, rounded once. The same number gives the same bits, however it is written.
func (r *rounder) divide(x *big.Int, exponent int, y *big.Int) float64 {
	const precision, leastNormal = 53, -1022
	zeros := int(x.TrailingZeroBits())
	x.Rsh(x, uint(zeros))
	exponent += zeros
	if exponent < 0 && x.BitLen()+exponent-y.BitLen() <= leastNormal { // it may have fewer bits
		v, _ := new(big.Rat).SetFrac(x, new(big.Int).Lsh(y, uint(-exponent))).Float64()
		return v
	}
	if x.BitLen() <= precision && y.BitLen() <= precision {
		return math.Ldexp(float64(x.Int64())/float64(y.Int64()), exponent)
	}
	r.quotient.SetPrec(precision).Quo(r.dividend.SetPrec(0).SetInt(x), r.divisor.SetPrec(0).SetInt(y))
	exponent += r.quotient.MantExp(&r.quotient)
	fraction, _ := r.quotient.Float64() // it is exact
	return math.Ldexp(fraction, exponent)
}
