package results

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"slices"
	"sort"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/jobs"
)

// describe gives a manifest what a later command needs to take the folder's outputs by their names.
func (w *writer) describe(ctx context.Context, m *manifest, r *Report) (err error) {
	l := w.layout
	m.Catalog = &catalog.Catalog{
		Outputs: l.catalogOutputs(),
		Jobs:    l.sweep.Jobs, Failed: r.Failed, Unfinished: r.Cancelled + r.Unfinished, Described: l.Jobs <= MaxUpdated,
	}
	for _, f := range w.draft.files {
		if f.Kind == catalog.StackFile {
			f.Rows = w.traceRows(f)
		}
	}
	if !m.Catalog.Described {
		return nil
	}
	for job := int64(0); l.labels.stems != nil && job < l.sweep.Jobs; job++ {
		m.Catalog.Labels = append(m.Catalog.Labels, l.labels.of(job))
	}
	m.Catalog.Columns, err = catalogColumns(ctx, l.sweep)
	return err
}

// own makes the names of the command's outputs stand for its results or, where those are withheld, for none. The folder must be locked.
func (w *writer) own() error {
	l := w.layout
	return catalog.Own(w.Dir, catalog.Owner{Job: l.Plan.Graph().Name, Manifest: l.hiddenFile("manifest"), Withheld: w.withheld}, l.catalogOutputs())
}

// catalogOutputs lists files first, then reductions, and then the columns of tables. A name stands for the first that has it.
func (l *layout) catalogOutputs() (all []catalog.Output) {
	of := func(o output) catalog.Output {
		return catalog.Output{
			Name: o.Name, Form: o.form, Type: o.Type, Rank: l.Plan.Arrays()[o.Array].Rank,
			Fields: l.Fields(o.Name), File: o.file, OfJobs: !l.sweep.Single(),
		}
	}
	for _, o := range l.outputs {
		if o.form != catalog.TableColumn {
			all = append(all, of(o))
		}
	}
	for _, r := range l.Plan.Reductions() {
		o := catalog.Output{Name: r.Name, Type: r.Type(), Rank: l.Plan.Arrays()[r.Array].Rank}
		o.File, _ = l.reductionFile(r)
		if r.HasRows() {
			o.Rank++
		}
		all = append(all, o)
	}
	for _, t := range l.Plan.Tables() {
		for i := 0; !t.HasRows() && i < len(t.Columns); i++ {
			c := t.Columns[i]
			o := of(l.outputs[c.Index])
			o.Name, o.Form, o.File = c.Name, catalog.TableColumn, t.Name+".csv"
			o.Array, o.Joined = slices.Index(tabled(l.Plan), c.Index), l.outputs[c.Index].Range != nil || l.Tiles == nil && l.Single()
			o.OfJobs = o.OfJobs && l.Tiles == nil // its rows are those of tiles
			all = append(all, o)
		}
	}
	return all
}

// reductionFile names the file of a reduction. One that only a table shows has a hidden one.
func (l *layout) reductionFile(r graph.ReductionInfo) (name, format string) {
	if r.Format != "" {
		return r.Name + "." + r.Format, r.Format
	}
	return l.hiddenFile(r.Name + ".npy"), "npy"
}

func catalogColumns(ctx context.Context, l *jobs.Space) (all []catalog.Column, err error) {
	for _, c := range l.Stacked() {
		all = append(all, indexColumns(c)...)
	}
	for _, c := range l.Columns {
		if !c.Swept || c.IsInput() {
			continue
		}
		own := catalog.Column{Column: jobs.Column{Name: c.Name, Len: c.Len, Repeat: c.Repeat, From: c.From, To: c.To}}
		var values []graph.Value
		switch {
		case l.Open():
			own.Column = jobs.Column{Name: c.Name, Len: l.Jobs, Repeat: 1}
			values, err = l.Values(ctx, c.Name, 0, l.Jobs)
		case c.From == nil:
			values, err = l.Items(ctx, c)
		}
		if err != nil {
			return nil, err
		}
		for _, v := range values {
			own.Values = table.AppendValue(own.Values, v, false)
		}
		all = append(all, own)
	}
	for _, c := range l.Carried {
		all = append(all, catalog.Column{Column: c})
	}
	return all, nil
}

// shaped gives a raw file the shape of its array, which nothing else would tell.
func shaped(f file, like graph.Array) file {
	if filepath.Ext(f.Name) == ".bin" {
		f.Shape = like.Shape
	}
	return f
}

// traceRows says where each row of a new stack was first written: there, unless an update has kept it.
func (w *writer) traceRows(stack *file) (all []catalog.Rows) {
	own := rand.Text()
	var earlier []catalog.Rows
	if w.reuse != nil && w.reuse.find(catalog.StackFile, stack.Output) != nil {
		earlier = w.reuse.find(catalog.StackFile, stack.Output).Rows
	}
	if earlier == nil {
		return []catalog.Rows{{Count: w.layout.sweep.Jobs, Stack: own}}
	}
	for job, old := range w.reuse.sweep {
		row := catalog.Rows{First: int64(job), Count: 1, Stack: own, From: int64(job)}
		if old >= 0 {
			was := earlier[sort.Search(len(earlier), func(i int) bool { return earlier[i].First+earlier[i].Count > old })]
			row.Stack, row.From = was.Stack, was.From+old-was.First
		}
		if n := len(all) - 1; n >= 0 && all[n].Stack == row.Stack && all[n].From+all[n].Count == row.From {
			all[n].Count++
		} else {
			all = append(all, row)
		}
	}
	return all
}
