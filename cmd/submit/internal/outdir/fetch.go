package outdir

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/jobs"
)

// LayoutOf lays out a stored run that takes no more jobs.
func LayoutOf(ctx context.Context, run *jobs.Run) (*Layout, error) {
	swept, err := run.Swept(ctx)
	if err != nil {
		return nil, err
	}
	n, _ := run.Jobs()
	return NewLayout(run.Plan(), n, swept, run.Options().Meta)
}

// Owners lists the runs whose files a run may replace: itself, and those whose
// failed jobs it runs again.
func Owners(ctx context.Context, client *jobs.Client, run *jobs.Run) ([]string, error) {
	owners := []string{run.Fingerprint()}
	for run.Merged() {
		original, err := client.Run(ctx, run.ReplayOf())
		if errors.Is(err, jobs.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		if !original.Created().Before(run.Created()) {
			break // the original was deleted, and its id used again
		}
		run, owners = original, append(owners, original.Fingerprint())
	}
	return owners, nil
}

// LastReplay returns the latest of a run's replays of failed jobs, or of theirs,
// that wrote its files to a folder. Without one it returns the run itself.
func LastReplay(ctx context.Context, client *jobs.Client, run *jobs.Run, dir string) (*jobs.Run, error) {
	later, err := client.Runs(ctx, jobs.RunFilter{Since: run.Created()})
	if err != nil {
		return nil, err
	}
	last, family := run, map[string]bool{run.ID(): true}
	for _, s := range slices.Backward(later) {
		if !family[s.ReplayOf] {
			continue
		}
		replay, err := client.Run(ctx, s.Run)
		if errors.Is(err, jobs.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		family[s.Run] = replay.Merged()
		if replay.Merged() && (Target{Dir: dir, Owners: []string{replay.Fingerprint()}}).stamps() != nil {
			last = replay
		}
	}
	return last, nil
}

// Fetch waits for a run and writes its files. It shows each outcome to seen,
// once. When it returns without an error the files are on disk, and the caller
// may mark the run as fetched.
func Fetch(ctx context.Context, run *jobs.Run, t Target, seen func(*jobs.Outcome)) (Report, error) {
	if run.Options().Transient {
		return Report{}, &jobs.InvalidError{Err: jobs.ErrTransient}
	}
	// Outcomes come in the same order on every pass over them.
	shown := 0
	pass := func() func(*jobs.Outcome) {
		n := 0
		return func(o *jobs.Outcome) {
			n++
			if n > shown {
				shown = n
				seen(o)
			}
		}
	}
	// The layout needs the number of jobs.
	if _, sealed := run.Jobs(); !sealed {
		show := pass()
		for o, err := range run.Outcomes(ctx) {
			if err != nil {
				return Report{}, err
			}
			show(o)
		}
	}
	return writeRun(ctx, run, t, func(w *Writer) (Report, error) {
		show := pass()
		return w.follow(ctx, run, func(o *jobs.Outcome) error {
			show(o)
			return w.Take(o)
		})
	})
}

// writeRun calls write with a Writer for a run, and again with another whenever an output proves ragged.
func writeRun(ctx context.Context, run *jobs.Run, t Target, write func(*Writer) (Report, error)) (Report, error) {
	layout, err := LayoutOf(ctx, run)
	if err != nil {
		return Report{}, err
	}
	for {
		w, err := writerOf(ctx, run, t, layout)
		if err != nil {
			return Report{}, err
		}
		report, err := write(w)
		if err := errors.Join(err, w.Close()); !errors.Is(err, errRagged) {
			return report, err
		}
	}
}

func writerOf(ctx context.Context, run *jobs.Run, t Target, l *Layout) (*Writer, error) {
	reducer, err := run.NewReducer()
	if err != nil {
		return nil, err
	}
	w, err := NewWriter(ctx, t, l, run.Values, jobinfo.NewReader(run).Of)
	if err == nil && l.plan.Reductions() != nil {
		w.reducer = reducer
	}
	return w, err
}

// follow passes each of a run's outcomes to take, and commits.
func (w *Writer) follow(ctx context.Context, run *jobs.Run, take func(*jobs.Outcome) error) (Report, error) {
	w.inPlace = sameFolder(w.stage.target.Dir, run.Options().Folder)
	// The writer's context ends the wait when a file cannot be written.
	for o, err := range run.Outcomes(w.ctx) {
		if err != nil {
			return Report{}, cmp.Or(context.Cause(w.ctx), err)
		}
		if err := take(o); err != nil {
			return Report{}, err
		}
	}
	report, err := w.Commit(ctx)
	if err != nil {
		return report, err
	}
	return report, run.Moved(w.moves)
}

func sameFolder(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
