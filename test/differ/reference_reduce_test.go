package differ

import (
	"fmt"
	"math"
	"math/big"
	"slices"
)

var reductions = []string{"sum", "mean", "var", "std", "min", "max", "argmin", "argmax"}

// reduced is a reduction's result.
type reduced struct {
	array
	overflows bool    // a sum does not fit, so there is no array
	rowJobs   [][]int // the jobs that each row holds
}

func (a *answer) reduce(c *content) (r reduced) {
	arrays := a.arraysOf(c)
	like := arrays[a.succeeded()[0]]
	r.rowJobs = a.rowJobs(c.grouping)
	rows := make([]array, len(r.rowJobs))
	r.overflows = nil != catch[*fault](func() {
		for row, jobs := range r.rowJobs {
			rows[row] = zeros(reducedType(c.reduction, like.typ), like.shape...)
			for i := range like.len() {
				values := mapped(jobs, func(job int) number { return arrays[job].get(i) })
				rows[row].set(i, reduceElement(c.reduction, values, jobs, rows[row].typ))
			}
		}
	})
	switch {
	case r.overflows:
	case !c.hasRows():
		r.array = rows[0]
	default:
		r.array = stack(rows)
	}
	return r
}

// groups returns the cells of each combination of some names, as they first appear, and its jobs that succeeded.
func (a *answer) groups(by []string) (cells table, jobs [][]int) {
	rowOf := map[string]int{}
	for job, result := range a.jobs {
		var header []string
		var own []cell
		for _, name := range by {
			names, more := a.describeName(a.column(name), job)
			header, own = append(header, names...), append(own, more...)
		}
		key := fmt.Sprintf("%q", mapped(own, cell.key))
		if _, known := rowOf[key]; !known {
			rowOf[key], cells, jobs = len(jobs), table{header, append(cells.rows, own)}, append(jobs, nil)
		}
		if result.failure == "" {
			jobs[rowOf[key]] = append(jobs[rowOf[key]], job)
		}
	}
	return cells, jobs
}

func (c cell) key() string {
	switch {
	case c.typ == nil:
		return c.text
	case !c.number.isTrue():
		return "0"
	}
	return c.number.String()
}

// rowJobs sorts the jobs that succeeded by their group, or by the job that they would be without a sweep.
func (a *answer) rowJobs(g grouping) [][]int {
	if !g.hasRows() {
		return [][]int{a.succeeded()}
	}
	if g.by != nil {
		_, jobs := a.groups(g.by)
		return jobs
	}
	rest := a.without(g.over)
	rows, axes := make([][]int, rest.jobCount()), rest.axes()
	for _, job := range a.succeeded() {
		row := 0
		for _, axis := range axes {
			row = row*len(axis[0].values) + a.position(axis[0], job)
		}
		rows[row] = append(rows[row], job)
	}
	return rows
}

func reducedType(reduction string, of *element) *element {
	switch {
	case reduction == "min" || reduction == "max":
		return of
	case reduction == "argmin" || reduction == "argmax", reduction == "sum" && of.kind == signed:
		return longType
	case reduction == "sum" && of.kind != floating:
		return ulongType
	default:
		return doubleType
	}
}

func reduceElement(reduction string, values []number, jobs []int, result *element) number {
	switch none := len(values) == 0; {
	case none && (reduction == "argmin" || reduction == "argmax"):
		return integer(-1)
	case none && (reduction == "sum" || result.kind != floating):
		return integer(0)
	case none:
		return float(math.NaN())
	case reduction == "min" || reduction == "max":
		return extreme(reduction, values)
	case reduction == "argmin" || reduction == "argmax":
		best := extreme(reduction[len("arg"):], values)
		return integer(jobs[slices.IndexFunc(values, func(v number) bool { return v.isNaN() || applyBinary("==", v, best).isTrue() })])
	}

	var infinities float64 // their sum, which a NaN or both signs make a NaN
	for _, v := range values {
		if v.isFloat() && !finite(v.float) {
			infinities += v.float
		}
	}
	switch {
	case infinities != 0 && (reduction == "var" || reduction == "std"):
		return float(math.NaN())
	case infinities != 0:
		return float(infinities)
	}

	exact := mapped(values, number.exact)
	total, count := sumOf(exact), big.NewRat(int64(len(values)), 1)
	mean := new(big.Rat).Quo(total, count)
	switch {
	case result.kind != floating:
		return number{integer: total.Num()}
	case reduction == "sum":
		return rounded(total)
	case reduction == "mean":
		return rounded(mean)
	}
	variance := sumOf(mapped(exact, func(x *big.Float) *big.Float { return wide().Mul(x, x) }))
	variance.Sub(variance.Quo(variance, count), mean.Mul(mean, mean))
	if reduction == "var" {
		return rounded(variance)
	}
	return rounded(squareRoot(variance))
}

func (v number) isNaN() bool { return v.isFloat() && math.IsNaN(v.float) }

// extreme gives a NaN if there is one, and takes -0 to be below 0.
func extreme(which string, values []number) number {
	best := values[0]
	for _, v := range values {
		best = applyBinary(which, best, v)
	}
	return best
}

// wide returns a float with enough bits for any sum of squares of doubles.
func wide() *big.Float { return new(big.Float).SetPrec(4400) }

func (v number) exact() *big.Float {
	if v.isFloat() {
		return big.NewFloat(v.float)
	}
	return new(big.Float).SetInt(v.integer)
}

func sumOf(values []*big.Float) *big.Rat {
	sum := wide()
	for _, v := range values {
		sum.Add(sum, v)
	}
	exact, _ := sum.Rat(nil)
	return exact
}

func rounded(x *big.Rat) number {
	nearest, _ := x.Float64()
	return float(nearest)
}

// squareRoot returns a number that rounds to the same double as the true root does.
// That is the root to over 60 bits, with half of the last added where it goes on.
func squareRoot(x *big.Rat) *big.Rat {
	bits := uint(64 + x.Denom().BitLen()/2)
	scaled, remainder := new(big.Int).QuoRem(new(big.Int).Lsh(x.Num(), 2*bits), x.Denom(), new(big.Int))
	root := new(big.Int).Sqrt(scaled)
	halves := new(big.Int).Lsh(root, 1)
	if remainder.Sign() != 0 || root.Mul(root, root).Cmp(scaled) != 0 {
		halves.SetBit(halves, 0, 1)
	}
	return new(big.Rat).SetFrac(halves, new(big.Int).Lsh(big.NewInt(1), bits+1))
}
