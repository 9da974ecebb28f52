package results

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// writer is the Sink of a Folder. Whoever makes one must close it.
type writer struct {
	Folder
	run *jobs.Run // nil for an update that needs none
	// runs has the fingerprints of those whose files count as this run's, its own first.
	runs []string
	note func(string)

	// These are set by survey.
	layout  *layout
	keys    *keys     // nil until they are needed
	present *manifest // of the files that are there
	reuse   *reuse    // nil unless it is an update
	isInput func(path string) bool

	attempt // since Begin
}

// attempt is what a writer builds. It builds it again if a stack proves ragged.
type attempt struct {
	draft  *draft
	ctx    context.Context // of the tasks; ends with the first error
	cancel context.CancelFunc
	tasks  panics.Group

	tables          Tables
	rowFile         *os.File            // nil without tables of jobs
	earlierPartials []*os.File          // that an update reads as it rounds
	stacks          map[int]*draftArray // by output
	anyDone         bool                // a job has succeeded, or is kept
	settled         int64               // jobs that have succeeded or failed
	tiled           map[tiledFile]*draftArray
	waiting         []waitingTile
	indexing        bool
	withheld        bool    // the folder keeps its earlier files, and the draft is set aside
	stays           []*file // the folder's files that are right as they are

	inPlace bool        // the run's own results are hidden in the folder
	moves   []jobs.Move // of those, into the files that are being written
}

// survey looks at what the folder has, for the jobs of a space.
func (w *writer) survey(ctx context.Context, space *jobs.Space) (err error) {
	w.layout, w.isInput = newLayout(space), inputTest(space, w.Inputs)
	if err := w.layout.unstackRagged(ctx); err != nil {
		return err
	}
	w.present, err = readManifest(w.Dir, w.layout.hiddenFile("manifest"))
	return err
}

func (w *writer) loadKeys(ctx context.Context) (err error) {
	if w.keys == nil {
		w.keys, err = keysOf(ctx, w.layout.Space, w.Dir)
	}
	return err
}

// check returns a *RefusedError unless the run's files can be written.
func (w *writer) check() error {
	if err := checkWritable(w.Dir); err != nil {
		return err
	}
	_, err := w.occupants()
	return err
}

func (w *writer) Begin(ctx context.Context, space *jobs.Space) (err error) {
	if err := w.close(); err != nil {
		return err
	}
	if w.layout == nil {
		if err := w.prepare(ctx, space); err != nil {
			return err
		}
	}
	w.layout.Space, w.layout.sweep = space, space.Sweep()
	w.attempt = attempt{inPlace: w.run != nil && sameFolder(w.Dir, w.run.Options().Folder), settled: w.reuse.count()}
	w.stacks, w.tiled = map[int]*draftArray{}, map[tiledFile]*draftArray{}
	w.draft, err = newDraft(w.Dir, w.layout.folders())
	if err != nil {
		return err
	}
	ctx, w.cancel = context.WithCancel(ctx)
	w.tasks, w.ctx = panics.WithContext(ctx)
	w.tasks.SetLimit(diskTasks())
	if (w.Update || w.Overwrite) && len(readLedger(w.Dir, nil)) > 0 {
		if err := addToLedger(w.Dir, w.runs[0], inheritsAll); err != nil {
			return err
		}
	}
	if err := w.tables.Begin(ctx, space); err != nil || w.tables.rows.outputs == nil {
		return err
	}
	w.rowFile, err = os.Create(w.draft.path(w.layout.hiddenFile("rows")))
	w.tables.rows = newRows(w.rowFile, w.tables.rows.outputs)
	return err
}

// prepare is for a run that was stored before its folder was looked at.
func (w *writer) prepare(ctx context.Context, space *jobs.Space) error {
	if err := w.survey(ctx, space); err != nil {
		return err
	}
	if space.Only != nil {
		if err := w.findKept(ctx, space.Only); err != nil {
			return err
		}
	}
	return w.check()
}

func sameFolder(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

func (w *writer) Has(job int64) bool { return w.reuse != nil && w.reuse.from[job] >= 0 }

func (w *writer) Put(ctx context.Context, o *jobs.Outcome) error {
	err := w.put(ctx, o)
	if cause := context.Cause(w.ctx); cause != nil { // a task has failed
		return cause
	}
	return err
}

func (w *writer) put(ctx context.Context, o *jobs.Outcome) error {
	if err := w.tables.Put(ctx, o); err != nil {
		return err
	}
	if o.Failure == nil {
		w.anyDone = true
		if err := w.putArrays(o); err != nil {
			return err
		}
	}
	if o.Failure == nil || o.Failure.Code != executor.Cancelled {
		w.settled += o.Count
	}
	w.startIndex()
	return nil
}

func (w *writer) putArrays(o *jobs.Outcome) error {
	if w.layout.Tiles != nil {
		return w.putTiles(o)
	}
	for i, own := range w.layout.outputs {
		arrays := o.Outputs[i]
		if err := w.fitStack(i, arrays.Array, arrays.Shape); err != nil {
			return err
		}
		switch {
		case own.form == catalog.Stack:
			w.putRows(w.stacks[i], o.First, o.Count, arrays)
		case own.hasOwnFiles():
			if err := w.putFiles(own, o.First, o.Count, arrays); err != nil {
				return err
			}
		}
	}
	return nil
}

// fitStack begins the nth output's stack, if it is one, with the first success, so that a billion jobs that all fail leave
// one short file. An output whose rows then differ gets a file for each job, and the writer must begin again.
func (w *writer) fitStack(nth int, row graph.Array, tile []int) error {
	switch o, s := &w.layout.outputs[nth], w.stacks[nth]; {
	case o.form != catalog.Stack:
		return nil
	case s == nil:
		whole := row
		whole.Shape = append([]int{int(w.layout.sweep.Jobs)}, row.Shape...)
		f := file{Name: o.file, Kind: catalog.StackFile, Output: o.file}
		begun, err := w.beginArray(f, w.layout.formatOf(*o), whole, append([]int{1}, tile...))
		if err != nil {
			return err
		}
		w.stacks[nth] = begun
		return nil
	case slices.Equal(s.row().Shape, row.Shape) && s.row().Size() == row.Size():
		return nil
	case w.reuse.count() > 0:
		return refuse("the rows of %s now differ in shape, so it cannot be updated", o.file)
	default:
		o.form = catalog.FilePerJob
		return errAgain
	}
}

// Commit moves the files into place. When it returns they are on disk.
//
// An earlier result is never lost to a run that made no new one. So a folder with other runs' results
// stays as it is if the run was cut short, if no job succeeded, or if a reduction could not be made.
func (w *writer) Commit(ctx context.Context, r *Report) error {
	if r.Done == 0 || r.Cancelled+r.Unfinished > 0 {
		if err := w.protectEarlier(r); err != nil {
			return err
		}
	}
	if w.withheld && r.Done == r.Kept {
		tell(w.note, "the run made no new result, so "+w.Dir+" keeps its files")
		defer lock(w.Dir)()
		return w.own()
	}
	m := &manifest{Axes: w.layout.Axes(), Done: r.succeeded()}
	own, err := w.tables.reducer.Partial(ctx)
	if err != nil {
		return err
	}
	w.tables.partial = own
	if err := w.savePartial(catalog.OwnPartial, own); err != nil {
		return err
	}
	err = w.keep(m)
	w.scatterWaiting()
	w.markFailures(r)
	if err := errors.Join(err, w.tasks.Wait()); err != nil {
		return err
	}
	if err := w.writeCombined(ctx, r); err != nil {
		return err
	}
	if r.Unreduced != nil {
		if err := w.protectEarlier(r); err != nil {
			return err
		}
	}
	if err := w.loadKeys(ctx); err != nil {
		return err
	}
	m.Keys, m.Rows, m.Unreduced = *w.keys, w.tables.rows.RowIndex, r.Unreduced != nil
	if err := w.describe(ctx, m, r); err != nil {
		return err
	}
	m.Stacks = map[string]arrayLayout{}
	for _, s := range w.stacks {
		m.Stacks[s.Output] = s.arrayLayout
	}
	if w.withheld {
		next := "goes on from here"
		if w.layout.Tiles != nil {
			next = "keeps the arrays that have all their tiles, and runs the others again"
		}
		tell(w.note, "the run is not complete, so "+w.Dir+" keeps its files; with --update, the same command "+next)
		return w.setAside(m)
	}
	w.adoptListed()
	return w.publish(m, r)
}

// protectEarlier withholds the draft if it would replace results that the stored run does not have.
func (w *writer) protectEarlier(r *Report) error {
	// An update's own files also have the results that it kept.
	hasKept := w.layout.Only != nil && (w.present.Keys.Program == "" || w.present.Kept.Len() > r.Kept)
	occupants, err := w.occupants()
	w.withheld = slices.ContainsFunc(occupants, func(o occupant) bool { return o.Name != failedFile && (o.author != thisRun || hasKept) })
	return err
}

// savePartial keeps the exact reductions of some jobs, for an update to add to.
func (w *writer) savePartial(kind catalog.Kind, of *reduce.Partial) error {
	if w.layout.Plan.Reductions() == nil || w.layout.Jobs > MaxUpdated {
		return nil
	}
	name := map[catalog.Kind]string{catalog.KeptPartial: "kept", catalog.OwnPartial: "reduced"}[kind]
	return w.draft.create(file{Name: w.layout.hiddenFile(name), Kind: kind}, of.Store)
}

// close drops whatever was not committed.
func (w *writer) close() error {
	if w.draft == nil {
		return nil
	}
	w.cancel()
	_ = w.tasks.Wait() // Put or Commit has reported it
	for _, f := range w.earlierPartials {
		_ = f.Close() // it was only read
	}
	if w.rowFile != nil {
		_ = w.rowFile.Close() // all that counts has been synced
	}
	return w.draft.close()
}
