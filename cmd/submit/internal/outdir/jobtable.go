package outdir

import (
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
)

// jobCells gives the cells of a table that say what each job was given, most quickly in job order.
type jobCells struct {
	w      *Writer
	labels bool
	first  int64           // the job that values start at
	values [][]graph.Value // by swept param
}

// header returns the names of the cells, followed by others.
func (c *jobCells) header(others ...string) []string {
	l := c.w.layout
	row := []string{"job"}
	if c.labels {
		row = append(row, "label")
	}
	ours := len(row)
	for _, p := range l.meta.Patterns {
		row = append(row, safeLabel(p.Input))
	}
	for _, p := range l.params {
		row = append(row, p.Name)
	}
	for _, carried := range l.meta.Carried {
		row = append(row, asText(carried.Name))
	}
	row = append(row, others...)
	// A graph may have a param called job, and an output the name of an input or a carried column.
	for i := range row {
		rivals := row[ours:max(ours, i)]
		if i < ours {
			rivals = row[ours:]
		}
		for slices.Contains(rivals, row[i]) {
			row[i] += "_"
		}
	}
	return row
}

// append adds a job's cells to a row.
func (c *jobCells) append(row []string, job int64) ([]string, error) {
	l := c.w.layout
	if err := c.moveTo(job); err != nil {
		return nil, err
	}
	row = append(row, strconv.FormatInt(job, 10))
	if c.labels {
		row = append(row, l.labels.of(job))
	}
	for _, p := range l.meta.Patterns {
		file := p.Files[p.Index(job)]
		if isFormula(file) {
			file = "./" + file
		}
		row = append(row, file)
	}
	for _, values := range c.values {
		row = append(row, values[job-c.first].String())
	}
	for _, carried := range l.meta.Carried {
		row = append(row, asText(carried.Of(job)))
	}
	return row, nil
}

func (c *jobCells) moveTo(job int64) error {
	if c.values != nil && job >= c.first && job < c.first+valuesChunk {
		return nil
	}
	c.first, c.values = job, make([][]graph.Value, len(c.w.layout.params))
	for i, p := range c.w.layout.params {
		var err error
		c.values[i], err = c.w.chunk(p.Name, job)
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
