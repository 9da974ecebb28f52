package graph

import (
	"slices"
	"strings"
)

// maxBy bounds the names of one By.
const maxBy = 64

// A Grouping says which jobs go into one row of a reduction. The zero Grouping takes all jobs, and makes no rows.
type Grouping struct {
	// Over is the one swept name that the jobs of a row differ in.
	Over string
	// By is the names that the jobs of a row agree in. They may be carried columns, which only the run knows.
	By []string
}

// HasRows reports whether the result has a first axis of rows.
func (g Grouping) HasRows() bool { return g.Over != "" || g.By != nil }

// Key is the same for equal groupings.
func (g Grouping) Key() string {
	if g.By == nil {
		return g.Over
	}
	return "by " + strings.Join(g.By, ", ")
}

// grouping reads "over name", "by name, name" or nothing. In a table, a comma may also start the next column.
func (r *reader) grouping(isColumn func(name string) bool) (g Grouping) {
	switch {
	case r.Accept("over"):
		start := r.Offset()
		g.Over = r.Name("the name of a param")
		if _, err := r.c.plan.Lookup(g.Over); err != nil {
			r.Failf(start, "%v", err)
		}
	case r.Accept("by"):
		g.By = r.byNames(isColumn)
	}
	if g.HasRows() && (r.Token() == "over" || r.Token() == "by") {
		r.Failf(r.Offset(), "a reduction has one over or one by; list under by all the names that make a row")
	}
	return g
}

func (r *reader) byNames(isColumn func(name string) bool) (names []string) {
	for {
		start := r.Offset()
		name := r.Name("the name of a param or a column")
		if slices.Contains(names, name) {
			r.Failf(start, "%s is named twice", name)
		}
		if len(names) == maxBy || len(name) > maxNameBytes {
			r.Failf(start, "by takes up to %d names of up to %d bytes", maxBy, maxNameBytes)
		}
		names = append(names, name)
		ahead := *r.Parser
		if !ahead.Accept(",") || isColumn(ahead.Token()) || ahead.Peek() == "(" || ahead.Peek() == "[" {
			return names
		}
		r.Next()
	}
}
