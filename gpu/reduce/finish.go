package reduce

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"runtime"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/panics"
)

// finish writes every cell's result, on all cores. Of several errors it returns the first cell's.
func (t *total) finish(data []byte, rowJobs []int64) error {
	cells, perTile := t.tiling(sums)
	tiles := (cells + perTile - 1) / perTile
	parts := min(int64(runtime.GOMAXPROCS(0)), tiles)
	errs := make([]error, parts)
	var group sync.WaitGroup
	for i := range parts {
		group.Go(func() {
			defer panics.Recover(&errs[i])
			r := rounder{total: t}
			for index := i * tiles / parts; index < (i+1)*tiles/parts && errs[i] == nil; index++ {
				errs[i] = r.finishTile(data, rowJobs, index, index*perTile)
			}
		})
	}
	group.Wait()
	return cmp.Or(errs...)
}

// A rounder turns cells into numbers.
type rounder struct {
	total *total
	tiles [sheetKinds]*tile // those in hand

	// These only save allocations.
	sum, square, scratch        big.Int
	dividend, divisor, quotient big.Float
}

func (r *rounder) finishTile(data []byte, rowJobs []int64, index, first int64) error {
	t := r.total
	for kind := range r.tiles {
		r.tiles[kind] = t.sheets[kind][index]
	}
	result := t.info.Type()
	size := int64(result.Size())
	for cell := range t.width(sums, index) {
		at := first + int64(cell)
		v, fits := r.value(cell, rowJobs[at/t.elements])
		if !fits || result.Put(data[at*size:], v) != nil {
			return fmt.Errorf("%s: element %d does not fit in a %s", t.info.Name, at, result)
		}
	}
	return nil
}

func (r *rounder) value(cell int, jobs int64) (v graph.Value, fits bool) {
	info := &r.total.info
	switch {
	case seeksJob(info.Op):
		return graph.Int(^r.tiles[extremes].at(1, cell)), true
	case jobs <= 0 && info.Type().IsFloat() && info.Op != graph.Sum:
		return graph.Float(math.NaN()), true
	case jobs <= 0:
		return graph.Int(0), true
	case seeksExtreme(info.Op):
		return r.extreme(cell), true
	case !info.Type().IsFloat():
		exponent := r.tiles[sums].exact(&r.sum, &r.scratch, cell)
		r.sum.Lsh(&r.sum, uint(max(exponent, 0)))
		if info.Of.IsSigned() {
			return graph.Int(r.sum.Int64()), r.sum.IsInt64()
		}
		return graph.Uint(r.sum.Uint64()), r.sum.IsUint64()
	default:
		return graph.Float(r.moment(cell, jobs)), true
	}
}

func (r *rounder) extreme(cell int) graph.Value {
	info := &r.total.info
	key, flip := uint64(r.tiles[extremes].at(0, cell)), flipFor(info.Op)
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
func (r *rounder) moment(cell int, jobs int64) float64 {
	op, odd := r.total.info.Op, r.tiles[nonFinites]
	above, below := odd.at(positiveInfinities, cell) != 0, odd.at(negativeInfinities, cell) != 0
	switch {
	case odd.at(nans, cell) != 0, above && below, (above || below) && needsSquares(op):
		return math.NaN()
	case above:
		return math.Inf(1)
	case below:
		return math.Inf(-1)
	case op == graph.Sum:
		return r.mean(cell, 1)
	case op == graph.Mean:
		return r.mean(cell, jobs)
	case op == graph.Var:
		return r.variance(cell, jobs)
	default:
		return math.Sqrt(r.variance(cell, jobs))
	}
}

func (r *rounder) mean(cell int, jobs int64) float64 {
	exponent := r.tiles[sums].exact(&r.sum, &r.scratch, cell)
	return r.divide(&r.sum, exponent, r.scratch.SetInt64(jobs))
}

// variance is (n Σx² - (Σx)²) / n², which loses nothing in whole numbers.
func (r *rounder) variance(cell int, jobs int64) float64 {
	sum, square, n := &r.sum, &r.square, &r.scratch
	sumExponent := 2 * r.tiles[sums].exact(sum, n, cell)
	squareExponent := r.tiles[squares].exact(square, n, cell)
	exponent := min(sumExponent, squareExponent)
	sum.Lsh(n.Mul(sum, sum), uint(sumExponent-exponent))
	square.Lsh(square, uint(squareExponent-exponent))
	square.Mul(square, n.SetInt64(jobs))
	return r.divide(square.Sub(square, sum), exponent, sum.Mul(n, n))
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
