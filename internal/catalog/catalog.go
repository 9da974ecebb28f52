// Package catalog is what an output folder's manifest says of its files, its
// outputs and its jobs. Package results writes that, and package sweep reads
// it, so that one command can take the outputs of another by their names.
package catalog

import (
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// A Catalog describes the last command that wrote a folder. It is part of the manifest.
type Catalog struct {
	// Of its Jobs, those that were cancelled count as Unfinished.
	Jobs, Failed, Unfinished int64
	Outputs                  []Output

	// Described means that there were few enough jobs to have their Labels and Columns.
	Described bool
	Labels    table.Texts // none where they are the jobs' numbers
	Columns   []Column    // the indices into stacks, the swept params, and then the carried ones
}

// A Column has Cells, bounds, Values or a Step.
type Column struct {
	Column table.Column
	Values []byte
	// Indices into a stack start at First, and are a Step apart.
	First, Step int64
}

// Index returns a job's value in a column with a Step.
func (c *Column) Index(job int64) int64 { return c.First + c.Step*c.Column.Item(job) }

// Cell returns a job's value or text.
func (c *Column) Cell(job int64) string {
	item := c.Column.Item(job)
	switch {
	case c.Step != 0:
		return strconv.FormatInt(c.Index(job), 10)
	case c.Column.IsCarried():
		return c.Column.Cells[item]
	case c.Column.From == nil:
		return table.ValueOf(c.Values[item*table.ValueSize:]).String()
	}
	var value [1]graph.Value
	c.Column.Generate(value[:], item)
	return value[0].String()
}

// An Output is an array that a folder has under a name.
type Output struct {
	Name string
	Form Form
	Type graph.Type
	Rank int // of one job's array, or of all of a OneArray
	// Fields is NumPy's description of a record.
	Fields string
	// File is the Output of a JobFile, or else the name of the file. That of a TableColumn is the table.
	File string

	// A TableColumn is one of the arrays of the RowsFile. Where it is Joined, as ranges
	// are, the jobs' own first axes follow each other, and none counts the jobs.
	Array  int
	Joined bool
	// OfJobs means that the first axis counts the Catalog's jobs, which are a sweep.
	OfJobs bool
}

// Form numbers are a stored format.
type Form uint8

// The ways in which a folder has an output.
const (
	OneArray    Form = iota // a reduction, or the array of a lone job
	Stack                   // y.npy has a first axis of jobs
	FilePerJob              // y/<label>.npy
	TableColumn             // it has no file of its own
)
