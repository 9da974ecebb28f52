package tell

import (
	"strings"
	"sync"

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

// Remarks words what outcomes bring besides results. It is for one goroutine.
type Remarks struct {
	Notes   *Notes // may be shared; nil for its own
	printed int
}

// Of returns the lines to say for an outcome, if there are any.
func (r *Remarks) Of(o *jobs.Outcome) (text string) {
	if o.Printf != "" && r.printed < maxPrintf {
		text = Line("%s", o.Printf)
		r.printed += len(o.Printf)
		if r.printed >= maxPrintf {
			text += Note("the rest of the kernels' printf text is left out")
		}
	}
	if r.Notes == nil {
		r.Notes = &Notes{}
	}
	return text + r.Notes.New(o.Notes...)
}
