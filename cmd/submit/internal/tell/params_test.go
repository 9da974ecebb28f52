package tell

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func ints(numbers ...int64) (values []graph.Value) {
	for _, n := range numbers {
		values = append(values, graph.Int(n))
	}
	return values
}

func TestParamsSayWhatIsSwept(t *testing.T) {
	ctx := t.Context()
	c := must.Get(jobs.Connect(ctx, jobs.Config(brokertest.Server(t).Config())))
	t.Cleanup(func() { must.Succeed(t, c.Close()) })
	g := must.Get(graph.New("sweep").Code("kernel void f(global int *y) {}").Param("a", "0").Param("b", "2").
		Buffer("y", "int[1]").Steps(graph.Kernel("f(y)", "1")).Output("y").Build())
	check := func(run *jobs.Run, want string) {
		t.Helper()
		if got := strings.Join(Params(ctx, run), ", "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}

	eight := ints(5, 900, 1, 7, 2, 3, 4, 6)
	listed := func(values ...graph.Value) []jobs.Arg { return []jobs.Arg{jobs.Param("a", values...)} }
	billion := []jobs.Arg{jobs.Range("a", graph.Int(1), graph.Int(1e9))}
	var some jobs.Subset
	some.Add(3, 2)
	some.Add(999_999_999, 1)
	for want, spec := range map[string]jobs.Spec{
		"a=5,900,1,7,2,3,4,6, b=2":                        {Each: listed(append(eight, graph.Int(5))...)},
		"a=-1 to 900 (9 values), b=2":                     {Each: listed(append(eight, graph.Int(-1))...)},
		"a=1.0 to 900.0 and nan (9 values), b=2":          {Each: listed(append(eight, graph.Float(math.NaN()))...)},
		"a=1 to 18446744073709551615 (10 values), b=2":    {Each: listed(append(eight, graph.Uint(math.MaxUint64-1), graph.Uint(math.MaxUint64))...)},
		"a=-1.0 to 4.0 (11 values), b=2":                  {Each: []jobs.Arg{jobs.Linspace("a", 4, -1, 11)}},
		"a=1 to 1000000000 (1,000,000,000 values), b=9,3": {Each: billion, Grid: []jobs.Arg{jobs.Param("b", ints(9, 3)...)}},
		"a=4,5,1000000000, b=2":                           {Each: billion, Only: &some},
		"a=5,900,1,7, b=2":                                {Each: listed(slices.Repeat(eight[:4], mostRead/4)...)},
		"a=5,900,1,7,…, b=2":                              {Each: listed(append(slices.Repeat(eight[:4], mostRead/4), graph.Int(0))...)},
	} {
		spec.Graph = g
		check(must.Get(c.Submit(ctx, spec)), want)
	}

	open := must.Get(c.Open(ctx, jobs.Spec{Graph: g, Options: jobs.Options{ID: "open"}}))
	for _, v := range eight[:4] {
		must.Get(open.Add(ctx, jobs.Param("a", v)))
		must.Succeed(t, open.Flush(ctx))
	}
	check(must.Get(c.Run(ctx, "open")), "a=5,900,1,7, b=2")
	must.Succeed(t, open.Cancel(ctx))
}
