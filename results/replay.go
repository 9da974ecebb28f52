package results

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/clfleet/clfleet/jobs"
)

// Replay runs a stored run again and writes the new run's files, as `submit replay` does. The folder is
// checked first. A replay of failed jobs completes the original's files, and goes on from the last that wrote there.
func (f Folder) Replay(ctx context.Context, original *jobs.Run, options jobs.ReplayOptions, wait Wait) (_ Report, err error) {
	w := &writer{Folder: f, note: wait.Note}
	if options.Failed {
		if w, err = f.writerOf(ctx, original, wait); err != nil {
			return Report{}, err
		}
		original = w.run
	}
	defer func() { err = errors.Join(err, w.close()) }()
	space, err := original.Space(ctx)
	if err != nil {
		return Report{}, err
	}
	if err := w.prepare(ctx, space); err != nil {
		return Report{}, err
	}
	options.Folder = f.Dir
	if w.run, err = original.Replay(ctx, options); err != nil {
		return Report{}, err
	}
	w.runs, wait.fresh = append([]string{w.run.Fingerprint()}, w.runs...), true
	wait.Announce(w.run, jobs.Copy)
	tell(wait.Stored, w.run)
	return Collect(ctx, w.run, w, wait)
}

// lineage returns the fingerprints of a run, and of those whose failed jobs it runs again.
func lineage(ctx context.Context, run *jobs.Run) ([]string, error) {
	all := []string{run.Fingerprint()}
	for run.Merged() {
		original, err := run.Client().Run(ctx, run.ReplayOf())
		if errors.Is(err, jobs.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		if !original.Created().Before(run.Created()) {
			break // the original was deleted, and its id used again
		}
		run, all = original, append(all, original.Fingerprint())
	}
	return all, nil
}

// lastReplay returns the latest of a run's replays of failed jobs, or of theirs,
// that wrote its files to the folder. Without one it returns the run itself.
func (f Folder) lastReplay(ctx context.Context, run *jobs.Run, wait Wait) (*jobs.Run, error) {
	wrote := func(a author, by *jobs.Run) bool {
		return slices.Contains(slices.Collect(maps.Values(readLedger(f.Dir, []string{by.Fingerprint()}))), a)
	}
	if !wrote(anotherRun, run) {
		return run, nil
	}
	later, err := run.Client().Runs(ctx, jobs.RunFilter{Since: run.Created()})
	if err != nil {
		return nil, err
	}
	last, family := run, map[string]bool{run.ID(): true}
	for _, s := range slices.Backward(later) {
		if !family[s.ReplayOf] {
			continue
		}
		replay, err := run.Client().Run(ctx, s.Run)
		if errors.Is(err, jobs.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		family[s.Run] = replay.Merged()
		if replay.Merged() && wrote(thisRun, replay) {
			last = replay
		}
	}
	if last != run {
		tell(wait.Note, fmt.Sprintf("going on from the replay %s, whose files are in %s", last.ID(), f.Dir))
	}
	return last, nil
}
