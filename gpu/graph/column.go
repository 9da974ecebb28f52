package graph

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// A column is the values that a batch gives a param or a dimension.
type column struct {
	slot   int
	values []Value
	repeat Repeat // zero if each value serves one job
}

func (c column) at(job int) Value {
	if c.repeat.Each > 1 {
		job = (job + c.repeat.Skip) / c.repeat.Each
	}
	if job >= len(c.values) {
		job %= len(c.values)
	}
	return c.values[job]
}

// admitted counts those of some jobs, from the first, whose values the scalar can have.
func (c column) admitted(s *scalar, first, count int) int {
	refused := func(v Value) bool { return !s.keeps(v) && s.admit(v).Kind == 0 }
	if len(c.values) <= count && !slices.ContainsFunc(c.values, refused) {
		return count
	}
	for i := range count {
		if refused(c.at(first + i)) {
			return i
		}
	}
	return count
}

// read fills dst with the admitted values of the jobs from one on.
func (c column) read(s *scalar, dst []expr.Value, first int) {
	each := max(c.repeat.Each, 1)
	item, left := (first+c.repeat.Skip)/each%len(c.values), each-(first+c.repeat.Skip)%each
	for done := 0; done < len(dst); {
		v := expr.Value(c.values[item])
		if !s.keeps(Value(v)) {
			v = s.admit(Value(v))
		}
		for end := min(done+left, len(dst)); done < end; done++ {
			dst[done] = v
		}
		left = each
		item++
		if item == len(c.values) {
			item = 0
		}
	}
}
