package graph

import (
	"fmt"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func withOutputs(argument string, outputs ...string) (*Plan, error) {
	g, err := New("o").Code("kernel void k() {}").Param("seed", "0").Param("n", "4").Input("items", "record[n]").
		Buffer("x", "float[n, 2]").Buffer("y", "uchar[n, 2]").Buffer("count", "int[1]").Buffer("lone", "int[]").
		Steps(Kernel("k("+argument+", y, count)", "1")).Output(outputs...).Build()
	if err != nil {
		return nil, err
	}
	return Compile(g)
}

func TestOutputsAreArraysRangesReductionsAndTables(t *testing.T) {
	plan, err := withOutputs("x[count[0] + 1:]",
		"both.csv = x, y[:count[0]], count", "x = x[0:count[0]]", "y.TIF", "top.png = max(y)", "total = sum(count)",
		"level = mean(x) over seed", "levels.csv = level, std(x) over seed", "count.csv")
	must.Succeed(t, err)
	var got []string
	for _, out := range plan.Outputs() {
		got = append(got, fmt.Sprint(out.Name, " ", out.Format, " ", out.Range != nil, out.Measured))
	}
	for _, r := range plan.Reductions() {
		got = append(got, fmt.Sprint(r.Name, " ", r.Format, " ", r.Type(), " ", r.Over))
	}
	want := "x npy true true; y tif false false; both.y  true true; count  false false; " +
		"top png uchar ; total npy long ; level npy double seed; std_x  double seed"
	if strings.Join(got, "; ") != want {
		t.Errorf("got %s", strings.Join(got, "; "))
	}
	if got, want := fmt.Sprint(plan.Tables()), "[{both { []} [{x 0} {y 2} {count 3}]} {levels {seed []} [{level 2} {std_x 3}]} {count { []} [{count 3}]}]"; got != want {
		t.Errorf("the tables are %s", got)
	}
}

func TestBadOutputsAreExplained(t *testing.T) {
	for outputs, want := range map[string]string{
		"sum(x)":                                "needs a name",
		"../x = x":                              "is not a name",
		"a = x; a.bin = y":                      "already the name of another output",
		"a = x; a.npy = x":                      "output twice",
		"a = mena(x)":                           `"mean"`,
		"a = sum(x[0:2])":                       "a whole array",
		"a = sum(x) over sed":                   `"seed"`,
		"a = sum(items)":                        "holds records",
		"a = x[1]":                              "a range of its first axis",
		"a = lone[0:1]":                         "no axis",
		"a.png = sum(y)":                        "holds ulong",
		"a.tif = x[1:]":                         "not one whole picture",
		"a = x, y":                              `","`,
		"t.csv = x, x":                          "column twice",
		"t.csv = items":                         "needs numbers",
		"t.csv = sum(x)":                        "has no rows",
		"t.csv = x, sum(y) over seed":           "other rows",
		"t.csv = x[0:n], y[1:n]":                "same bounds",
		"t.csv = min(x) over n, max(x) over n,": "expected",
	} {
		if _, err := withOutputs("x", strings.Split(outputs, "; ")...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, without %s", outputs, err, want)
		}
	}
	if _, err := withOutputs("x[1:2]", "x"); err == nil || !strings.Contains(err.Error(), "as x[a:]") {
		t.Errorf("an argument with an end gives %v", err)
	}
}

func FuzzOutputs(f *testing.F) {
	f.Add("x[n:]", "t.csv = a, y[:count[0]]", "a = x[0:count[0]]")
	f.Add("x[0] + 1", "m = var(x) over seed", "t.csv = m")
	f.Fuzz(func(t *testing.T, argument, first, second string) {
		plan, err := withOutputs(argument, first, second)
		if err != nil {
			return
		}
		for _, table := range plan.Tables() {
			for _, c := range table.Columns {
				if !table.HasRows() && c.Index >= len(plan.Outputs()) || table.HasRows() && c.Index >= len(plan.Reductions()) {
					t.Errorf("the column %s is of nothing", c.Name)
				}
			}
		}
		if text := plan.Schedule(ScheduleOptions{}).Text(); strings.Count(text, "\noutput  ") != 2 {
			t.Errorf("the plan reads %s", text)
		}
	})
}

func TestATablesOpenRangesMustBeEquallyLong(t *testing.T) {
	sweep := Batch{Count: 4, Params: map[string][]Value{"n": {Int(3), Int(3), Int(4), Int(2)}}}
	for table, want := range map[string]string{
		"count[0:], edges[0:]":                 "2 ok; 2 count[0:] ends at 3 and edges[0:] at 4",
		"edges, named, pairs[count[0]:]":       "2 ok; 2 edges[count[0]:] ends at 4 and pairs[count[0]:] at 3",
		"count[1:], pairs[1:], edges":          "2 ok; 1 ok; 1 ok",
		"count[:2], edges[0:2]":                "2 ok; 1 ok; 1 ok",
		"sum(count) over n, max(count) over n": "2 ok; 1 ok; 1 ok",
	} {
		g, err := New("t").Param("n", "3").Buffer("count", "int[3]").Buffer("edges", "int[n]").Buffer("pairs", "int[3, 2]").
			Steps(Fill("count = 1")).Output("named = edges[count[0]:]", "t.csv = "+table).Build()
		must.Succeed(t, err)
		plan, err := Compile(g)
		must.Succeed(t, err)
		var got []string
		for group := range plan.Groups(sweep) {
			outcome := "ok"
			if group.Err != nil {
				_, outcome, _ = strings.Cut(group.Err.Error(), "but ")
				outcome, _, _ = strings.Cut(outcome, ";")
			}
			got = append(got, fmt.Sprint(group.Count, " ", outcome))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%s gives %q", table, got)
		}
	}
}
