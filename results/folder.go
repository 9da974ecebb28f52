package results

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/jobs"
)

// A Folder is where a run's outputs become files, as docs/submit.md lays them out. A run replaces only its
// own files, unless it is told otherwise, and never an input. A folder that cannot take them gives a *RefusedError.
type Folder struct {
	Dir string
	// Update runs only the jobs whose results the folder lacks. It replaces the files of any earlier run, if they are as that left them.
	Update bool
	// Overwrite replaces any other file too.
	Overwrite bool
	// Inputs has the files that were read besides the jobs' arrays, as sweep.Sweep.Lists does.
	Inputs []string
}

// Run stores a run, waits for it and writes its files, as `submit run` does. The folder is checked first.
func (f Folder) Run(ctx context.Context, client *jobs.Client, spec jobs.Spec, wait Wait) (_ Report, err error) {
	if spec.Transient {
		return Report{}, errTransient
	}
	spec.ID, spec.ForFiles = cmp.Or(spec.ID, jobs.NewID()), true
	if spec.Placement != jobs.Copy {
		spec.Folder = f.Dir
	}
	w := &writer{Folder: f, note: wait.Note}
	defer func() { err = errors.Join(err, w.close()) }()
	// The same command again is the same run. One that gives way to it has left its files.
	earlier, err := client.Run(ctx, spec.ID)
	switch {
	case errors.Is(err, jobs.ErrNotFound):
		wait.fresh = true
	case err != nil:
		return Report{}, err
	default:
		w.runs = []string{earlier.Fingerprint()}
	}
	upToDate, err := w.plan(ctx, client, &spec)
	switch {
	case err != nil:
		return Report{}, err
	case upToDate:
		return w.reportKept()
	case spec.Only != nil && spec.Only.Len() == 0: // jobs may have gone, or changed their order
		w.runs, w.layout.Only = []string{"update"}, spec.Only
		return wait.fill(ctx, w, w.layout.Space, func(func(*jobs.Outcome) error) error { return nil })
	}
	run, err := client.Submit(ctx, spec)
	if err != nil {
		return Report{}, err
	}
	w.run, w.runs = run, append([]string{run.Fingerprint()}, w.runs...)
	wait.Announce(run, spec.Placement)
	tell(wait.Stored, run)
	return Collect(ctx, run, w, wait)
}

var errTransient = &jobs.InvalidError{Err: errors.New("only a stored run can be written to a folder")}

// plan checks the folder for a spec and, in an update, leaves out of it the jobs that need not run.
func (w *writer) plan(ctx context.Context, client *jobs.Client, spec *jobs.Spec) (upToDate bool, err error) {
	// A sanitizer must see every job.
	keeps := w.Update && spec.Queue != jobs.SanitizeQueue
	if keeps {
		if *spec, err = client.WithVersions(ctx, *spec); err != nil {
			return false, err
		}
	}
	space, err := spec.Space()
	if err != nil {
		return false, err
	}
	if w.Update && space.Jobs > MaxUpdated {
		return false, refuse("the run is too large for --update: its %d jobs are past the limit of %d", space.Jobs, MaxUpdated)
	}
	if err := w.survey(ctx, space); err != nil {
		return false, err
	}
	if keeps {
		if err := errors.Join(w.loadKeys(ctx), w.upgrade(ctx)); err != nil {
			return false, err
		}
		m := w.present
		if m.Catalog != nil && !m.incomplete && !m.Unreduced && m.Done.Len() == space.Count() && reflect.DeepEqual(&m.Keys, w.keys) {
			return true, nil
		}
		if err := w.findKept(ctx, &jobs.Subset{}); err != nil {
			return false, err
		}
		if space.Plan.Reductions() != nil { // the jobs that run must also fit those that are kept
			if _, err := spec.Check(); err != nil {
				return false, err
			}
		}
		spec.Only = w.reuse.missing(space.Tiles)
		w.noteKept(w.reuse.count())
	}
	return false, errors.Join(w.check(), w.checkRoom(client, *spec, w.layout))
}

func (w *writer) noteKept(kept int64) {
	tell(w.note, fmt.Sprintf("%s has the results of %s of %s", w.Dir, humanize.Comma(kept), Count(w.layout.Count(), "job")))
}

// reportKept ends an update that finds the folder just as it would leave it.
func (w *writer) reportKept() (Report, error) {
	l, m := w.layout, w.present
	count := l.Count()
	w.noteKept(count)
	w.noteEarlier(m)
	r := Report{Space: l.Space, Jobs: count, Done: count, Kept: count, Files: l.summary(m.Files)}
	defer lock(w.Dir)()
	if !m.stale {
		return r, w.own()
	}
	return r, w.record(m, l.hiddenFile("manifest"), nil) // so that the files need not be read again
}

// Save waits for a stored run and writes its files, as `submit get` does.
func (f Folder) Save(ctx context.Context, run *jobs.Run, wait Wait) (_ Report, err error) {
	w, err := f.writerOf(ctx, run, wait)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, w.close()) }()
	return Collect(ctx, w.run, w, wait)
}

// SaveNow writes the files of the jobs that have ended, as if the others had failed, and leaves the run going.
func (f Folder) SaveNow(ctx context.Context, run *jobs.Run, wait Wait) (r Report, err error) {
	// If the run ends meanwhile, these files may replace the whole ones of a command that waited for it.
	for written := false; ; written = true {
		status, err := run.Status(ctx)
		switch {
		case err != nil:
			return Report{}, err
		case status.State.Final():
			return f.Save(ctx, run, wait)
		case written:
			return r, nil
		}
		if r, err = f.saveSoFar(ctx, run, wait); err != nil {
			return r, err
		}
	}
}

func (f Folder) saveSoFar(ctx context.Context, run *jobs.Run, wait Wait) (_ Report, err error) {
	w, err := f.writerOf(ctx, run, wait)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, w.close()) }()
	copies := scratch{dir: f.Dir}
	defer copies.close()
	outcomes, err := w.run.Snapshot(ctx, copies.copy)
	if err != nil {
		return Report{}, err
	}
	space, err := w.run.Space(ctx)
	if err != nil {
		return Report{}, err
	}
	r, err := Wait{}.fill(ctx, w, space, func(visit func(*jobs.Outcome) error) error {
		return each(outcomes)(func(o *jobs.Outcome) error {
			if o.First+o.Count > space.Jobs { // an open run has grown
				return nil
			}
			return visit(o)
		})
	})
	r.Run = w.run
	return r, err
}

// writerOf returns the writer for a stored run or, if a replay of its failed jobs has written to the folder, for that.
func (f Folder) writerOf(ctx context.Context, run *jobs.Run, wait Wait) (*writer, error) {
	if run.Options().Transient {
		return nil, errTransient
	}
	run, err := f.lastReplay(ctx, run, wait)
	if err != nil {
		return nil, err
	}
	runs, err := lineage(ctx, run)
	return &writer{Folder: f, run: run, runs: runs, note: wait.Note}, err
}

// Count writes "1 job" or "1,000 jobs".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
