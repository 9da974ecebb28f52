package telemetry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
)

// Totals is where the time of a trace's batches went.
type Totals struct {
	Batches int   // that ran
	Jobs    int64 // in them
	Phases  []Phase
}

// Phase is the sum of the spans with one name.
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

// Totals sums up the phases of the batches, the longest first. It leaves out
// the steps, which are a part of the phase "run", and timed in only some batches.
func (t *Tree) Totals() (totals Totals) {
	phases := map[string]*Phase{}
	var visit func(spans []*Span)
	visit = func(spans []*Span) {
		for _, span := range spans {
			if span.jobs() == "" {
				visit(span.Children)
				continue
			}
			for _, phase := range span.Children {
				if phase.Queue == "" {
					phases[phase.Name] = cmp.Or(phases[phase.Name], &Phase{Name: printable(phase.Name, maxLabel)})
					phases[phase.Name].add(phase)
				}
			}
			if span.stored() {
				totals.Batches++
				totals.Jobs += span.number(LastJobKey) - span.number(FirstJobKey) + 1
			}
		}
	}
	visit(t.Roots)
	for _, phase := range phases {
		totals.Phases = append(totals.Phases, *phase)
	}
	slices.SortFunc(totals.Phases, LongestFirst)
	return totals
}

// Note says what the waterfall and the totals cover.
func (t Totals) Note() string {
	return fmt.Sprintf("Batches are sampled: these totals cover %d, with %d of the jobs. Each batch's phases are drawn to its own scale.", t.Batches, t.Jobs)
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
