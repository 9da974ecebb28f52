package telemetry

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// maxDepth bounds a tree, whatever the stream holds. Deeper spans become roots.
const maxDepth = 64

// Tree is a trace as plain data. Its texts are as users wrote them: whoever shows
// them must escape them.
type Tree struct {
	Trace    string        `json:"trace"`
	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration_ns"`
	Spans    int           `json:"spans"`
	// Roots are the spans whose parent is not stored. Siblings are in order of start.
	Roots []*Span `json:"roots"`
}

// Span is a node of a [Tree].
type Span struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Start counts from the start of the tree.
	Start    time.Duration `json:"start_ns"`
	Duration time.Duration `json:"duration_ns"`
	Place
	Failed     bool              `json:"failed,omitempty"`
	Message    string            `json:"message,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Events     []Event           `json:"events,omitempty"`
	// Links holds the ids of linked traces, such as a replay's original.
	Links    []string `json:"links,omitempty"`
	Children []*Span  `json:"children,omitempty"`

	parent string
}

// Place is where a span ran.
type Place struct {
	// Process is the service, host and process id.
	Process string `json:"process"`
	Worker  string `json:"worker,omitempty"`
	Device  string `json:"device,omitempty"`
	Queue   string `json:"queue,omitempty"`
}

// Event is a moment within a span.
type Event struct {
	Name string `json:"name"`
	// At counts from the start of the tree.
	At         time.Duration     `json:"at_ns"`
	Attributes map[string]string `json:"attributes,omitempty"`
}

func (s *Span) end() time.Duration { return s.Start + s.Duration }

// owner names the worker and device, or else the process.
func (p Place) owner() string {
	return strings.TrimSpace(cmp.Or(p.Worker, p.Process) + " " + p.Device)
}

// Tree arranges the spans under their parents. A span that was stored twice
// appears once.
func (t *Trace) Tree() *Tree {
	byID := map[string]*Span{}
	for _, data := range t.Data {
		for _, res := range data.GetResourceSpans() {
			process := processOf(texts(res.GetResource().GetAttributes()))
			for _, scope := range res.GetScopeSpans() {
				for _, stored := range scope.GetSpans() {
					span := newSpan(stored, process)
					byID[span.ID] = span
				}
			}
		}
	}
	spans := slices.SortedFunc(maps.Values(byID), byStart)
	tree := &Tree{Trace: t.ID.String(), Spans: len(spans)}
	if len(spans) == 0 {
		return tree
	}
	origin := spans[0].Start
	tree.Start = time.Unix(0, int64(origin)).UTC()
	for _, span := range spans {
		span.Start -= origin
		for i := range span.Events {
			span.Events[i].At -= origin
		}
		tree.Duration = max(tree.Duration, span.end())
	}
	tree.Roots = link(spans, byID)
	return tree
}

// byExtent orders spans by start, and the longer first, as it may hold the other.
func byExtent(a, b *Span) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.Duration, a.Duration))
}

// byStart is byExtent with no ties, so that a trace always looks the same.
func byStart(a, b *Span) int { return cmp.Or(byExtent(a, b), cmp.Compare(a.ID, b.ID)) }

// link fills in Children and returns the roots.
func link(spans []*Span, byID map[string]*Span) (roots []*Span) {
	children := map[string][]*Span{}
	for _, span := range spans {
		children[span.parent] = append(children[span.parent], span)
	}
	placed := map[*Span]bool{}
	var adopt func(parent *Span, depth int)
	adopt = func(parent *Span, depth int) {
		placed[parent] = true
		for _, span := range children[parent.ID] {
			if placed[span] || depth == maxDepth {
				continue
			}
			if span.Process == parent.Process {
				span.Worker = cmp.Or(span.Worker, parent.Worker)
				span.Device = cmp.Or(span.Device, parent.Device)
				span.Queue = cmp.Or(span.Queue, parent.Queue)
			}
			parent.Children = append(parent.Children, span)
			adopt(span, depth+1)
		}
	}
	// What the first pass leaves is too deep, or is its own ancestor.
	for _, leftovers := range []bool{false, true} {
		for _, span := range spans {
			if !placed[span] && (leftovers || byID[span.parent] == nil) {
				roots = append(roots, span)
				adopt(span, 1)
			}
		}
	}
	slices.SortFunc(roots, byStart)
	return roots
}

// newSpan converts a span, with times that still count from 1970.
func newSpan(stored *tracepb.Span, process string) *Span {
	attributes := texts(stored.GetAttributes())
	start := nanos(stored.GetStartTimeUnixNano())
	span := &Span{
		ID:       hex.EncodeToString(stored.GetSpanId()),
		parent:   hex.EncodeToString(stored.GetParentSpanId()),
		Name:     stored.GetName(),
		Start:    start,
		Duration: max(nanos(stored.GetEndTimeUnixNano())-start, 0),
		Place: Place{
			Process: process,
			Worker:  attributes[string(WorkerKey)],
			Device:  attributes[string(DeviceKey)],
			Queue:   attributes[string(QueueKey)],
		},
		Failed:     stored.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR,
		Message:    stored.GetStatus().GetMessage(),
		Attributes: attributes,
	}
	for _, event := range stored.GetEvents() {
		span.Events = append(span.Events, Event{event.GetName(), nanos(event.GetTimeUnixNano()), texts(event.GetAttributes())})
	}
	for _, link := range stored.GetLinks() {
		span.Links = append(span.Links, hex.EncodeToString(link.GetTraceId()))
	}
	return span
}

// nanos clamps a time so that no sum or difference of two overflows.
func nanos(n uint64) time.Duration { return time.Duration(min(n, 1<<62-1)) }

func processOf(resource map[string]string) string {
	name := cmp.Or(resource[string(semconv.ServiceNameKey)], "unknown")
	if host := resource[string(semconv.HostNameKey)]; host != "" {
		name += "@" + host
	}
	if pid := resource[string(semconv.ProcessPIDKey)]; pid != "" {
		name += "[" + pid + "]"
	}
	return name
}

func texts(attributes []*commonpb.KeyValue) map[string]string {
	m := make(map[string]string, len(attributes))
	for _, kv := range attributes {
		m[kv.GetKey()] = text(kv.GetValue())
	}
	return m
}

// text covers the types that clfleet records.
func text(value *commonpb.AnyValue) string {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *commonpb.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10)
	case *commonpb.AnyValue_DoubleValue:
		return strconv.FormatFloat(v.DoubleValue, 'g', -1, 64)
	case *commonpb.AnyValue_ArrayValue:
		var elements []string
		for _, element := range v.ArrayValue.GetValues() {
			elements = append(elements, text(element))
		}
		return "[" + strings.Join(elements, ", ") + "]"
	}
	return value.GetStringValue()
}
