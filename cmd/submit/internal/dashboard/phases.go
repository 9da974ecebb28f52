package dashboard

import (
	"cmp"
	"slices"
	"time"

	"github.com/clfleet/clfleet/telemetry"
)

// A rank says which of the phases that go on at one moment get that moment.
type rank int

const (
	untraced   rank = iota
	submitting      // which goes on beside the work of an open run
	waiting         // which only costs time while nothing works
	handling        // a batch, between its phases
	working
	compiling // which a driver may do in the middle of a run
)

type phase struct {
	rank rank
	name string
}

// An edge is where a span of some phase begins or ends.
type edge struct {
	at     time.Duration
	phase  phase
	change int // 1 or -1
}

// shareOut gives each moment of a trace to the spans of the highest rank that go on then, in equal parts.
// So the totals add up to the trace's length, however many batches waited or ran side by side. The longest comes first.
func shareOut(tree *telemetry.Tree) (totals []telemetry.Phase) {
	edges := appendSpan(nil, phase{untraced, "not traced"}, 0, tree.Duration)
	edges = appendEdges(edges, tree.Roots)
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })

	going, shares := map[phase]int{}, map[string]time.Duration{}
	var now time.Duration
	for _, e := range edges {
		top, spans := highestRank(going)
		for p, n := range going {
			if p.rank == top {
				shares[p.name] += (e.at - now) / time.Duration(spans) * time.Duration(n)
			}
		}
		now = e.at
		going[e.phase] += e.change
		if going[e.phase] == 0 {
			delete(going, e.phase)
		}
	}
	for name, share := range shares {
		if share > 0 {
			totals = append(totals, telemetry.Phase{Name: name, Total: share})
		}
	}
	slices.SortFunc(totals, telemetry.LongestFirst)
	return totals
}

// highestRank returns that of some phases, and how many of their spans have it.
func highestRank(going map[phase]int) (top rank, spans int) {
	for p, n := range going {
		if p.rank > top {
			top, spans = p.rank, 0
		}
		if p.rank == top {
			spans += n
		}
	}
	return top, spans
}

func appendSpan(edges []edge, p phase, start, end time.Duration) []edge {
	if end <= start {
		return edges
	}
	return append(edges, edge{start, p, 1}, edge{end, p, -1})
}

func appendEdges(edges []edge, spans []*telemetry.Span) []edge {
	for _, s := range spans {
		start, end := s.Start, s.Start+s.Duration
		switch {
		case s.Name == "wait in queue":
			edges = appendSpan(edges, phase{waiting, s.Name}, start, end)
		case s.Attributes[string(telemetry.FirstJobKey)] != "":
			edges = appendSpan(edges, phase{handling, "between phases"}, start, end)
			edges = appendPhases(edges, s)
		default:
			edges = appendSpan(edges, phase{submitting, s.Name}, start, end)
			edges = appendEdges(edges, s.Children)
		}
	}
	return edges
}

// appendPhases leaves out a batch's steps, which are a part of its phase "run".
func appendPhases(edges []edge, batch *telemetry.Span) []edge {
	var sumsEnd time.Duration
	for _, s := range batch.Children {
		if s.Queue != "" {
			continue
		}
		p, start := phase{working, s.Name}, s.Start
		if s.Name == "compile" {
			p.rank = compiling
		}
		// A span that stands for many has their summed length, but not their places. They took turns, so such spans go end to end.
		if s.Attributes[string(telemetry.SummedKey)] != "" {
			start = max(start, sumsEnd)
			sumsEnd = start + s.Duration
		}
		edges = appendSpan(edges, p, start, min(start+s.Duration, batch.Start+batch.Duration))
	}
	return edges
}
