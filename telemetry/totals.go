package telemetry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
)

// Totals is where the time of a trace went.
type Totals struct {
	Batches int   // that were sampled, and ran
	Jobs    int64 // in them
	// Phases add up to the length of the trace. The longest comes first.
	Phases []Phase
}

// Phase is the time that went to the spans with one name. Time that no span names has a Count of 0.
type Phase struct {
	Name  string        `json:"name"`
	Count int64         `json:"count"`
	Total time.Duration `json:"total_ns"`
}

// LongestFirst is an order of phases.
func LongestFirst(a, b Phase) int {
	return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.Name, b.Name))
}

func (s *Phase) add(span *Span) {
	s.Count += span.count()
	s.Total += span.Duration
}

// Totals shares out the length of the trace among its phases, so that each moment counts once.
// Compiling comes before other work, and waiting counts only while no sampled batch works.
func (t *Tree) Totals() Totals {
	totals := Totals{Phases: shareOut(t)}
	totals.countBatches(t.Roots)
	return totals
}

func (t *Totals) countBatches(spans []*Span) {
	for _, span := range spans {
		if span.jobs() == "" {
			t.countBatches(span.Children)
		} else if span.stored() {
			t.Batches++
			t.Jobs += span.number(LastJobKey) - span.number(FirstJobKey) + 1
		}
	}
}

// Note says what the waterfall and the totals cover.
func (t Totals) Note() string {
	return fmt.Sprintf("Batches are sampled: these totals cover %d, with %d of the jobs. They wait while others run, and each moment counts once. "+
		"Each batch's phases are drawn to its own scale.", t.Batches, t.Jobs)
}

func (s *Span) number(key attribute.Key) int64 {
	n, _ := strconv.ParseInt(s.Attributes[string(key)], 10, 64) // 0 without one
	return n
}

// stored reports whether the span is that of a batch that ran, and stored its outcome.
func (s *Span) stored() bool {
	return slices.ContainsFunc(s.Children, func(phase *Span) bool { return phase.Name == "store" })
}

// count is how many spans this one stands for.
func (s *Span) count() int64 { return min(max(s.number(SummedKey), 1), 1<<40) }

// jobs names those of a batch's span, and is empty for any other.
func (s *Span) jobs() string {
	switch first, last := s.Attributes[string(FirstJobKey)], s.Attributes[string(LastJobKey)]; first {
	case "":
		return ""
	case last:
		return "job " + first
	default:
		return "jobs " + first + "-" + last
	}
}
