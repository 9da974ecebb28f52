package runstore

import (
	"slices"
	"sort"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Coverage is a set of jobs, as ranges in order that do not touch.
type Coverage []records.Range

// search returns the index of the first range that ends at job or later.
func (c Coverage) search(job int64) int {
	return sort.Search(len(c), func(i int) bool { return c[i].Last >= job })
}

func (c Coverage) contains(r records.Range) bool {
	i := c.search(r.First)
	return i < len(c) && c[i].Contains(r)
}

// Gaps returns the parts of r that are not in the set.
func (c Coverage) Gaps(r records.Range) (gaps []records.Range) {
	for _, have := range c[c.search(r.First):] {
		if have.First > r.Last {
			break
		}
		if have.First > r.First {
			gaps = append(gaps, records.Range{First: r.First, Last: have.First - 1})
		}
		r.First = have.Last + 1
	}
	if r.Count() > 0 {
		gaps = append(gaps, r)
	}
	return gaps
}

// Add adds some jobs to the set.
func (c *Coverage) Add(r records.Range) {
	set := *c
	from := set.search(r.First - 1)
	to := from
	for ; to < len(set) && set[to].First <= r.Last+1; to++ {
		r = records.Range{First: min(r.First, set[to].First), Last: max(r.Last, set[to].Last)}
	}
	*c = slices.Replace(set, from, to, r)
}

// Partitions reports whether children are several ranges that hold each job of whole once.
func Partitions(whole records.Range, children []records.Range) bool {
	var set Coverage
	var jobs int64
	for _, child := range children {
		if !whole.Contains(child) {
			return false
		}
		set.Add(child)
		jobs += child.Count()
	}
	return len(children) > 1 && jobs == whole.Count() && set.contains(whole)
}
