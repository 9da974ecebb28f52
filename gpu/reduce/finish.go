package reduce

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"math/bits"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/inorder"
)

// ErrOverflow matches the error of a sum that its integer type cannot hold.
var ErrOverflow = errors.New("does not fit")

// writeRounded writes the results of all elements, a few pages at a time.
func (t *total) writeRounded(w io.Writer, info graph.ReductionInfo, rowJobs []int64) error {
	parts := inorder.New(w, cores())
	for first, count := range cutAt(pageElements, 0, t.elements(Sums)) {
		parts.Go(func(w io.Writer) error {
			buffer := spareBytes.Get().(*[]byte)
			defer spareBytes.Put(buffer)
			size := int(count) * info.Type().Size()
			*buffer = slices.Grow((*buffer)[:0], size)[:size]
			if err := t.round(info, rowJobs, first/pageElements, *buffer); err != nil {
				return err
			}
			_, err := w.Write(*buffer)
			return err
		})
	}
	return parts.Wait()
}

// round writes the results of one page's elements.
func (t *total) round(info graph.ReductionInfo, rowJobs []int64, index int64, data []byte) error {
	needed := kindsFor(info)
	r := rounder{info: info, result: info.Type(), kind: needed[0]}
	for kind := range r.blocks {
		r.blocks[kind] = &block{}
	}
	var pages [kinds]*page
	for _, kind := range needed {
		p, err := t.read(pageKey{kind, index})
		if err != nil {
			return fmt.Errorf("%s: %w", info.Name, err)
		}
		defer p.release()
		pages[kind] = p
	}
	start, size := index*pageElements, int64(r.result.Size())
	for inRow, count := range cutAt(t.rowLength, start, min(pageElements, t.elements(Sums)-start)) {
		for first, n := range cutAt(blockElements, inRow, count) {
			for _, kind := range needed {
				r.blocks[kind] = pages[kind].blockOf(first)
			}
			if err := r.put(data[(first-start)*size:][:n*size], first, rowJobs[inRow/t.rowLength]); err != nil {
				return err
			}
		}
	}
	return nil
}

// A rounder turns elements into numbers.
type rounder struct {
	info   graph.ReductionInfo
	result graph.Type
	kind   Kind          // Sums, or that of its extremes
	blocks [kinds]*block // those in hand

	// These only save allocations.
	sum, square, scratch        big.Int
	dividend, divisor, quotient big.Float
}

// put fills data with the results of elements, from one on, that share a block and a row.
func (r *rounder) put(data []byte, first, jobs int64) error {
	start, size := int(first%blockElements), r.result.Size()
	if r.kind == Sums && r.result.IsFloat() && jobs > 0 {
		r.putMoments(data, start, jobs)
		return nil
	}
	for i := range len(data) / size {
		if v, fits := r.value(start+i, jobs); !fits || r.result.Put(data[i*size:], v) != nil {
			return fmt.Errorf("%s: element %d %w in a %s", r.info.Name, first+int64(i), ErrOverflow, r.result)
		}
	}
	return nil
}

func (r *rounder) value(element int, jobs int64) (v graph.Value, fits bool) {
	switch {
	case r.kind.SeeksJob():
		return graph.Int(^r.blocks[r.kind].at(1, element)), true
	case jobs <= 0 && r.result.IsFloat() && r.info.Op != graph.Sum:
		return graph.Float(math.NaN()), true
	case jobs <= 0:
		return graph.Int(0), true
	case r.kind.IsExtreme():
		return r.extreme(element), true
	}
	exponent := r.blocks[Sums].exact(&r.sum, &r.scratch, element)
	r.sum.Lsh(&r.sum, uint(max(exponent, 0)))
	if r.info.Of.IsSigned() {
		return graph.Int(r.sum.Int64()), r.sum.IsInt64()
	}
	return graph.Uint(r.sum.Uint64()), r.sum.IsUint64()
}

func (r *rounder) extreme(element int) graph.Value {
	key, flip := uint64(r.blocks[r.kind].at(0, element)), r.kind.Flip()
	switch {
	case r.info.Of.IsFloat():
		return graph.Float(floatOf(key, flip))
	case r.info.Of.IsSigned():
		return graph.Int(int64(key ^ flip ^ 1<<63))
	default:
		return graph.Uint(key ^ flip)
	}
}

// putMoments is put for a sum, mean, variance or deviation that is a double.
func (r *rounder) putMoments(data []byte, start int, jobs int64) {
	root := r.info.Op == graph.Std
	spread := root || r.info.Op == graph.Var
	if r.info.Op == graph.Sum {
		jobs = 1
	}
	for i := range len(data) / 8 {
		binary.LittleEndian.PutUint64(data[8*i:], math.Float64bits(r.moment(start+i, jobs, spread, root)))
	}
}

func (r *rounder) moment(element int, jobs int64, spread, root bool) float64 {
	if odd := r.blocks[NonFinites]; odd.digits > 0 {
		above, below := odd.at(positiveInfinities, element) != 0, odd.at(negativeInfinities, element) != 0
		switch {
		case odd.at(nans, element) != 0, above && below, (above || below) && spread:
			return math.NaN()
		case above:
			return math.Inf(1)
		case below:
			return math.Inf(-1)
		}
	}
	var v float64
	var sure bool
	if spread {
		v, sure = quickVariance(r.blocks[Sums], r.blocks[Squares], element, float64(jobs), root)
	} else {
		v, sure = quickMean(r.blocks[Sums], element, float64(jobs))
	}
	switch {
	case sure && jobs < 1<<53:
		return v
	case !spread:
		return r.mean(element, jobs)
	case root:
		return r.root(r.variance(element, jobs))
	default:
		return r.divide(r.variance(element, jobs))
	}
}

func (r *rounder) mean(element int, jobs int64) float64 {
	exponent := r.blocks[Sums].exact(&r.sum, &r.scratch, element)
	return r.divide(&r.sum, exponent, r.scratch.SetInt64(jobs))
}

// variance returns (n Σx² - (Σx)²) / n² exactly, as x × 2^exponent / y. The exponent is even.
func (r *rounder) variance(element int, jobs int64) (x *big.Int, exponent int, y *big.Int) {
	sum, square, n := &r.sum, &r.square, &r.scratch
	sumExponent := 2 * r.blocks[Sums].exact(sum, n, element)
	squareExponent := r.blocks[Squares].exact(square, n, element)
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
