// Package sweep turns values, array files and tables, written as submit takes
// them, into the jobs of a run. It checks every file's header, reports the
// faults that it finds at once, and leaves the data on disk until it is sent.
package sweep

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/jobs"
)

// Mode is how a name's values make jobs.
type Mode uint8

// The modes, named after their syntax.
const (
	Set  Mode = iota // one value for all jobs
	Each             // a job per value, row by row with the other Each lists
	Grid             // every job once for each value
	Rows             // a job per row of the table whose path is the Text; its columns are Each lists
)

// Assignment is one NAME=VALUES argument, or a table. docs/submit.md has the syntax.
type Assignment struct {
	Mode Mode
	Text string
	// Held, if set, gives the values in place of the Text: one name, or for Rows the columns of a table.
	Held []Held
}

func (a Assignment) String() string {
	return []string{Set: "", Each: "--each ", Grid: "--grid ", Rows: "--rows "}[a.Mode] + a.Text
}

// Sweep is the checked jobs of some assignments.
type Sweep struct {
	// Spec has the graph, the values and the Meta that lays out the outputs.
	Spec  jobs.Spec
	Jobs  int64
	Swept []string // the names given by Each or Grid
	Files []string // every file that is read
	Notes []string // what the user should know, a line each

	plan    *graph.Plan
	columns []*column
}

// column is a name and its values.
type column struct {
	Assignment
	graph.NameInfo
	text  string // after the equals sign
	count int64
	arg   jobs.Arg

	value func(row int64) graph.Value // of a param or a dimension, where it may be an integer
	all   []graph.Value               // the same, once Batch has needed them
	path  string                      // of the file that lists its values or files
	files *fileSet                    // of an input
	// ranged means that text is a range.
	ranged bool
	// listed means that each file was named by itself, with its own key.
	listed bool
	// rows is set for the first column of a table.
	rows *rows
}

// Parse reads assignments, in the order typed, for a plan. Its error has a line
// for each fault.
func Parse(plan *graph.Plan, assignments []Assignment) (*Sweep, error) {
	columns, err := parseColumns(plan, assignments)
	if err != nil {
		return nil, err
	}
	return assemble(plan, columns)
}

func inMode(columns []*column, mode Mode) []*column {
	return slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return c.Mode != mode })
}

func checkRows(columns []*column) error {
	each := inMode(columns, Each)
	if !slices.ContainsFunc(each, func(c *column) bool { return c.count != each[0].count }) {
		return nil
	}
	counts := make([]string, len(each))
	for i, c := range each {
		counts[i] = fmt.Sprintf("%s has %d", c.Name, c.count)
	}
	return fmt.Errorf("--each lists go together row by row and must be equally long, but %s; --grid makes every combination", strings.Join(counts, ", "))
}

// countJobs multiplies the rows of Each by the values of every Grid.
func countJobs(columns []*column) (int64, error) {
	each := inMode(columns, Each)
	n := int64(1)
	for _, c := range append(inMode(columns, Grid), each[:min(1, len(each))]...) {
		if c.count > jobs.MaxJobs/n {
			return 0, fmt.Errorf("the sweep has more jobs than the limit of %d", int64(jobs.MaxJobs))
		}
		n *= c.count
	}
	return n, nil
}

// stride is how many jobs in a row have the same value of a swept column. The
// rows of Each vary slowest.
func stride(columns []*column, of *column) int64 {
	grid := inMode(columns, Grid)
	n := int64(1)
	for _, c := range grid[slices.Index(grid, of)+1:] {
		n *= c.count
	}
	return n
}

func assemble(plan *graph.Plan, columns []*column) (*Sweep, error) {
	n, err := countJobs(columns)
	if err != nil {
		return nil, err
	}
	s := &Sweep{Spec: jobs.Spec{Graph: plan.Graph()}, Jobs: n, plan: plan, columns: columns}
	meta := runmeta.Meta{Fields: map[string]string{}}
	lists := []*[]jobs.Arg{Set: &s.Spec.Set, Each: &s.Spec.Each, Grid: &s.Spec.Grid}
	for _, c := range columns {
		if c.files != nil {
			c.arg = c.files.arg(c.Name)
		}
		*lists[c.Mode] = append(*lists[c.Mode], c.arg)
		if c.Mode != Set {
			s.Swept = append(s.Swept, c.Name)
		}
		if c.path != "" {
			s.Files = append(s.Files, c.path)
		}
		if c.rows != nil && c.rows.carried != nil {
			s.Notes = append(s.Notes, c.rows.note())
			for _, carried := range c.rows.carried {
				carried.Stride = stride(columns, c)
				meta.Carried = append(meta.Carried, carried)
			}
		}
		if c.files == nil {
			continue
		}
		paths := c.files.paths()
		s.Files = append(s.Files, paths...)
		s.Notes = append(s.Notes, c.files.notes(c.Name)...)
		if fields := c.files.fields(); fields != "" {
			meta.Fields[c.Name] = fields
		}
		for i := 0; c.listed && i < len(paths); i++ {
			paths[i] = c.files.files[i].String()
		}
		if c.files.picked != nil {
			paths = c.files.rowNames()
		}
		if c.files.pattern || c.files.picked != nil {
			meta.Patterns = append(meta.Patterns, runmeta.Pattern{Input: c.Name, Files: paths, Stride: stride(columns, c)})
		}
	}
	s.Notes = append(s.Notes, stemNotes(columns)...)
	s.Spec.Meta, err = meta.Encode()
	return s, err
}

// stemNotes warns of patterns that may be out of step, as when one lacks a file.
func stemNotes(columns []*column) []string {
	patterns := slices.DeleteFunc(inMode(columns, Each), func(c *column) bool { return c.files == nil || !c.files.pattern || c.listed })
	var notes []string
	for _, c := range patterns {
		for i, f := range c.files.files {
			first := patterns[0].files.files[i]
			if runmeta.Stem(filepath.ToSlash(first.Path)) != runmeta.Stem(filepath.ToSlash(f.Path)) {
				notes = append(notes, fmt.Sprintf("the files of %s and %s are paired in sorted order, but their stems differ: %s goes with %s",
					patterns[0].Name, c.Name, first.Path, f.Path))
				break
			}
		}
	}
	return notes
}
