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
	// Of many siblings with one name, the waterfall shows this many from the
	// start, as many that hold a failure, and the slowest.
	shownAlike = 4
)

// WriteWaterfall draws the trace for a terminal, a span a line. Long series of
// like spans are folded.
func WriteWaterfall(w io.Writer, t *Trace) error {
	tree := t.Tree()
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "trace %s: %d spans over %s, from %s\n",
		tree.Trace, tree.Spans, brief(tree.Duration), tree.Start.Format(time.RFC3339))
	if t.Unreadable > 0 {
		fmt.Fprintf(table, "%d messages are left out: they are damaged, or from a newer clfleet\n", t.Unreadable)
	}
	fmt.Fprintln(table, "SPAN\tSTART\tTOOK\t")
	for _, row := range tree.Rows() {
		label := strings.Repeat("  ", row.Depth) + row.Label
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", label, brief(row.Start), brief(row.Duration),
			strings.TrimSpace("|"+row.bar(tree.Duration)+"| "+row.Remark))
	}
	return table.Flush() // A table is buffered, so any error of w's comes here.
}

// Row is a line of a waterfall: one span, or a folded series of like spans.
type Row struct {
	Depth int    `json:"depth"`
	Label string `json:"label"`
	// Start counts from the start of the tree.
	Start    time.Duration `json:"start_ns"`
	Duration time.Duration `json:"duration_ns"`
	Folded   bool          `json:"folded,omitempty"`
	Failed   bool          `json:"failed,omitempty"`
	Remark   string        `json:"remark,omitempty"`
}

// Rows lays the tree out as a waterfall, from top to bottom.
func (t *Tree) Rows() []Row { return appendRows(nil, t.Roots, Place{}, 0) }

func appendRows(rows []Row, siblings []*Span, parent Place, depth int) []Row {
	shown, folded := fold(siblings)
	for _, span := range shown {
		rows = append(rows, Row{
			Depth: depth, Label: printable(span.Name, maxLabel), Start: span.Start, Duration: span.Duration,
			Failed: span.Failed, Remark: remarks(span, parent),
		})
		rows = appendRows(rows, span.Children, span.Place, depth+1)
	}
	for _, alike := range folded {
		var end, sum time.Duration
		for _, span := range alike {
			end, sum = max(end, span.end()), sum+span.Duration
		}
		first := alike[0]
		rows = append(rows, Row{
			Depth: depth, Label: fmt.Sprintf("%s (%d more)", printable(first.Name, maxLabel), len(alike)),
			Start: first.Start, Duration: end - first.Start,
			Folded: true, Remark: brief(sum/time.Duration(len(alike))) + " on average",
		})
	}
	return rows
}

func (r Row) bar(total time.Duration) string {
	cell := func(d time.Duration) int { return int(float64(d) / float64(max(total, 1)) * barWidth) }
	from := min(cell(r.Start), barWidth-1)
	to := max(cell(r.Start+r.Duration), from+1)
	ink := "█"
	if r.Folded {
		ink = "░"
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
		slowest := slices.MaxFunc(alike, func(a, b *Span) int { return cmp.Compare(a.Duration, b.Duration) })
		var rest []*Span
		failures := 0
		for i, span := range alike {
			switch {
			case len(alike) <= 2*shownAlike, i < shownAlike, span == slowest:
				shown = append(shown, span)
			case failures < shownAlike && holdsFailure(span):
				shown, failures = append(shown, span), failures+1
			default:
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

func holdsFailure(span *Span) bool {
	return span.Failed || slices.ContainsFunc(span.Children, holdsFailure)
}

// remarks says what the bar cannot: a change of place, events, links and failure.
func remarks(span *Span, parent Place) string {
	var notes []string
	if span.owner() != parent.owner() {
		notes = append(notes, span.owner())
	}
	if span.Queue != parent.Queue && span.Queue != "" {
		notes = append(notes, "queue "+span.Queue)
	}
	for _, event := range span.Events[:min(len(span.Events), shownAlike)] {
		notes = append(notes, event.Name)
	}
	for _, link := range span.Links[:min(len(span.Links), shownAlike)] {
		notes = append(notes, "linked to trace "+link)
	}
	if span.Failed {
		notes = append(notes, "FAILED: "+span.Message)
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

// brief rounds a duration to three digits.
func brief(d time.Duration) string {
	unit := time.Nanosecond
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}
