package outdir

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// writeReductions writes the reductions, and the tables of them. One that cannot
// be made goes into the report, since the other files are still good.
func (w *Writer) writeReductions(ctx context.Context) error {
	var results []jobs.Reduction
	results, w.report.Unreduced = w.reducer.Reductions()
	for i, info := range w.layout.plan.Reductions() {
		if info.Format == "" || results[i].Data == nil {
			continue
		}
		write := func(out io.Writer) error {
			return arrayfile.Write(out, info.Format, results[i].Array, "", bytes.NewReader(results[i].Data))
		}
		if err := w.writeWhole(info.Name, info.Format, write); err != nil {
			return err
		}
	}
	for _, t := range w.layout.plan.Tables() {
		if t.Over == "" || slices.ContainsFunc(t.Columns, func(c graph.TableColumn) bool { return results[c.Index].Data == nil }) {
			continue
		}
		if err := w.writeWhole(t.Name, "csv", func(out io.Writer) error { return w.writeReducedTable(ctx, out, t, results) }); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) writeReducedTable(ctx context.Context, out io.Writer, t graph.TableInfo, results []jobs.Reduction) error {
	columns, arrays := make([]column, len(t.Columns)), make([]graph.Array, len(t.Columns))
	for i, own := range t.Columns {
		arrays[i] = results[own.Index].Array
		arrays[i].Shape = arrays[i].Shape[1:]
		columns[i] = column{name: own.Name, array: i, cells: int(arrays[i].Len())}
	}
	axis, rowJobs := results[t.Columns[0].Index].Axis, results[t.Columns[0].Index].RowJobs
	l, values := w.layout.without(t.Over, axis), acrossRows(w.values, axis)
	if _, err := out.Write(l.newJobCells(values).header(cellNames(columns)...)); err != nil {
		return err
	}
	return inOrder(out, (len(rowJobs)+threshold.TableBlockJobs-1)/threshold.TableBlockJobs, func(nth int, text *rowText) error {
		cells := l.newJobCells(values)
		cells.window = threshold.TableBlockJobs
		for row := nth * threshold.TableBlockJobs; row < min((nth+1)*threshold.TableBlockJobs, len(rowJobs)); row++ {
			if rowJobs[row] == 0 {
				continue
			}
			start, err := cells.of(ctx, int64(row))
			if err != nil {
				return err
			}
			text.addRow(start, columns, arrays, row, 0)
		}
		return nil
	})
}

// without lays out the jobs of the same command without one of its grids.
func (l *Layout) without(name string, axis reduce.Axis) *Layout {
	narrowed := func(stride int64) int64 {
		if stride >= axis.Repeat*axis.Len {
			return stride / axis.Len
		}
		return stride
	}
	rest := &Layout{jobs: axis.Rows}
	rest.params = slices.DeleteFunc(slices.Clone(l.params), func(p graph.NameInfo) bool { return p.Name == name })
	for _, p := range l.meta.Patterns {
		if p.Input != name {
			rest.meta.Patterns = append(rest.meta.Patterns, runmeta.Pattern{Input: p.Input, Files: p.Files, Stride: narrowed(p.Stride)})
		}
	}
	for _, c := range l.meta.Carried {
		rest.meta.Carried = append(rest.meta.Carried, runmeta.Carried{Name: c.Name, Cells: c.Cells, Stride: narrowed(c.Stride)})
	}
	rest.labels = newLabels(rest.meta.Patterns, rest.jobs)
	return rest
}

// acrossRows reads the values of each row's first job.
func acrossRows(values Values, axis reduce.Axis) Values {
	return func(ctx context.Context, param string, first int64, count int) ([]graph.Value, error) {
		all := make([]graph.Value, 0, count)
		for end := first + int64(count); first < end; {
			// Rows whose jobs are near each other are read at once.
			start, rows := axis.FirstJob(first), int64(1)
			for first+rows < end && axis.FirstJob(first+rows)-start < min(threshold.ValueReadJobs, (rows+1)*threshold.NearRowJobs) {
				rows++
			}
			some, err := values(ctx, param, start, int(axis.FirstJob(first+rows-1)-start+1))
			if err != nil {
				return nil, err
			}
			for row := first; row < first+rows; row++ {
				all = append(all, some[axis.FirstJob(row)-start])
			}
			first += rows
		}
		return all, nil
	}
}
