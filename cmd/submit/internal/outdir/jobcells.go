package outdir

import (
	"bytes"
	"context"
	"encoding/csv"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// jobCells gives the cells of a table that say what each job was given, most quickly in job order.
type jobCells struct {
	layout *Layout
	read   Values
	labels bool
	window int64 // how many jobs' values are read at once

	first  int64           // the job that values start at
	values [][]graph.Value // by swept param
	row    []string
	text   bytes.Buffer
	csv    *csv.Writer
}

func (l *Layout) newJobCells(read Values) *jobCells {
	c := &jobCells{layout: l, read: read, labels: len(l.meta.Patterns) > 0, window: threshold.ValueReadJobs}
	c.csv = csv.NewWriter(&c.text)
	return c
}

// header returns a line with the names of the cells, followed by others.
func (c *jobCells) header(others ...string) []byte { return c.line(c.names(others)) }

func (c *jobCells) names(others []string) []string {
	l := c.layout
	names := []string{"job"}
	if c.labels {
		names = append(names, "label")
	}
	ours := len(names)
	for _, p := range l.meta.Patterns {
		names = append(names, safeLabel(p.Input))
	}
	for _, p := range l.params {
		names = append(names, p.Name)
	}
	for _, carried := range l.meta.Carried {
		names = append(names, asText(carried.Name))
	}
	names = append(names, others...)
	// A graph may have a param called job, and an output the name of an input or a carried column.
	taken := map[string]bool{}
	for _, some := range [][]string{names[ours:], names[:ours]} {
		for i := range some {
			for taken[some[i]] {
				some[i] += "_"
			}
			taken[some[i]] = true
		}
	}
	return names
}

// line returns cells as CSV, which lasts until the next call.
func (c *jobCells) line(cells []string) []byte {
	c.text.Reset()
	_ = c.csv.Write(cells) // to memory
	c.csv.Flush()
	return c.text.Bytes()
}

// of returns the start of a job's line, which lasts until the next call.
func (c *jobCells) of(ctx context.Context, job int64) ([]byte, error) {
	l := c.layout
	if err := c.moveTo(ctx, job); err != nil {
		return nil, err
	}
	c.row = append(c.row[:0], strconv.FormatInt(job, 10))
	if c.labels {
		c.row = append(c.row, l.labels.of(job))
	}
	for _, p := range l.meta.Patterns {
		file := p.Files[p.Index(job)]
		if isFormula(file) {
			file = "./" + file
		}
		c.row = append(c.row, file)
	}
	for _, values := range c.values {
		c.row = append(c.row, values[job-c.first].String())
	}
	for _, carried := range l.meta.Carried {
		c.row = append(c.row, asText(carried.Of(job)))
	}
	return bytes.TrimSuffix(c.line(c.row), []byte("\n")), nil
}

func (c *jobCells) moveTo(ctx context.Context, job int64) error {
	if c.values != nil && job >= c.first && job < c.first+c.window {
		return nil
	}
	c.first, c.values = job, make([][]graph.Value, len(c.layout.params))
	for i, p := range c.layout.params {
		var err error
		c.values[i], err = c.read.exactly(ctx, p.Name, job, min(c.window, c.layout.jobs-job))
		if err != nil {
			return err
		}
	}
	return nil
}

// asText keeps a spreadsheet from taking a cell for a formula. A signed number is none.
func asText(cell string) string {
	if cell == "" || !strings.ContainsAny(cell[:1], "=+-@\t\r") || len(cell) == 1 {
		return cell
	}
	if _, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64); err == nil {
		return cell
	}
	return "'" + cell
}
