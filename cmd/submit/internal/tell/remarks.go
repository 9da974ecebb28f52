package tell

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
)

// A run of a million jobs could otherwise flood the terminal.
const (
	maxPrintf = 1 << 20
	maxNotes  = 20
)

// Notes says each note once, and only the first few. It is safe for concurrent use.
type Notes struct {
	mu   sync.Mutex
	said map[string]bool
}

// New returns a line for each of these notes that is still to be said.
func (n *Notes) New(notes ...string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var text strings.Builder
	for _, note := range notes {
		if n.said[note] || len(n.said) > maxNotes {
			continue
		}
		if n.said == nil {
			n.said = map[string]bool{}
		}
		n.said[note] = true
		if len(n.said) > maxNotes {
			note = "further notes are left out"
		}
		text.WriteString(Note(note))
	}
	return text.String()
}

// Note makes a line of a note.
func Note(text string) string { return Line("note: %s", text) }

// Remarks collects what outcomes bring besides results. It is for one goroutine.
type Remarks struct {
	Profile *opencl.Profile // nil until an outcome has one
	printed int
}

// Add returns the lines to say for an outcome of a run, if there are any.
func (r *Remarks) Add(run *jobs.Run, o *jobs.Outcome, notes *Notes) (text string) {
	if o.Printf != "" && r.printed < maxPrintf {
		text = Line("%s", o.Printf)
		r.printed += len(o.Printf)
		if r.printed >= maxPrintf {
			text += Note("the rest of the kernels' printf text is left out")
		}
	}
	if o.Profile != nil && run.Options().Profile {
		if r.Profile == nil {
			r.Profile = &opencl.Profile{}
		}
		r.Profile.Merge(o.Profile)
	}
	return text + notes.New(o.Notes...)
}

// Stored returns the notes on how a run was stored. asked is the placement that its options had.
func Stored(run *jobs.Run, asked jobs.Placement) (notes []string) {
	if ids := run.Evicted(); ids != nil {
		notes = append(notes, fmt.Sprintf("to make room, the store gave up %s whose outputs had been fetched: %s", Count(int64(len(ids)), "run"), strings.Join(ids, ", ")))
	}
	if run.InPlace() && asked == jobs.InPlaceIfLarge {
		notes = append(notes, "the run works in place, so leave its files as they are until it ends; --copy would copy them")
	}
	return notes
}

// Fetched starts a run's retention. It returns a line if that fails, which harms no result.
func Fetched(ctx context.Context, run *jobs.Run) string {
	if err := run.Fetched(ctx); err != nil && !errors.Is(err, jobs.ErrDeleted) {
		return Note(fmt.Sprintf("the run could not be marked as fetched, so it stays until it is deleted: %v", err))
	}
	return ""
}
