package results

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
)

// writeCombined completes the files that are made of all jobs, and so are partial without any of them.
// A reduction that cannot be made goes into the report, since the other files are still good.
func (w *writer) writeCombined(ctx context.Context, r *Report) error {
	name := func(whole string) string { return whole }
	if r.Failures != nil {
		name = partial
		if err := w.draft.create(file{Name: failedFile}, func(out io.Writer) error { return r.writeFailures(ctx, out) }); err != nil {
			return err
		}
	}
	if r.Done > 0 && !w.indexing && (w.layout.has(catalog.Stack) || w.layout.listsJobs()) {
		tell(w.note, "the jobs' params are not written, since more than "+Count(maxUnrun, "job")+" did not run")
	}
	if err := w.finishArrays(r); err != nil {
		return err
	}
	if err := w.tables.finish(r, w.inTable); err != nil {
		return err
	}
	for i, info := range w.layout.Plan.Reductions() {
		own, format := w.layout.reductionFile(info)
		err := w.writeReduction(i, name(own), arrayfile.Output{Format: format, Name: info.Name})
		if err != nil && !reduce.Impossible(err) {
			return err
		}
		if err != nil && !w.inTable(i) { // which has reported it
			r.Unreduced = errors.Join(r.Unreduced, err)
		}
	}
	for _, info := range w.layout.Plan.Tables() {
		t, err := w.tables.table(info)
		if err != nil {
			return err
		}
		if t == nil {
			continue
		}
		if err := w.writeTable(ctx, name(info.Name+".csv"), t); err != nil {
			return err
		}
	}
	if w.rowFile == nil {
		return nil
	}
	sum, err := catalog.SumOf(w.rowFile.Name())
	w.draft.add(file{Name: w.layout.hiddenFile("rows"), Kind: catalog.RowsFile}, sum)
	return err
}

// markFailures starts the tasks that put NaN in place of the jobs that failed. A stack
// of whole jobs in a .npy keeps its zeros, and so does a job that never ran, of which there may be billions.
func (w *writer) markFailures(r *Report) {
	for _, f := range r.Failures {
		if f.Code == executor.Cancelled || f.Code == Unfinished {
			continue
		}
		if w.layout.Tiles != nil {
			w.markFailedTiles(f)
			continue
		}
		for i, s := range w.stacks {
			if w.layout.outputs[i].prefersStack() {
				rows := s.rowBox(f.Job)
				rows.shape[0] = int(f.Last - f.Job + 1)
				w.markFailed(s, rows)
			}
		}
	}
}

func (w *writer) inTable(reduction int) bool {
	return slices.ContainsFunc(w.layout.Plan.Tables(), func(t graph.TableInfo) bool {
		return t.HasRows() && slices.ContainsFunc(t.Columns, func(c graph.TableColumn) bool { return c.Index == reduction })
	})
}

// writeReduction rounds one as it is written, so that it is never all in memory.
func (w *writer) writeReduction(reduction int, name string, as arrayfile.Output) error {
	result, write, err := w.tables.partial.Stream(reduction)
	if write == nil {
		return err
	}
	return w.writeArray(file{Name: name}, as, result.Array, write)
}

// rename changes the name of a file of the draft.
func (w *writer) rename(f *file, name string) error {
	before := f.Name
	if _, err := os.Lstat(w.draft.path(name)); err == nil {
		return &os.PathError{Op: "write", Path: name, Err: os.ErrExist}
	}
	f.Name = name
	for i, m := range w.moves {
		if m.Name == before {
			w.moves[i].Name = name
		} else if chunk, ok := strings.CutPrefix(m.Name, before+string(filepath.Separator)); ok {
			w.moves[i].Name = filepath.Join(name, chunk)
		}
	}
	return os.Rename(w.draft.path(before), w.draft.path(name))
}

// writeTable also notes where the table's paths start from, so that --rows can take it.
func (w *writer) writeTable(ctx context.Context, name string, t *tableBuilder) error {
	err := w.draft.create(file{Name: name}, func(out io.Writer) error { return t.writeCSV(ctx, out) })
	if err != nil || t.space.Base == "" || sweptFiles(t.space) == nil {
		return err
	}
	dir, err := disk.RealPath(w.Dir)
	if err != nil {
		return err
	}
	return w.draft.create(file{Name: disk.BaseFile(name)}, func(out io.Writer) error {
		_, err := io.WriteString(out, relativeTo(dir, t.space.Base))
		return err
	})
}
