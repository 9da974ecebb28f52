package graph_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestWhatFollowsTheCommaAfterABy(t *testing.T) {
	for _, c := range []struct{ output, table, want string }{
		{"peak = max(x) by well", "sum(x) by well, gain", "by [well gain], 1 columns"},
		{"peak = max(x) by well", "sum(x) by well, peak", "by [well], 2 columns"},
		{"gain = max(x)", "sum(x) by well, gain", "by [well gain], 1 columns"},
		{"gain = max(x) by well", "sum(x) by well, gain", "gain could belong to this by or be the next column"},
		{"x = max(x) by well", "sum(x) by well, x", "x could belong to this by or be the next column"},
		{"peak = max(x) by gain", "sum(x) by well, peak", "peak has other rows than sum_x"},
	} {
		g, err := graph.New("plate").Param("gain", "1").Input("x", "int[n]").Output(c.output).Output("t.csv = " + c.table).Build()
		got := fmt.Sprint(err)
		if err == nil {
			table := must.Get(graph.Compile(g)).Tables()[0]
			got = fmt.Sprintf("by %v, %d columns", table.By, len(table.Columns))
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("with %s, %s gives %q, want %q", c.output, c.table, got, c.want)
		}
	}
}
