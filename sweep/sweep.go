// Package sweep turns values, array files and tables, written as submit takes
// them, into the jobs of a run. It checks every file's header, reports the
// faults that it finds at once, and leaves the data on disk until it is sent.
package sweep

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/disk"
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
	// Spec has the graph, the values, and the names of files and the carried columns that go into the outputs.
	Spec  jobs.Spec
	Jobs  int64
	Swept []string // the names given by Each or Grid
	Lists []string // the tables, lists of values and earlier results that were read
	Files []string // every file that is read
	Named int      // how many arrays have names of their own: a pattern's files, or the items of its stars
	Notes []string // what the user should know, a line each

	columns []*column
}

// column is a name and its values.
type column struct {
	Assignment
	graph.NameInfo
	base  string // the folder that its files were named in
	text  string // after the equals sign
	count int64
	arg   jobs.Arg
	notes []string

	value      func(row int64) graph.Value // of a param or a dimension
	path       string                      // of the file that lists its values or files
	valueFiles []string                    // that each gave it one value
	files      *fileSet                    // of an input
	// listed means that each file was named by itself, with its own key. Those of a pattern may all have one, within.
	listed bool
	// matched means that those keys came from a pattern.
	matched bool
	within  string
	// rows is set for the first column of a table.
	rows *rows
	// chain is set where the items are the results of an output folder's jobs.
	chain   *chain
	folders folders

	watcher *Watcher // nil where files are read once
	// readsFiles means that it names some, and jobPerFile that each gives jobs of its own.
	readsFiles, jobPerFile bool
	// beforeGap is how many files come before the first that a Watcher has left out, if it has.
	beforeGap *int
}

// Parse reads assignments, in the order typed, for a plan. Its error has a line
// for each fault.
func Parse(plan *graph.Plan, assignments []Assignment) (*Sweep, error) {
	return ParseIn("", plan, assignments)
}

// ParseIn is Parse for assignments that were typed in another folder than the working one.
func ParseIn(base string, plan *graph.Plan, assignments []Assignment) (*Sweep, error) {
	columns, err := parseColumns(base, plan, assignments)
	if err != nil {
		return nil, err
	}
	return assemble(plan, columns)
}

// eachColumns returns those that go together row by row.
func eachColumns(columns []*column) []*column {
	return slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return c.Mode != Each })
}

func checkRows(columns []*column) error {
	each := eachColumns(columns)
	if !slices.ContainsFunc(each, func(c *column) bool { return c.count != each[0].count }) {
		return nil
	}
	counts := make([]string, len(each))
	for i, c := range each {
		counts[i] = fmt.Sprintf("%s has %d", c.Name, c.count)
	}
	return fmt.Errorf("--each lists go together row by row and must be equally long, but %s; --grid makes every combination", strings.Join(counts, ", "))
}

func assemble(plan *graph.Plan, columns []*column) (s *Sweep, err error) {
	s = &Sweep{Spec: jobs.Spec{Graph: plan.Graph()}, columns: columns}
	lists := []*[]jobs.Arg{Set: &s.Spec.Set, Each: &s.Spec.Each, Grid: &s.Spec.Grid}
	for order, c := range columns {
		if c.path != "" {
			s.Lists = append(s.Lists, disk.From(c.base, c.path))
			s.Files = append(s.Files, disk.From(c.base, c.path))
		}
		for _, path := range c.valueFiles {
			s.Files = append(s.Files, disk.From(c.base, path))
		}
		s.Lists = append(s.Lists, c.folders.read...)
		if c.files != nil {
			if err := s.addFiles(c, order); err != nil {
				return nil, err
			}
		}
		*lists[c.Mode] = append(*lists[c.Mode], c.arg)
		s.Notes = append(s.Notes, c.notes...)
		if c.Mode != Set {
			s.Swept = append(s.Swept, c.Name)
		}
		if c.rows != nil && len(c.rows.carried) > 0 {
			s.Notes = append(s.Notes, c.rows.note())
			for _, carried := range c.rows.carried {
				s.Spec.Each = append(s.Spec.Each, jobs.Carried(carried.Name, carried.Cells...))
			}
		}
	}
	s.carryChains(columns)
	s.Notes = append(s.Notes, stemNotes(columns)...)
	s.Jobs, err = s.Spec.Jobs()
	return s, err
}

// addFiles makes the Arg of an input.
func (s *Sweep) addFiles(c *column, order int) (err error) {
	if !c.files.files[0].IsHeld() {
		for _, f := range c.files.files {
			s.Files = append(s.Files, f.Location())
			for _, other := range f.Others() {
				s.Files = append(s.Files, other.Path)
			}
		}
		s.Spec.Base, err = disk.RealPath(cmp.Or(c.base, "."))
		if err != nil {
			return err
		}
	}
	origin, err := c.origin(s.Spec.Base)
	if err != nil {
		return err
	}
	origin.Order = order
	if c.watcher != nil {
		c.addContents(&origin)
	}
	s.Named += len(origin.Names)
	c.arg = jobs.Stream(c.Name, c.files.source()).From(origin)
	s.Notes = append(s.Notes, c.files.notes(c.Name)...)
	return nil
}

// stemNotes warns of patterns that may be out of step, as when one lacks a file.
func stemNotes(columns []*column) []string {
	patterns := slices.DeleteFunc(eachColumns(columns), func(c *column) bool {
		return c.files == nil || !c.files.pattern || c.listed || c.chain != nil || c.count != int64(len(c.files.files))
	})
	var notes []string
	for _, c := range patterns {
		for i, f := range c.files.files {
			first := patterns[0].files.files[i]
			if arrayfile.Stem(filepath.ToSlash(first.Path)) != arrayfile.Stem(filepath.ToSlash(f.Path)) {
				notes = append(notes, fmt.Sprintf("the files of %s and %s are paired in order, but their stems differ: %s goes with %s",
					patterns[0].Name, c.Name, first.Path, f.Path))
				break
			}
		}
	}
	return notes
}
