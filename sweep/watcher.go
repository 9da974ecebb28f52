package sweep

import (
	"context"
	"errors"
	"maps"
	"os"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
)

// A Watcher makes the sweep of some assignments again and again, from the files that are whole by then.
// It only lists folders and asks for files' versions, so it also works where the file system sends no events.
// It reads each header once. It is not safe for concurrent use.
type Watcher struct {
	base        string
	plan        *graph.Plan
	assignments []Assignment

	// These last from one look to the next.
	files    map[watchedName]*watchedFile
	texts    map[string]*watchedText
	versions map[string]disk.Version // of the other files that are read
	outputs  map[fileName]openedPieces
	looks    int
	changed  bool // since the last sweep

	// These are of the current look.
	ctx  context.Context
	last bool // no other follows
	look Look
}

// A Look is what a Watcher has found.
type Look struct {
	// Sweep is nil unless there are jobs, and they are not those of the last Sweep.
	Sweep *Sweep
	// Active means that some file has changed, whether or not it is whole.
	Active bool
	// Waiting says why files are left out, or why there are no jobs.
	Waiting error
}

// NewWatcher takes what ParseIn does. It reads nothing yet.
func NewWatcher(base string, plan *graph.Plan, assignments []Assignment) *Watcher {
	return &Watcher{
		base: base, plan: plan, assignments: assignments, changed: true,
		files: map[watchedName]*watchedFile{}, texts: map[string]*watchedText{}, versions: map[string]disk.Version{},
		outputs: map[fileName]openedPieces{},
	}
}

// Look looks at the files once. Its error is one that no file can mend.
func (w *Watcher) Look(ctx context.Context) (Look, error) {
	w.ctx, w.look = ctx, Look{}
	w.looks++
	p := &parser{base: w.base, plan: w.plan, given: map[string]Assignment{}, watcher: w}
	columns, err := p.parse(w.assignments)
	if p.mistyped || ctx.Err() != nil {
		return Look{}, errors.Join(err, ctx.Err())
	}
	if err != nil {
		w.wait(err)
		return w.look, nil
	}
	w.forgetUnseen()
	if !w.changed {
		return w.look, nil
	}
	s, err := assemble(w.plan, columns)
	if err != nil {
		w.wait(err)
		return w.look, nil
	}
	w.look.Sweep, w.changed = s, false
	return w.look, nil
}

// LastLook is Look for when no more is expected. It gives no file the benefit of
// more time, and reads again those frames of a growing array that were taken on trust.
func (w *Watcher) LastLook(ctx context.Context) (Look, error) {
	w.last = true
	defer func() { w.last = false }()
	return w.Look(ctx)
}

// Again makes the next look give a Sweep, even if nothing has changed.
func (w *Watcher) Again() { w.changed = true }

func (w *Watcher) wait(reason error) { w.look.Waiting = errors.Join(w.look.Waiting, reason) }

func (w *Watcher) noteChange() { w.changed, w.look.Active = true, true }

// forgetUnseen drops the files that the assignments no longer name.
func (w *Watcher) forgetUnseen() {
	maps.DeleteFunc(w.files, func(_ watchedName, f *watchedFile) bool {
		if f.look < w.looks && f.taken != nil {
			w.noteChange()
		}
		return f.look < w.looks
	})
}

// track notices changes to a file that is read anew at each look. A nil Watcher tracks nothing.
func (w *Watcher) track(path string) {
	if w == nil {
		return
	}
	now := versionAt(path)
	if before, known := w.versions[path]; !known || before != now {
		w.noteChange()
	}
	w.versions[path] = now
}

// versionAt returns the zero version for a file that is not there.
func versionAt(path string) disk.Version {
	info, err := os.Stat(path)
	if err != nil {
		return disk.Version{}
	}
	return disk.VersionOf(info)
}
