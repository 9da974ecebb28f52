package jobs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/runstore"
)

// maxGrouped is the most items of a column that are compared with each other.
const maxGrouped = 1 << 27

// group gives the root the rows of each reduction by some names. Workers then never compare a value or a cell.
func (l *layout) group() error {
	space := newSpace(l.plan, &l.root, l.table)
	for _, r := range l.plan.Reductions() {
		known := slices.ContainsFunc(l.root.Groups, func(g runstore.Groups) bool { return g.Key == r.Key() })
		if r.By == nil || known {
			continue
		}
		axis, err := space.axisBy(r.By)
		if err != nil {
			return r.Pos.Errorf("%s is grouped %s, but %v", r.Name, r.Key(), err)
		}
		l.root.Groups = append(l.root.Groups, runstore.Groups{Key: r.Key(), Axis: axis})
	}
	return nil
}

var notInNames = regexp.MustCompile(`[^0-9A-Za-z]+`)

// spelledAs reports whether a name stands for a header, as dose_mm does for "Dose (mM)".
func spelledAs(header, name string) bool {
	return strings.EqualFold(strings.Trim(notInNames.ReplaceAllString(header, "_"), "_"), name)
}

// Grouped returns the column that a name after "by" stands for.
func (s *Space) Grouped(name string) (Column, error) {
	all := slices.Concat(s.Columns, s.Carried)
	if i := slices.IndexFunc(all, func(c Column) bool { return c.Name == name }); i >= 0 {
		return all[i], nil
	}
	if _, err := s.Plan.Lookup(name); err == nil {
		return Column{}, fmt.Errorf("the run gives %s no values; sweep it", name)
	}
	if index, ok := s.indexNamed(name); ok {
		return index, nil
	}
	switch alike := slices.DeleteFunc(slices.Clone(s.Carried), func(c Column) bool { return !spelledAs(c.Name, name) }); {
	case len(alike) == 1:
		return alike[0], nil
	case len(alike) > 1:
		return Column{}, fmt.Errorf("%s could be the column %q or %q; rename one", name, alike[0].Name, alike[1].Name)
	}
	var swept []string
	for _, c := range all {
		if c.Swept {
			swept = append(swept, c.Name)
		}
	}
	return Column{}, fmt.Errorf("the run has no swept name or carried column %q%s", name, graph.Suggest(name, swept))
}

// indexNamed returns a table's column of places in a stack, such as frame_index_0, as if it had been carried beside that input.
func (s *Space) indexNamed(name string) (Column, bool) {
	for _, c := range s.Stacked() {
		for _, index := range c.Indices() {
			if index.Name != name || c.Len > maxGrouped {
				continue
			}
			cells := make([]string, c.Len)
			for item := range c.Len {
				cells[item] = strconv.FormatInt(int64(c.Origin.First)+int64(cmp.Or(c.Origin.Step, 1))*index.Item(item*c.Repeat), 10)
			}
			return Column{Name: name, Len: c.Len, Repeat: c.Repeat, Swept: true, Cells: cells}, true
		}
	}
	return Column{}, false
}

// axisBy makes a factor of the columns that vary together, so that a grid costs nothing for each job.
func (s *Space) axisBy(names []string) (reduce.Axis, error) {
	var columns []Column
	for _, name := range names {
		c, err := s.Grouped(name)
		if err != nil {
			return reduce.Axis{}, err
		}
		if c.Len > 1 {
			columns = append(columns, c)
		}
	}
	slices.SortStableFunc(columns, func(a, b Column) int { return cmp.Compare(b.Repeat, a.Repeat) })
	var factors []reduce.Factor
	for len(columns) > 0 {
		n := 1
		for n < len(columns) && columns[n].Repeat == columns[0].Repeat {
			n++
		}
		f, err := s.factorOf(columns[:n])
		if err != nil {
			return reduce.Axis{}, err
		}
		factors, columns = append(factors, f), columns[n:]
	}
	return reduce.NewAxis(factors...), nil
}

func (s *Space) factorOf(together []Column) (reduce.Factor, error) {
	first := together[0]
	if slices.ContainsFunc(together, isDistinct) {
		return reduce.Distinct(first.Len, first.Repeat), nil
	}
	if first.Len > maxGrouped {
		return reduce.Factor{}, fmt.Errorf("%s has more than %d values to compare", first.Name, maxGrouped)
	}
	groups := make([]uint32, first.Len)
	for _, c := range together {
		switch {
		case c.IsCarried():
			refine(groups, func(item int) string { return c.Cells[item] })
		case c.IsInput():
			refine(groups, func(item int) string { return c.Origin.Names[item] })
		default:
			values, err := s.Items(context.Background(), c)
			if err != nil {
				return reduce.Factor{}, err
			}
			refine(groups, func(item int) graph.Value { return canonical(values[item]) })
		}
	}
	return reduce.Listed(groups, first.Repeat), nil
}

// isDistinct reports whether a column's items differ by the way that they are made.
func isDistinct(c Column) bool {
	switch {
	case c.IsInput():
		return !c.Origin.PerJob
	case c.From == nil:
		return false
	case !c.From.IsFloat():
		return true
	}
	from, to := c.From.Float(), c.To.Float()
	const fewRoundings, leastNormal = 0x1p-49, 0x1p-1022
	return math.Abs(to-from)/float64(c.Len-1) > max(fewRoundings*max(math.Abs(from), math.Abs(to)), leastNormal)
}

// canonical makes one value of both zeros, and of all NaNs.
func canonical(v graph.Value) graph.Value {
	switch {
	case !v.IsFloat():
		return v
	case v.Float() == 0:
		return graph.Float(0)
	case math.IsNaN(v.Float()):
		return graph.Float(math.NaN())
	}
	return v
}

// refine parts the items of each group that differ in a key, and numbers all groups as they first appear.
func refine[K comparable](groups []uint32, keyOf func(item int) K) {
	type part struct {
		group uint32
		key   K
	}
	numbers := map[part]uint32{}
	var last part
	for item := range groups {
		own := part{groups[item], keyOf(item)}
		if item > 0 && own == last {
			groups[item] = groups[item-1]
			continue
		}
		number, known := numbers[own]
		if !known {
			number = uint32(len(numbers))
			numbers[own] = number
		}
		groups[item], last = number, own
	}
}
