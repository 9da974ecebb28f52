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

// thread is one of the file's. The format needs the spans on one to nest, so a
// track has as many threads as it has spans that overlap otherwise.
type thread struct {
	track
	pid, tid int
	open     []*Span // each within the one before
}

// timeline lays out spans, which must come in order of start.
type timeline struct {
	events   []traceEvent
	pids     map[string]int
	threads  map[track][]*thread
	threadOf map[string]*thread // by span id
	ids      int                // processes and threads share one range of numbers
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

	tl := timeline{events: []traceEvent{}, pids: map[string]int{}, threads: map[track][]*thread{}, threadOf: map[string]*thread{}}
	for _, span := range spans {
		tl.add(span)
	}
	return json.NewEncoder(w).Encode(struct {
		Events []traceEvent `json:"traceEvents"`
	}{tl.events})
}

func (tl *timeline) add(span *Span) {
	th := tl.threadFor(span)
	th.open = append(th.open, span)
	tl.threadOf[span.ID] = th

	args := maps.Clone(span.Attributes)
	if span.Failed {
		args["error"] = span.Message
	}
	if len(span.Links) > 0 {
		args["links"] = strings.Join(span.Links, " ")
	}
	tl.events = append(tl.events, traceEvent{
		Name: span.Name, Phase: "X", Start: micros(span.Start), Duration: new(micros(span.Duration)), PID: th.pid, TID: th.tid, Args: args,
	})
	for _, event := range span.Events {
		tl.events = append(tl.events, traceEvent{
			Name: event.Name, Phase: "i", Start: micros(event.At), PID: th.pid, TID: th.tid, Args: event.Attributes,
		})
	}
}

// threadFor picks the place right under the span's parent, else a free thread, else a new one.
func (tl *timeline) threadFor(span *Span) *thread {
	on := track{span.owner(), "host"}
	if span.Queue != "" {
		on.name = "queue " + span.Queue
	}
	if th := tl.threadOf[span.parent]; th != nil && th.track == on {
		if top := th.topAt(span.Start); top != nil && top.ID == span.parent && span.end() <= top.end() {
			return th
		}
	}
	for _, th := range tl.threads[on] {
		if th.topAt(span.Start) == nil {
			return th
		}
	}

	if tl.pids[on.owner] == 0 {
		tl.ids++
		tl.pids[on.owner] = tl.ids
		tl.name("process_name", tl.ids, 0, on.owner)
	}
	tl.ids++
	th := &thread{track: on, pid: tl.pids[on.owner], tid: tl.ids}
	tl.threads[on] = append(tl.threads[on], th)
	name := on.name
	if n := len(tl.threads[on]); n > 1 {
		name = fmt.Sprintf("%s (%d)", name, n)
	}
	tl.name("thread_name", th.pid, th.tid, name)
	return th
}

func (tl *timeline) name(kind string, pid, tid int, name string) {
	tl.events = append(tl.events, traceEvent{Name: kind, Phase: "M", PID: pid, TID: tid, Args: map[string]string{"name": name}})
}

// topAt closes the spans that are over at now, and returns the innermost of the rest.
func (th *thread) topAt(now time.Duration) *Span {
	for ; len(th.open) > 0; th.open = th.open[:len(th.open)-1] {
		if top := th.open[len(th.open)-1]; top.end() > now {
			return top
		}
	}
	return nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
