package opencl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// Bottleneck says in a sentence or two where most of the time went.
func (p *Profile) Bottleneck() string {
	if p.Profiled == 0 {
		return "Nothing ran with profiling on."
	}
	moving, idle := p.Busy-p.Computing, max(p.Profiled-p.Busy-p.Starved, 0)
	percent := func(d time.Duration) float64 { return 100 * min(ratio(d, p.Profiled), 1) }
	switch most := max(p.Computing, moving, p.Starved, idle); {
	case most == p.Computing && len(p.Kernels) > 0:
		return fmt.Sprintf("Kernels take %.0f%% of the time, and %s takes the most. Make that kernel faster, or add devices.",
			percent(most), printable(slowestFirst(p.Kernels)[0]))
	case most == moving:
		return fmt.Sprintf("Copies take %.0f%% of the time. Move fewer bytes, or do more work on each.", percent(most))
	case most == p.Starved:
		return fmt.Sprintf("Waiting for a command queue takes %.0f%% of the time. Allow more queues, or add devices.", percent(most))
	}
	return fmt.Sprintf("The device waits for the host %.0f%% of the time. Use fewer, larger launches, and read fewer values back between them.", percent(idle))
}

func slowestFirst(stats map[string]Stat) []string {
	return slices.SortedFunc(maps.Keys(stats), func(a, b string) int {
		return cmp.Or(cmp.Compare(stats[b].Total, stats[a].Total), cmp.Compare(a, b))
	})
}

// printable keeps a user's label from breaking the table or steering the terminal.
func printable(name string) string {
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}

// short rounds to three significant digits.
func short(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// Text returns the profile as a table, followed by what it means.
func (p *Profile) Text() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(name string, s Stat) {
		if s.Count > 0 {
			_, _ = fmt.Fprintf(table, "%s\t%d\t%v\t%v\t%v\t%v\t%v\t%v\t%v\n", printable(name), s.Count, short(s.Total), short(s.Mean()),
				short(s.Min), short(s.Quantile(0.5)), short(s.Quantile(0.95)), short(s.Quantile(0.99)), short(s.Max))
		}
	}
	_, _ = fmt.Fprintln(table, "\tcount\ttotal\tmean\tmin\tmedian\tP95\tP99\tmax")
	for _, name := range slowestFirst(p.Steps) {
		row("step "+name, p.Steps[name])
	}
	for _, name := range slowestFirst(p.Kernels) {
		row("kernel "+name, p.Kernels[name])
	}
	for _, d := range slices.Sorted(maps.Keys(p.Transfers)) {
		t := p.Transfers[d]
		row(fmt.Sprintf("%s %s at %s/s", d, humanize.IBytes(uint64(t.Bytes)), humanize.IBytes(uint64(t.Bandwidth()))), t.Time)
	}
	row("submit latency", p.SubmitLatency)
	row("queue wait", p.QueueWait)
	row("lease wait", p.LeaseWait)
	row("request", p.Latency)
	_ = table.Flush() // a strings.Builder takes everything

	fmt.Fprintf(&text, "\nUtilisation: %.0f%%\nTrend: %s\n", 100*p.Utilisation(), describeTrend(p.Trend()))
	for _, o := range p.Objectives {
		verdict := "holds"
		if !o.Holds() {
			verdict = "is missed"
		}
		fmt.Fprintf(&text, "Objective: %s %s, with %d of %d requests in time\n", o, verdict, o.Met, o.Met+o.Missed)
	}
	fmt.Fprintf(&text, "Bottleneck: %s\n", p.Bottleneck())
	return text.String()
}

func describeTrend(trend float64) string {
	switch {
	case trend == 0:
		return "too short to tell"
	case trend > 1.1:
		return fmt.Sprintf("slowing; later jobs take %.0f%% longer", 100*(trend-1))
	case trend < 0.9:
		return fmt.Sprintf("speeding up; later jobs take %.0f%% less time", 100*(1-trend))
	}
	return "steady"
}

// ParseObjective reads "p99=50ms", which asks that 99% of requests end within 50 ms.
func ParseObjective(text string) (Objective, error) {
	left, right, _ := strings.Cut(strings.ToLower(text), "=")
	percent, percentErr := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(left), "p"), 64)
	within, withinErr := time.ParseDuration(strings.TrimSpace(right))
	inRange := percent > 0 && percent <= 100 && within > 0
	if percentErr != nil || withinErr != nil || !inRange {
		return Objective{}, fmt.Errorf("latency objective %q: write a percentile and a time, such as p99=50ms or p99.9=2s", text)
	}
	return Objective{Within: within, Share: percent / 100}, nil
}

// String returns the objective as ParseObjective reads it.
func (o Objective) String() string { return fmt.Sprintf("p%.10g=%v", 100*o.Share, o.Within) }
