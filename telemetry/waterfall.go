package telemetry

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

const (
	barWidth  = 32
	maxLabel  = 48
	maxRemark = 100
	// Of many siblings with one name, the waterfall shows this many from first
	// to last, as many that hold a failure, and the slowest.
	shownAlike = 4
)

// WriteWaterfall draws the trace for a terminal, a span a line. Long series of
// like spans are folded.
func WriteWaterfall(w io.Writer, t *Trace) error {
	tree := t.Tree()
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "trace %s: %d spans over %s, from %s\n",
		tree.Trace, tree.Spans, Brief(tree.Duration), tree.Start.Format(time.RFC3339))
	if t.Unreadable > 0 {
		fmt.Fprintf(table, "%d messages are left out: they are damaged, or from a newer clfleet\n", t.Unreadable)
	}
	fmt.Fprintln(table, "SPAN\tSTART\tTOOK\t")
	for _, row := range tree.Rows() {
		label := strings.Repeat("  ", row.Depth) + row.Label
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", label, Brief(row.Start), Brief(row.Duration), strings.TrimSpace("|"+row.bar()+"| "+row.Remark))
	}
	if totals := tree.Totals(); totals.Batches > 0 {
		fmt.Fprintf(table, "\n%s\nPHASE\tCOUNT\tTOTAL\n", totals.Note())
		for _, s := range totals.Phases {
			fmt.Fprintf(table, "%s\t%d\t%s\n", s.Name, s.Count, Brief(s.Total))
		}
	}
	return table.Flush() // A table is buffered, so any error of w's comes here.
}

// Row is a line of a waterfall: one span, or a folded series of like spans.
type Row struct {
	Depth int    `json:"depth"`
	Label string `json:"label"`
	// Start counts from the start of the tree. The Duration of a series is the sum of its spans'.
	Start    time.Duration `json:"start_ns"`
	Duration time.Duration `json:"duration_ns"`
	// The bar is From and To, between 0 and 1. That is all of the tree, or all of its batch for a row InBatch.
	From    float64 `json:"from"`
	To      float64 `json:"to"`
	InBatch bool    `json:"in_batch,omitempty"`
	Folded  bool    `json:"folded,omitempty"`
	Failed  bool    `json:"failed,omitempty"`
	Remark  string  `json:"remark,omitempty"`
	// InTrace is From and To on the axis of all of the tree, also for a row InBatch.
	InTrace [2]float64 `json:"in_trace"`
}

// Rows lays the tree out as a waterfall, from top to bottom.
func (t *Tree) Rows() []Row {
	return appendRows(nil, t.Roots, Place{}, frame{length: t.Duration, whole: t.Duration})
}

// A frame is where the rows of some siblings go, and the time that their bars' whole width stands for.
type frame struct {
	depth         int
	start, length time.Duration
	whole         time.Duration // the tree's length
	inBatch       bool
}

func (f frame) row(label string, start, end time.Duration) Row {
	share := func(part, of time.Duration) float64 { return float64(part) / float64(max(of, 1)) }
	from, to := min(max(start-f.start, 0), f.length), min(max(end-f.start, 0), f.length)
	return Row{
		Depth: f.depth, Label: label, Start: start, Duration: end - start,
		From: share(from, f.length), To: share(to, f.length), InBatch: f.inBatch,
		InTrace: [2]float64{share(f.start+from, f.whole), share(f.start+to, f.whole)},
	}
}

// under returns the frame of a span's children. Against a whole run, the phases of one batch would be slivers.
func (f frame) under(span *Span) frame {
	if span.jobs() != "" {
		return frame{f.depth + 1, span.Start, span.Duration, f.whole, true}
	}
	f.depth++
	return f
}

// appendRows names a place only where it differs from the one before, which at first is the parent's.
func appendRows(rows []Row, siblings []*Span, before Place, f frame) []Row {
	shown, folded := fold(siblings)
	for _, span := range shown {
		row := f.row(printable(span.Name, maxLabel), span.Start, span.end())
		row.Failed, row.Remark = span.Failed, remarks(span, before)
		rows = appendRows(append(rows, row), span.Children, span.Place, f.under(span))
		before.Process, before.Worker, before.Device = span.Process, span.Worker, span.Device
	}
	for _, alike := range folded {
		var end time.Duration
		var sum Phase
		for _, span := range alike {
			end = max(end, span.end())
			sum.add(span)
		}
		row := f.row(fmt.Sprintf("%s (%d more)", printable(alike[0].Name, maxLabel), sum.Count), alike[0].Start, end)
		row.Duration, row.Folded, row.Remark = sum.Total, true, Brief(sum.Total/time.Duration(sum.Count))+" on average"
		rows = append(rows, row)
	}
	return rows
}

func (r Row) bar() string {
	from := min(int(r.From*barWidth), barWidth-1)
	to := max(int(r.To*barWidth), from+1)
	ink := "█"
	switch {
	case r.Folded:
		ink = "░"
	case r.InBatch:
		ink = "▒"
	}
	return strings.Repeat(" ", from) + strings.Repeat(ink, to-from) + strings.Repeat(" ", barWidth-to)
}

// fold picks the siblings to show, and groups the others by name.
func fold(siblings []*Span) (shown []*Span, folded [][]*Span) {
	byName := map[string][]*Span{}
	for _, span := range siblings {
		byName[span.Name] = append(byName[span.Name], span)
	}
	for _, alike := range byName {
		picked := pick(alike)
		var rest []*Span
		for _, span := range alike {
			if slices.Contains(picked, span) {
				shown = append(shown, span)
			} else {
				rest = append(rest, span)
			}
		}
		if len(rest) > 0 {
			folded = append(folded, rest)
		}
	}
	slices.SortFunc(shown, byStart)
	slices.SortFunc(folded, func(a, b []*Span) int { return byStart(a[0], b[0]) })
	return shown, folded
}

// pick returns the spans to show of some with one name, which are in order of start.
func pick(alike []*Span) (picked []*Span) {
	single := slices.DeleteFunc(slices.Clone(alike), func(s *Span) bool { return s.count() > 1 })
	if len(single) <= 2*shownAlike {
		return single
	}
	for _, span := range single {
		if len(picked) < shownAlike && holdsFailure(span) {
			picked = append(picked, span)
		}
	}
	picked = append(picked, single[0], slices.MaxFunc(single, func(a, b *Span) int { return cmp.Compare(a.Duration, b.Duration) }))
	if slices.ContainsFunc(single, (*Span).stored) { // batches that were only split say little
		single = slices.DeleteFunc(single, func(s *Span) bool { return !s.stored() })
	}
	first, last := single[0].Start, single[len(single)-1].Start
	for i := range int64(shownAlike) {
		at := first + time.Duration(int64(last-first)/(shownAlike-1)*i)
		picked = append(picked, single[slices.IndexFunc(single, func(s *Span) bool { return s.Start >= at })])
	}
	return picked
}

func holdsFailure(span *Span) bool {
	return span.Failed || slices.ContainsFunc(span.Children, holdsFailure)
}

// remarks says what the bar cannot: failure, jobs, a change of place, events and links.
func remarks(span *Span, before Place) string {
	var notes []string
	if span.Failed {
		notes = append(notes, "FAILED: "+span.Message)
	}
	if jobs := span.jobs(); jobs != "" {
		notes = append(notes, jobs)
	}
	if span.owner() != before.owner() {
		notes = append(notes, span.owner())
	}
	if span.Queue != before.Queue && span.Queue != "" {
		notes = append(notes, "queue "+span.Queue)
	}
	for _, event := range span.Events[:min(len(span.Events), shownAlike)] {
		notes = append(notes, event.Name)
	}
	for _, link := range span.Links[:min(len(span.Links), shownAlike)] {
		notes = append(notes, "linked to trace "+link)
	}
	for i, note := range notes {
		notes[i] = printable(note, maxRemark)
	}
	return strings.Join(notes, "; ")
}

// printable returns text as one line of at most limit characters, none of which
// can command a terminal or turn the line around.
func printable(text string, limit int) string {
	line := []rune(strings.Join(strings.Fields(text), " "))
	if len(line) > limit {
		line = append(line[:limit-1], '…')
	}
	for i, r := range line {
		if !unicode.IsPrint(r) {
			line[i] = unicode.ReplacementChar
		}
	}
	return string(line)
}

// Brief rounds a duration to three digits.
func Brief(d time.Duration) string {
	unit := time.Nanosecond
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
