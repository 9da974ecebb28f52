package results

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

const (
	// leastPause is the time between two looks that find nothing. It is longer where a look takes longer.
	leastPause = 100 * time.Millisecond
	// retryPause is how long after an error an update is tried again, if no file changes.
	retryPause = 5 * time.Second
	// quietWait is for how long files may wait before a note says why.
	quietWait = 2 * time.Second
)

// Watch says which jobs keep a folder up to date, and for how long.
type Watch struct {
	Jobs *sweep.Watcher
	// Spec, if set, completes the spec of each update, as with its options. It must leave the ID empty.
	Spec func(jobs.Spec) jobs.Spec
	// ExitWhenIdle, if set, ends the watch once no file has changed for so long.
	ExitWhenIdle time.Duration
	// Stop ends it once the update that is going on has ended. The context ends it at once.
	Stop <-chan struct{}
	// Updated, if set, hears of each update. An error ends the watch.
	Updated func(Report) error
}

// Watch updates the folder whenever the jobs' files change, as `submit run --watch` does, and returns what
// the last update did. If it ends for being idle, files that could not be taken are a *jobs.InvalidError.
//
// Each update's run is deleted once the next has ended. For new files to show soon,
// the Wait should lend devices that stay open, as those of worker.StartAssistant do.
func (f Folder) Watch(ctx context.Context, client *jobs.Client, watch Watch, wait Wait) (Report, error) {
	f.Update = true
	w := &watcher{Folder: f, Watch: watch, client: client, wait: wait, active: time.Now(), noted: map[string]bool{}}
	w.wait.Note = w.note
	w.tell = wait.Note
	for idle := false; ; {
		began := time.Now()
		look, err := w.look(ctx, idle)
		if err != nil {
			return w.report, err
		}
		pause := max(leastPause, time.Since(began))
		if look.Active {
			pause = 0
		}
		if err := w.take(ctx, look); err != nil {
			return w.report, err
		}
		if idle && !look.Active {
			if w.err == nil && look.Waiting != nil {
				w.err = &jobs.InvalidError{Err: look.Waiting}
			}
			return w.report, w.err
		}
		idle = !look.Active && watch.ExitWhenIdle > 0 && began.Sub(w.active) >= watch.ExitWhenIdle
		select {
		case <-watch.Stop:
			return w.report, w.err
		default:
		}
		if err := broker.Sleep(ctx, pause); err != nil {
			return w.report, err
		}
	}
}

// watcher is the state of a Watch.
type watcher struct {
	Folder
	Watch
	client *jobs.Client
	wait   Wait
	tell   func(note string)

	active  time.Time // when a file last changed
	waiting time.Time // since when some files have waited, if any do
	noted   map[string]bool

	report  Report // of the last update that ended
	err     error  // of a later one that did not
	failed  time.Time
	stored  []*jobs.Run
	deleted []string // the fingerprints of runs that may still be in the ledger
}

func (w *watcher) look(ctx context.Context, last bool) (sweep.Look, error) {
	if w.err != nil && (last || time.Since(w.failed) >= retryPause) {
		w.Jobs.Again()
	}
	look := w.Jobs.Look
	if last {
		look = w.Jobs.LastLook
	}
	found, err := look(ctx)
	if err != nil && ctx.Err() == nil {
		err = &jobs.InvalidError{Err: err}
	}
	return found, err
}

// take acts on a look. Its error ends the watch.
func (w *watcher) take(ctx context.Context, look sweep.Look) error {
	if look.Active {
		w.active = time.Now()
	}
	switch {
	case look.Waiting == nil:
		w.waiting = time.Time{}
	case w.waiting.IsZero():
		w.waiting = time.Now()
	case time.Since(w.waiting) >= quietWait:
		w.note("waiting: " + look.Waiting.Error())
		w.waiting = time.Now()
	}
	if w.err != nil && !look.Active && w.report.Space == nil && look.Waiting == nil {
		return w.err // the command has never worked, and no file is to blame
	}
	if look.Sweep == nil {
		return nil
	}
	report, err := w.update(ctx, look.Sweep)
	if _, refused := errors.AsType[*RefusedError](err); refused || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if w.err = err; err != nil {
		w.failed = time.Now()
		if w.report.Space != nil {
			w.note("the update will be tried again: " + err.Error())
		}
		return nil
	}
	w.report = report
	if w.Updated == nil {
		return nil
	}
	return w.Updated(report)
}

func (w *watcher) update(ctx context.Context, s *sweep.Sweep) (Report, error) {
	for _, text := range s.Notes {
		w.note(text)
	}
	spec, folder, wait := s.Spec, w.Folder, w.wait
	if w.Spec != nil {
		spec = w.Spec(spec)
	}
	folder.Inputs = slices.Concat(s.Lists, folder.Inputs)
	earlier := len(w.stored)
	wait.Started = func(run *jobs.Run) {
		w.stored = append(w.stored, run)
		tell(w.wait.Started, run)
	}
	report, err := folder.Run(ctx, w.client, spec, wait)
	if len(w.stored) > earlier {
		w.deleteEarlier(ctx)
	}
	return report, err
}

// deleteEarlier keeps the store and the ledger from growing with the number of updates.
func (w *watcher) deleteEarlier(ctx context.Context) {
	for len(w.stored) > 1 {
		if err := w.stored[0].Delete(ctx); err != nil {
			w.note(fmt.Sprintf("an earlier update's run stays stored for now: %v", err))
			return
		}
		w.stored, w.deleted = w.stored[1:], append(w.deleted, w.stored[0].Fingerprint())
	}
	const together = 256
	if len(w.deleted) < together {
		return
	}
	if err := pruneLedger(w.Dir, w.deleted); err != nil {
		w.note(fmt.Sprintf("the folder's list of runs could not be shortened: %v", err))
	}
	w.deleted = nil
}

// note tells each kind of thing once. Notes that differ only in their numbers are of one kind.
func (w *watcher) note(text string) {
	kind := strings.Map(func(r rune) rune {
		if strings.ContainsRune("0123456789,", r) {
			return -1
		}
		return r
	}, text)
	if !w.noted[kind] {
		w.noted[kind] = true
		tell(w.tell, text)
	}
}
