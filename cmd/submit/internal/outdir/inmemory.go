package outdir

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobs"
)

// Single reports whether the run is one job, and not a sweep that has one.
func (l *Layout) Single() bool { return len(l.swept) == 0 && l.jobs == 1 }

// Tables makes a run's tables in memory, with the rows and columns that their files have.
type Tables struct {
	layout *Layout
	values Values
	rows   []tableRows
}

// tableRows is consecutive jobs. Each array has one job's shape, and the Data of all.
type tableRows struct {
	first, count int64
	arrays       []graph.Array
}

// Column is a column of a table. It has either Texts or Numbers.
type Column struct {
	Name    string
	Texts   []string
	Numbers graph.Array
}

// NewTables returns the tables of no jobs.
func NewTables(l *Layout, values Values) *Tables { return &Tables{layout: l, values: values} }

// Add takes each outcome of jobs that succeeded once, in any order.
func (t *Tables) Add(ctx context.Context, o *jobs.Outcome) error {
	if t.layout.tabled == nil {
		return nil
	}
	rows := tableRows{o.First, o.Count, make([]graph.Array, len(o.Outputs))}
	for _, i := range t.layout.tabled {
		rows.arrays[i] = o.Outputs[i].Array
		rows.arrays[i].Data = make([]byte, o.Count*o.Outputs[i].Size())
		if err := o.Outputs[i].ReadInto(ctx, rows.arrays[i].Data); err != nil {
			return err
		}
	}
	t.rows = append(t.rows, rows)
	return nil
}

// Columns returns a table, or nil if nothing of it could be made.
func (t *Tables) Columns(ctx context.Context, info graph.TableInfo, results []jobs.Reduction) ([]Column, error) {
	l, values, all := t.layout, t.values, t.rows
	if info.Over != "" {
		if slices.ContainsFunc(info.Columns, func(c graph.TableColumn) bool { return results[c.Index].Data == nil }) {
			return nil, nil
		}
		first := results[info.Columns[0].Index]
		l, values, all = l.without(info.Over, first.Axis), acrossRows(values, first.Axis), reducedRows(info, results)
	}
	if len(all) == 0 {
		return nil, nil
	}
	slices.SortFunc(all, func(a, b tableRows) int { return cmp.Compare(a.first, b.first) })
	columns := make([]column, len(info.Columns))
	for i, own := range info.Columns {
		c := column{name: own.Name, array: own.Index, ranged: info.Over == "" && l.outputs[own.Index].Range != nil}
		for _, rows := range all {
			c.cells = max(c.cells, c.cellsOf(rows.arrays[c.array]))
		}
		columns[i] = c
	}
	var jobOfRow []int64
	for _, rows := range all {
		for row := range rows.count * rows.perJob(columns) {
			jobOfRow = append(jobOfRow, rows.first+row/rows.perJob(columns))
		}
	}
	cells := l.newJobCells(values)
	table, err := cells.columns(ctx, jobOfRow)
	if err != nil {
		return nil, err
	}
	for _, c := range columns {
		for cell := range c.cells {
			table = append(table, Column{Numbers: c.gather(all, columns, cell)})
		}
	}
	for i, name := range cells.names(cellNames(columns)) {
		table[i].Name = name
	}
	return table, nil
}

// reducedRows returns the rows of reductions that have any job.
func reducedRows(info graph.TableInfo, results []jobs.Reduction) (all []tableRows) {
	rowJobs := results[info.Columns[0].Index].RowJobs
	for first := 0; first < len(rowJobs); first++ {
		count := slices.Index(rowJobs[first:], 0)
		if count < 0 {
			count = len(rowJobs) - first
		}
		rows := tableRows{int64(first), int64(count), make([]graph.Array, len(results))}
		for _, c := range info.Columns {
			a := results[c.Index].Array
			a.Shape = a.Shape[1:]
			a.Data = a.Data[rows.first*a.Size():]
			rows.arrays[c.Index] = a
		}
		all = append(all, rows)
		first += count
	}
	return all
}

// perJob is how many rows of a table each job has.
func (r tableRows) perJob(columns []column) int64 {
	if i := slices.IndexFunc(columns, func(c column) bool { return c.ranged }); i >= 0 {
		return int64(r.arrays[columns[i].array].Shape[0])
	}
	return 1
}

// gather returns one cell of every row. Where some rows lack it, the cells are doubles and those are NaN.
func (c column) gather(all []tableRows, columns []column, cell int) graph.Array {
	own := all[0].arrays[c.array].Type
	cells := graph.Array{Type: own}
	gaps := slices.ContainsFunc(all, func(r tableRows) bool { return r.perJob(columns) > 0 && c.cellsOf(r.arrays[c.array]) <= cell })
	if gaps {
		cells.Type = graph.Double
	}
	for _, rows := range all {
		a, perJob := rows.arrays[c.array], rows.perJob(columns)
		width := c.cellsOf(a)
		for row := range rows.count * perJob {
			item := row
			if !c.ranged {
				item /= perJob
			}
			at := (int(item)*width + cell) * own.Size()
			switch {
			case !gaps:
				cells.Data = append(cells.Data, a.Data[at:][:own.Size()]...)
			case cell < width:
				cells.Data = appendDouble(cells.Data, own.Get(a.Data[at:]).Float())
			default:
				cells.Data = appendDouble(cells.Data, math.NaN())
			}
		}
	}
	cells.Shape = []int{len(cells.Data) / cells.Type.Size()}
	return cells
}

func appendDouble(data []byte, x float64) []byte {
	return binary.LittleEndian.AppendUint64(data, math.Float64bits(x))
}

// columns is of for many jobs, as columns without their names.
func (c *jobCells) columns(ctx context.Context, jobs []int64) ([]Column, error) {
	l := c.layout
	texts := func(of func(job int64) string) []string {
		cells := make([]string, len(jobs))
		for i, job := range jobs {
			cells[i] = of(job)
		}
		return cells
	}
	table := []Column{{Numbers: graph.ArrayOf(jobs)}}
	if c.labels {
		table = append(table, Column{Texts: texts(l.labels.of)})
	}
	for _, p := range l.meta.Patterns {
		table = append(table, Column{Texts: texts(func(job int64) string { return p.Files[p.Index(job)] })})
	}
	params := make([][]graph.Value, len(l.params))
	for _, job := range jobs {
		if err := c.moveTo(ctx, job); err != nil {
			return nil, err
		}
		for i, values := range c.values {
			params[i] = append(params[i], values[job-c.first])
		}
	}
	for _, values := range params {
		table = append(table, exactColumn(values))
	}
	for _, carried := range l.meta.Carried {
		table = append(table, carriedColumn(texts(carried.Of)))
	}
	return table, nil
}

// exactColumn returns values as the first of int64, uint64 and float64 that holds them all, or else as text.
func exactColumn(values []graph.Value) Column {
	negative := slices.ContainsFunc(values, func(v graph.Value) bool { return v.Float() < 0 })
	huge := slices.ContainsFunc(values, func(v graph.Value) bool { return v.Kind == graph.KindUint })
	floats := slices.ContainsFunc(values, graph.Value.IsFloat)
	a := graph.Array{Shape: []int{len(values)}}
	switch {
	case !floats && !huge:
		a.Type = graph.Long
	case !floats && !negative:
		a.Type = graph.ULong
	case !slices.ContainsFunc(values, arrayfile.NoDouble):
		a.Type = graph.Double
	default:
		texts := make([]string, len(values))
		for i, v := range values {
			texts[i] = v.String()
		}
		return Column{Texts: texts}
	}
	for _, v := range values {
		if a.Type == graph.Double {
			v = graph.Float(v.Float())
		}
		a.Data = binary.LittleEndian.AppendUint64(a.Data, v.Bits)
	}
	return Column{Numbers: a}
}

// carriedColumn has numbers where every cell is written just as its number would be, so 007 stays text.
// Among numbers, an empty cell is NaN.
func carriedColumn(cells []string) Column {
	values, numbers := make([]graph.Value, len(cells)), false
	for i, cell := range cells {
		v, err := graph.ParseValue(cmp.Or(cell, "nan"))
		if err != nil || cell != "" && v.String() != cell {
			return Column{Texts: cells}
		}
		values[i], numbers = v, numbers || cell != ""
	}
	if c := exactColumn(values); numbers && c.Texts == nil {
		return c
	}
	return Column{Texts: cells}
}
