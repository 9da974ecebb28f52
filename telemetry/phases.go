package telemetry

import (
	"cmp"
	"slices"
	"time"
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

// An activity is a phase, with its rank.
type activity struct {
	rank rank
	name string
}

// An edge is where an activity begins or ends.
type edge struct {
	at       time.Duration
	activity activity
	change   int // 1 or -1
}

// A history has what goes on at each moment of a trace.
type history struct {
	edges  []edge
	counts map[string]int64 // of spans, by phase
}

// shareOut gives each moment of a trace to the spans of the highest rank that go on then, in equal parts.
// So the totals add up to the trace's length, however many batches waited or ran side by side. The longest comes first.
func shareOut(tree *Tree) (phases []Phase) {
	t := history{counts: map[string]int64{}}
	t.add(activity{untraced, "not traced"}, 0, tree.Duration)
	t.addSpans(tree.Roots)
	for name, share := range t.shares() {
		phases = append(phases, Phase{Name: name, Count: t.counts[name], Total: share})
	}
	slices.SortFunc(phases, LongestFirst)
	return phases
}

func (t *history) add(a activity, start, end time.Duration) {
	if end > start {
		t.edges = append(t.edges, edge{start, a, 1}, edge{end, a, -1})
	}
}

func (t *history) addSpan(r rank, s *Span, start, end time.Duration) {
	name := printable(s.Name, maxLabel)
	t.counts[name] += s.count()
	t.add(activity{r, name}, start, end)
}

func (t *history) addSpans(spans []*Span) {
	for _, s := range spans {
		switch {
		case s.Name == "wait in queue":
			t.addSpan(waiting, s, s.Start, s.end())
		case s.jobs() != "":
			t.addBatch(s)
		default:
			t.addSpan(submitting, s, s.Start, s.end())
			t.addSpans(s.Children)
		}
	}
}

// addBatch leaves out the steps, which are a part of the phase "run", and timed in only some batches.
func (t *history) addBatch(batch *Span) {
	t.add(activity{handling, "between phases"}, batch.Start, batch.end())
	var sumsEnd time.Duration
	for _, s := range batch.Children {
		if s.Queue != "" {
			continue
		}
		r, start := working, s.Start
		if s.Name == "compile" {
			r = compiling
		}
		// A span that stands for many has their summed length, but not their places. They took turns, so such spans go end to end.
		if s.number(SummedKey) > 0 {
			start = max(start, sumsEnd)
			sumsEnd = min(start+s.Duration, batch.end())
		}
		t.addSpan(r, s, start, min(start+s.Duration, batch.end()))
	}
}

// shares returns the time that each phase gets. One that has spans is there even if it gets none.
func (t *history) shares() map[string]time.Duration {
	shares := map[string]time.Duration{}
	for name := range t.counts {
		shares[name] = 0
	}
	slices.SortFunc(t.edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })
	going := map[activity]int{}
	var now time.Duration
	for _, e := range t.edges {
		top, spans := highestRank(going)
		for a, n := range going {
			if a.rank == top && e.at > now {
				shares[a.name] += (e.at - now) / time.Duration(spans) * time.Duration(n)
			}
		}
		now = e.at
		going[e.activity] += e.change
		if going[e.activity] == 0 {
			delete(going, e.activity)
		}
	}
	return shares
}

// highestRank returns that of some activities, and how many of their spans have it.
func highestRank(going map[activity]int) (top rank, spans int) {
	for a, n := range going {
		if a.rank > top {
			top, spans = a.rank, 0
		}
		if a.rank == top {
			spans += n
		}
	}
	return top, spans
}
