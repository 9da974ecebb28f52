package outdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// errRagged means that jobs of a stacked output differ in shape. The layout
// now gives that output a file per job, and the fetch must start again.
var errRagged = errors.New("an output's shape varies from job to job")

// Values reads a swept param for count jobs from first.
type Values func(ctx context.Context, param string, first int64, count int) ([]graph.Value, error)

// Writer builds a run's files. It is for one goroutine.
type Writer struct {
	layout *Layout
	stage  *stage
	values Values
	given  Given

	ctx    context.Context // of the tasks; ends with the first error
	cancel context.CancelFunc
	tasks  panics.Group

	stacks  []stack       // by output; nil until a job has succeeded
	spill   *spill        // the same, and nil without tables
	reducer *jobs.Reducer // nil without reductions
	indexed bool
	report  Report
	kept    map[int64]int64 // the stamp of each job whose files stay as they are

	inPlace bool        // the run's own results are hidden in the target
	moves   []jobs.Move // of those, into the files that are being written
}

// stack is a file with a row for each job.
type stack struct {
	row    graph.Array
	offset int64
}

// NewWriter checks the target and starts writing. The caller must Close it.
func NewWriter(ctx context.Context, t Target, l *Layout, values Values, given Given) (*Writer, error) {
	if err := t.Check(l); err != nil {
		return nil, err
	}
	s, err := newStage(t)
	if err != nil {
		return nil, err
	}
	w := &Writer{layout: l, stage: s, values: values, given: given, kept: map[int64]int64{}, report: Report{Jobs: l.jobs}}
	ctx, w.cancel = context.WithCancel(ctx)
	w.tasks, w.ctx = panics.WithContext(ctx)
	w.tasks.SetLimit(runtime.GOMAXPROCS(0) + 4) // some wait for the disk
	return w, nil
}

// Take writes or records an outcome.
func (w *Writer) Take(o *jobs.Outcome) error {
	if w.reducer != nil {
		if err := w.reducer.Add(w.ctx, o); err != nil {
			return err
		}
	}
	if o.Failure == nil {
		return w.Put(o.First, o.Count, o.Outputs)
	}
	w.Fail(o)
	return nil
}

// Put writes the outputs, in the plan's order, of count jobs from first.
func (w *Writer) Put(first, count int64, blocks []jobs.Output) error {
	if len(blocks) != len(w.layout.outputs) || first < 0 || count < 1 || count > w.layout.jobs-first {
		return fmt.Errorf("the stored result of job %d does not fit the run", first)
	}
	if w.stacks == nil {
		rows := make([]graph.Array, len(blocks))
		for i, b := range blocks {
			rows[i] = b.Array
		}
		if err := w.begin(rows); err != nil {
			return err
		}
	}
	ragged := false
	for i, b := range blocks {
		o, row := &w.layout.outputs[i], w.stacks[i].row
		if o.arrangement == stacked && (!slices.Equal(row.Shape, b.Shape) || row.Size() != b.Size()) {
			o.arrangement, ragged = perJob, true
		}
	}
	if ragged {
		return errRagged
	}
	for i, b := range blocks {
		switch o := w.layout.outputs[i]; o.arrangement {
		case stacked:
			w.putRows(o, w.stacks[i], first, count, b)
		case single, perJob:
			if err := w.putFiles(o, first, count, b); err != nil {
				return cmp.Or(context.Cause(w.ctx), err)
			}
		}
	}
	if w.spill != nil {
		if err := w.spill.addOutputs(w.ctx, first, count, blocks, w.layout.tabled); err != nil {
			return cmp.Or(context.Cause(w.ctx), err)
		}
	}
	w.report.Done += count
	w.startIndex()
	return context.Cause(w.ctx)
}

// begin waits for the first success, so that a billion jobs that all failed
// leave one short file.
func (w *Writer) begin(rows []graph.Array) (err error) {
	w.stacks = make([]stack, len(rows))
	for i, o := range w.layout.outputs {
		if o.arrangement != stacked {
			continue
		}
		whole := rows[i]
		whole.Shape = append([]int{int(w.layout.jobs)}, whole.Shape...)
		header := arrayfile.Header(whole, w.layout.meta.Fields[o.Name])
		w.stacks[i] = stack{rows[i], int64(len(header))}
		if err := w.stage.begin(o.file(), header, whole.Size()); err != nil {
			return err
		}
	}
	for _, folder := range w.layout.folders() {
		if err := os.Mkdir(w.stage.path(folder), 0o777); err != nil {
			return err
		}
	}
	if w.layout.tabled != nil {
		w.spill, err = newSpill(w.stage.path(w.layout.stateFile("tables")))
	}
	return err
}

// Fail records an outcome that has no outputs.
func (w *Writer) Fail(o *jobs.Outcome) {
	w.report.Add(o)
	w.startIndex()
}

// Commit moves the files into place. When it returns they are on disk.
func (w *Writer) Commit(ctx context.Context) (Report, error) {
	if err := w.tasks.Wait(); err != nil {
		return Report{}, err
	}
	r := &w.report
	if covered := r.Done + r.Failed + r.Cancelled + r.Unfinished; covered != r.Jobs {
		return Report{}, fmt.Errorf("the stored outcomes cover %d of %d jobs", covered, r.Jobs)
	}
	r.Merge()
	r.Files = w.layout.summary(r.Done > 0, len(r.Failures) > 0)
	if err := w.writeWholes(ctx); err != nil {
		return Report{}, err
	}
	if len(r.Failures) > 0 {
		r.Files = append(r.Files, failedFile)
		failures := func(out io.Writer) error { return r.writeFailures(ctx, out, w.given) }
		if err := w.stage.create(failedFile, func(f *os.File) error { return buffered(f, failures) }); err != nil {
			return Report{}, err
		}
		for _, o := range w.layout.outputs {
			if o.arrangement != stacked || r.Done == 0 {
				continue
			}
			if err := os.Rename(w.stage.path(o.file()), w.stage.path(o.partial())); err != nil {
				return Report{}, err
			}
			for i := range w.moves {
				if w.moves[i].Name == o.file() {
					w.moves[i].Name = o.partial()
				}
			}
		}
	}
	if w.stage.target.Sweep != nil {
		if err := w.writeMemo(); err != nil {
			return Report{}, err
		}
	}
	r.NoIndex = r.Done > 0 && !w.indexed && (w.layout.has(stacked) || w.layout.listsJobs())
	return *r, w.stage.commit(w.layout)
}

// writeWholes writes the files that are made of all jobs.
func (w *Writer) writeWholes(ctx context.Context) error {
	if w.reducer != nil {
		if err := w.writeReductions(ctx); err != nil {
			return err
		}
	}
	if w.spill == nil {
		return nil
	}
	name := w.layout.stateFile("tables")
	if err := errors.Join(w.writeTables(ctx), w.spill.file.Close()); err != nil {
		return err
	}
	if w.stage.target.Sweep == nil {
		return os.Remove(w.stage.path(name))
	}
	w.stage.hidden = append(w.stage.hidden, name) // for an update
	return nil
}

// Close drops whatever was not committed.
func (w *Writer) Close() error {
	w.cancel()
	_ = w.tasks.Wait() // Put or Commit has reported it
	if w.spill != nil {
		_ = w.spill.file.Close() // Commit may have done so
	}
	return w.stage.close()
}
