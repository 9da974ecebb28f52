package jobs

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// Any range of any sweep reads as nested loops over its lists would give it.
func TestRangesOfSweepsMatchNestedLoops(t *testing.T) {
	g := scale(true)
	rapid.Check(t, func(t *rapid.T) {
		as := rapid.SliceOfN(rapid.Int64Range(0, 99), 1, 4).Draw(t, "a")
		bs := rapid.Int64Range(1, 4).Draw(t, "b")
		var xs []graph.Array
		for i, n := range rapid.SliceOfN(rapid.IntRange(0, 2), 1, 5).Draw(t, "x") {
			xs = append(xs, graph.ArrayOf(slices.Repeat([]int64{int64(i)}, n)))
		}
		var values []graph.Value
		for _, a := range as {
			values = append(values, graph.Int(a))
		}
		axes := rapid.Permutation([]Arg{Param("a", values...), Range("b", graph.Int(5), graph.Int(4+bs)), Input("x", xs...)}).Draw(t, "order")
		l := must.Get(Spec{Graph: g, Each: axes[:1], Grid: axes[1:]}.layOut(graph.Compile))
		var body bytes.Buffer
		body.Write(l.values)
		must.Get(arrays(xs).WriteTo(&body))
		columns := must.Get(table.Table{}.With(l.root.Columns, records.Inline(body.Bytes()), l.size, 0))

		first := rapid.Int64Range(0, l.root.Jobs-1).Draw(t, "first")
		last := rapid.Int64Range(first, l.root.Jobs-1).Draw(t, "last")
		job := first
		for _, b := range must.Get(columns.Load(t.Context(), records.Range{First: first, Last: last}, heap{})) {
			for i := range b.Count {
				item, rest := map[string]int64{}, job
				for _, axis := range slices.Backward(axes) {
					item[axis.name], rest = rest%axis.n, rest/axis.n
				}
				x, size := b.Inputs["x"], int(b.Inputs["x"].Size())
				a, bValue, data := b.Value("a", i), b.Value("b", i), x.Data[i*size%max(len(x.Data), 1):][:size]
				if a != values[item["a"]] || bValue != graph.Int(5+item["b"]) || !bytes.Equal(data, xs[item["x"]].Data) {
					t.Fatalf("job %d has a=%v b=%v x=%v, want items %v", job, a, bValue, data, item)
				}
				job++
			}
		}
		if job != last+1 {
			t.Fatalf("jobs end at %d, want %d", job-1, last)
		}
	})
}

func TestValuesKeepEveryBit(t *testing.T) {
	c := newClient(t)
	g := must.Get(graph.New("g").Param("a", "").Code("kernel void f(global int *y) {}").Buffer("y", "int[1]").Steps(graph.Kernel("f(y)", "1")).Output("y").Build())
	for name, test := range map[string]struct {
		arg  Arg
		want []graph.Value
	}{
		"extremes":       {Param("a", graph.Int(math.MinInt64), graph.Uint(math.MaxUint64)), []graph.Value{graph.Int(math.MinInt64), graph.Uint(math.MaxUint64)}},
		"one float":      {Param("a", graph.Int(1), graph.Float(2.5)), []graph.Value{graph.Float(1), graph.Float(2.5)}},
		"across zero":    {Range("a", graph.Int(-1), graph.Int(1)), []graph.Value{graph.Int(-1), graph.Int(0), graph.Int(1)}},
		"across a long":  {Range("a", graph.Int(math.MaxInt64), graph.Uint(1<<63)), []graph.Value{graph.Int(math.MaxInt64), graph.Uint(1 << 63)}},
		"both ends":      {Linspace("a", 0, 0.9, 4), []graph.Value{graph.Float(0), graph.Float(0.3), graph.Float(0.6), graph.Float(0.9)}},
		"a single point": {Linspace("a", 2, 3, 1), []graph.Value{graph.Float(2)}},
	} {
		r := must.Get(c.Submit(t.Context(), Spec{Graph: g, Each: []Arg{test.arg}}))
		if got := must.Get(must.Get(r.Space(t.Context())).Values(t.Context(), "a", 0, int64(len(test.want)))); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestBadSpecsStoreNothing(t *testing.T) {
	c, one, two := newClient(t), graph.Int(1), graph.Int(2)
	for want, spec := range map[string]Spec{
		"equally long":   {Each: []Arg{Param("a", one, two), Param("b", one)}},
		"given twice":    {Set: []Arg{Param("a", one)}, Grid: []Arg{Param("a", one)}},
		"has no values":  {Each: []Arg{Param("a")}},
		"must go up":     {Each: []Arg{Range("a", two, one)}},
		"more jobs than": {Grid: []Arg{Range("a", one, graph.Int(1<<30)), Range("b", one, graph.Int(1<<30))}},
		"takes a number": {Set: []Arg{Input("a", ones(1))}},
		"(job 2)":        {Each: []Arg{Range("a", graph.Int(-3), two)}},
		"must be long":   {Graph: scale(true), Set: []Arg{Input("x", graph.ArrayOf([]float32{1}))}},
		"x is double":    {Graph: scale(true), Set: []Arg{Stream("x", arrays{graph.ArrayOf([]float64{1})})}},
		"run id":         {Options: Options{ID: "../up"}},
		"queue name":     {Options: Options{Queue: "a.>"}},
		"not high":       {Options: Options{Priority: "*"}},
	} {
		if spec.Graph == nil {
			spec.Graph = scale(false)
		}
		_, err := c.Submit(t.Context(), spec)
		if _, invalid := errors.AsType[*InvalidError](err); !invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an InvalidError with %q", err, want)
		}
	}
	if n := messages(t, c, "CLFLEET_RUNS") + messages(t, c, "CLFLEET_JOBS"); n != 0 {
		t.Errorf("%d messages were stored", n)
	}
}

func TestGivenHasTheValuesOfEachJob(t *testing.T) {
	t.Parallel()
	run := must.Get(newClient(t).Submit(t.Context(), Spec{
		Graph: scale(true),
		Set:   []Arg{Input("x", ones(3))},
		Each:  []Arg{Param("a", graph.Int(5), graph.Int(9), graph.Int(7))},
	}))
	given := must.Get(run.Given(t.Context(), 1, 2))
	if len(given) != 2 || Values(given[0]).Swept().String() != "a=9" || given[1][1].Value != graph.Int(7) || given[1][0].Array.Len() != 3 {
		t.Errorf("got %+v", given)
	}
	if _, err := run.Given(t.Context(), 2, 2); !errors.As(err, new(*InvalidError)) {
		t.Errorf("past the last job: %v", err)
	}
}
