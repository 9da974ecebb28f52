package telemetry

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// traceEvent is an entry in Chrome's trace-event format. Times are microseconds.
type traceEvent struct {
	Name     string            `json:"name"`
	Phase    string            `json:"ph"`
	Start    float64           `json:"ts"`
	Duration *float64          `json:"dur,omitempty"`
	PID      int               `json:"pid"`
	TID      int               `json:"tid"`
	Args     map[string]string `json:"args,omitempty"`
}

// track is a row of the viewer before overlaps are resolved.
type track struct{ owner, name string }

// row is a thread of the file. The format needs the spans on one to nest, so a
// track has as many rows as it has spans that overlap otherwise.
type row struct {
	track
	pid, tid int
	open     []*Span // each within the one before
}

// timeline lays out spans, which must come in order of start.
type timeline struct {
	events []traceEvent
	pids   map[string]int
	rows   map[track][]*row
	rowOf  map[string]*row // by span id
	ids    int             // processes and threads share one range of numbers
}

// WritePerfetto writes trace-event JSON, which ui.perfetto.dev opens. Each worker
// and device is a process, with a track for the host and one per command queue.
func WritePerfetto(w io.Writer, t *Trace) error {
	spans := slices.Clone(t.Tree().Roots)
	for i := 0; i < len(spans); i++ {
		spans = append(spans, spans[i].Children...)
	}
	// Stable, so that a parent stays before a child of the same extent.
	slices.SortStableFunc(spans, byExtent)

	tl := timeline{events: []traceEvent{}, pids: map[string]int{}, rows: map[track][]*row{}, rowOf: map[string]*row{}}
	for _, span := range spans {
		tl.add(span)
	}
	return json.NewEncoder(w).Encode(struct {
		Events []traceEvent `json:"traceEvents"`
	}{tl.events})
}

func (tl *timeline) add(span *Span) {
	r := tl.rowFor(span)
	r.open, tl.rowOf[span.ID] = append(r.open, span), r

	args := maps.Clone(span.Attributes)
	if span.Failed {
		args["error"] = span.Message
	}
	if len(span.Links) > 0 {
		args["links"] = strings.Join(span.Links, " ")
	}
	tl.events = append(tl.events, traceEvent{
		Name: span.Name, Phase: "X", Start: micros(span.Start), Duration: new(micros(span.Duration)), PID: r.pid, TID: r.tid, Args: args,
	})
	for _, event := range span.Events {
		tl.events = append(tl.events, traceEvent{
			Name: event.Name, Phase: "i", Start: micros(event.At), PID: r.pid, TID: r.tid, Args: event.Attributes,
		})
	}
}

// rowFor picks the place right under the span's parent, else a free row, else a new one.
func (tl *timeline) rowFor(span *Span) *row {
	on := track{span.owner(), "host"}
	if span.Queue != "" {
		on.name = "queue " + span.Queue
	}
	if r := tl.rowOf[span.parent]; r != nil && r.track == on {
		if top := r.topAt(span.Start); top != nil && top.ID == span.parent && span.end() <= top.end() {
			return r
		}
	}
	for _, r := range tl.rows[on] {
		if r.topAt(span.Start) == nil {
			return r
		}
	}

	if tl.pids[on.owner] == 0 {
		tl.ids++
		tl.pids[on.owner] = tl.ids
		tl.name("process_name", tl.ids, 0, on.owner)
	}
	tl.ids++
	r := &row{track: on, pid: tl.pids[on.owner], tid: tl.ids}
	tl.rows[on] = append(tl.rows[on], r)
	name := on.name
	if n := len(tl.rows[on]); n > 1 {
		name = fmt.Sprintf("%s (%d)", name, n)
	}
	tl.name("thread_name", r.pid, r.tid, name)
	return r
}

func (tl *timeline) name(kind string, pid, tid int, name string) {
	tl.events = append(tl.events, traceEvent{Name: kind, Phase: "M", PID: pid, TID: tid, Args: map[string]string{"name": name}})
}

// topAt closes the spans that are over at now, and returns the innermost of the rest.
func (r *row) topAt(now time.Duration) *Span {
	for ; len(r.open) > 0; r.open = r.open[:len(r.open)-1] {
		if top := r.open[len(r.open)-1]; top.end() > now {
			return top
		}
	}
	return nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
