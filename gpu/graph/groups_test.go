package graph_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func ints(values ...int64) (column []graph.Value) {
	for _, v := range values {
		column = append(column, graph.Int(v))
	}
	return column
}

func sweepOf(name string, column []graph.Value) graph.Batch {
	b := oneJob()
	b.Count, b.Params = len(column), map[string][]graph.Value{name: column}
	return b
}

func firstGroup(p *graph.Plan, b graph.Batch) graph.Group { return slices.Collect(p.Groups(b))[0] }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestGroupsCutWhereJobsDiffer(t *testing.T) {
	base := func(steps ...graph.Step) *graph.Builder {
		return builder().Param("k", "").Param("half", "int(k / 2)").Steps(kernel("one(a, k)")).Steps(steps...).Output("a")
	}
	for _, c := range []struct {
		want string
		b    *graph.Builder
	}{
		{"6", base(kernel("one(a, k * 2, float2(k, 0))"), graph.Fill("a = k"), graph.Let("q = k"), kernel("one(a, q)"))},
		{"6", base(graph.Kernel("one(a, local(int[1 + (k > 0)]))", "k + 1"))},
		{"6", base(graph.For("i in range(1000000 + k)", graph.Kernel("one(a)", "1 + (i == 500000) * k")))},
		{"2 4", base(graph.Kernel("one(a)", "half"))},
		{"3 3", base().Options("-DBIG=${k > 2}")},
		{"4 2", base().Buffer("z", "int[k / 4]")},
		{"5 1", base(graph.For("i in range(k / 5)", kernel("one(a)")))},
		{"6!", base(graph.Fill("a = k"), graph.Fill("a[9] = 1"))},
		{"2! 4", base(graph.Kernel("one(a, 1 / 0)", "k < 2"))},
		{"2 4!", base().Require("k < 2")},
		{"3 1! 2", base(graph.Let("q = k - 3"), kernel("one(a, 1 / q)"))},
		{"4 2!", base(graph.Fill("a[0] = 0"), graph.For("i in range(3)", graph.Let("q = i + 1"), graph.Fill("a = 1 / (q * k < 12)")))},
		{"4 2!", base(graph.Fill("a[k] = 1"))},
		{"4 2!", base(graph.For("i in range(k + 1)", graph.Fill("a[i] = 1")))},
	} {
		var got []string
		for g := range plan(c.b).Groups(sweepOf("k", ints(0, 1, 2, 3, 4, 5))) {
			got = append(got, fmt.Sprint(g.Count)+map[bool]string{true: "!"}[g.Err != nil])
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("got %v, want %s", got, c.want)
		}
	}
}

func TestGroupsAgreeWithLoneJobs(t *testing.T) {
	expression := rapid.SampledFrom([]string{"1", "2", "k", "k / 2", "m", "q", "4 / k", "k - 1", "k > 2"})
	rapid.Check(t, func(t *rapid.T) {
		x := func() string { return expression.Draw(t, "x") }
		p := plan(builder().Param("k", "").Param("m", "k % 2").Buffer("z", "int[1 + m]").Options("-DA=${k / 3}").Steps(
			graph.Let("q = m + 1"),
			graph.For("i in range("+x()+")", graph.Let("r = i + "+x()), graph.Kernel("one(a, 1 / (r - 2))", x()).WithLocal(x())),
			graph.Fill("a[:"+x()+"] = "+x()),
		).Output("a", "z"))
		column := ints(rapid.SliceOfN(rapid.Int64Range(0, 5), 1, 8).Draw(t, "k")...)
		next := 0
		for g := range p.Groups(sweepOf("k", column)) {
			for job := g.First; job < g.First+g.Count; job, next = job+1, next+1 {
				lone := firstGroup(p, sweepOf("k", column[job:job+1]))
				if job != next || (lone.Err == nil) != (g.Err == nil) || lone.Options != g.Options || lone.OutputBytes != g.OutputBytes {
					t.Fatalf("job %d is %+v alone and in %+v", job, lone, g)
				}
			}
		}
		if next != len(column) {
			t.Fatalf("the groups cover %d jobs", next)
		}
	})
}

func TestJobFaults(t *testing.T) {
	for want, step := range map[string]graph.Step{
		"757 is not a multiple of the local size 8; write roundup(757, 8)": graph.Kernel("one(a)", "757").WithLocal("8"),
		"cannot be negative":       graph.Kernel("one(a)", "n - 5"),
		"not a whole number":       graph.Kernel("one(a)", "2.5"),
		"a[2:5] is out of bounds":  graph.Fill("a[2:5] = 0"),
		"a[4] is out of bounds":    graph.Let("q = a[n]"),
		"a[3:5] is out of bounds":  graph.For("i in range(n)", graph.Fill("a[i:i+2] = 0")),
		"overlap":                  graph.Copy("a[0:2] = a[1:3]"),
		"4 elements and the right": graph.Copy("a = b[1:]"),
		"one type and shape":       graph.Swap("a", "z"),
		"step of a range":          graph.For("i in range(0, 1, 0)", graph.Barrier()),
		"300 does not fit uchar":   kernel("one(uchar2(1, 300))"),
		"dropped a remainder":      kernel("one(float2(1 / 3))"),
		"division by zero":         graph.Fill("a[i] = 1 / (i - 3) for i"),
		"local(float[0]) is empty": kernel("one(local(float[0]))"),
	} {
		err := firstGroup(plan(builder().Buffer("z", "long[3]").Steps(step).Output("a")), oneJob()).Err
		wantError(t, err, want)
		if !errors.As(err, new(*graph.Error)) {
			t.Errorf("%v is no *Error", err)
		}
	}
}

func TestBatchFaults(t *testing.T) {
	p := plan(builder().Param("alpha", "0.5").Steps(kernel("one(a)")).Output("a"))
	for want, change := range map[string]func(graph.Batch){
		"y has the shape [1], but it is declared long[n] and n is 4 (n comes from x, of shape [4])": func(b graph.Batch) { b.Inputs["y"] = graph.ArrayOf([]int64{1}) },
		"its data has the shape [2, 2]": func(b graph.Batch) { b.Inputs["y"] = graph.ArrayOf(make([]int64, 4), 2, 2) },
		"its data holds float":          func(b graph.Batch) { b.Inputs["y"] = graph.ArrayOf(make([]float32, 4)) },
		"the input y is missing":        func(b graph.Batch) { delete(b.Inputs, "y") },
		"a is a buffer":                 func(b graph.Batch) { b.Inputs["a"] = b.Inputs["x"] },
		"n is 5":                        func(b graph.Batch) { b.Params["n"] = ints(5) },
		`did you mean "alpha"`:          func(b graph.Batch) { b.Params["alfa"] = ints(5) },
		"3 values for 2 jobs":           func(b graph.Batch) { b.Params["alpha"] = ints(1, 2, 3) },
		"cannot be invalid":             func(b graph.Batch) { b.Params["alpha"] = make([]graph.Value, 1) },
	} {
		b := sweepOf("alpha", ints(1, 2))
		change(b)
		wantError(t, firstGroup(p, b).Err, want)
	}
}

func TestEnvFollowsJobsOfSeveralBatches(t *testing.T) {
	p := plan(builder().Param("k", "1.0").Param("h", "k / 2").Steps(graph.Let("q = h + n"), kernel("one(a, q, n)")).Output("a"))
	swept, lone := firstGroup(p, sweepOf("k", ints(0, 1, 3))), firstGroup(p, sweepOf("k", ints(8)))
	env, args := p.NewEnv(), p.Nodes()[1].Args
	env.Bind([]graph.Job{{Group: &swept, Index: 2}, {Group: &lone}, {Group: &swept, Index: 1}})
	for job := range 3 {
		env.Focus(job)
		must.Do(env.Let(p.Nodes()[0]))
	}
	for job, want := range []float64{5.5, 8, 4.5} {
		env.Focus(job)
		if got := must.Get(env.Eval(args[1].Values[0])).Float(); got != want {
			t.Errorf("job %d has %v, want %v", job, got, want)
		}
	}
	if env.Varies(args[2].Values[0]) {
		t.Error("n varies")
	}
}

func TestANameThatOnlyALaterBatchSweepsVaries(t *testing.T) {
	p := plan(builder().Param("k", "").Steps(kernel("one(a, k)")).Output("a"))
	lone, swept := firstGroup(p, sweepOf("k", ints(5))), firstGroup(p, sweepOf("k", ints(5, 6)))
	env, k := p.NewEnv(), p.Nodes()[0].Args[1].Values[0]
	env.Bind([]graph.Job{{Group: &lone}, {Group: &swept}, {Group: &swept, Index: 1}})
	if !env.Varies(k) {
		t.Error("k is taken to be 5 for all")
	}
}

func TestALoopMakesThePassesOfItsRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.Int64Range(-9, 9)
		start, stop, step := number.Draw(t, "start"), number.Draw(t, "stop"), number.Filter(func(n int64) bool { return n != 0 }).Draw(t, "step")
		want := graph.Loop{Start: start, Step: step}
		for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
			want.Passes++
		}
		p := plan(builder().Steps(graph.For(fmt.Sprintf("i in range(%d, %d, %d)", start, stop, step), kernel("one(a)"))).Output("a"))
		if got := must.Get(p.NewEnv().Loop(p.Nodes()[0])); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestWorkOrdersUnevenJobs(t *testing.T) {
	p := plan(builder().Param("k", "").Steps(graph.Kernel("one(a)", "k")).Output("a"))
	if work := firstGroup(p, sweepOf("k", ints(5, 5, 9, 2))).Work; !slices.Equal(work, []float32{5, 5, 9, 2}) {
		t.Errorf("got %v", work)
	}
	if work := firstGroup(p, sweepOf("k", ints(5, 5))).Work; work != nil {
		t.Errorf("equal jobs have the work %v", work)
	}
}

func TestOptionsAreValidC(t *testing.T) {
	p := plan(builder().Param("k", "").Options("-DA=${k} -DB=${k}f").Steps(kernel("one(a)")).Output("a"))
	for value, want := range map[string]string{
		"0.5":                  "-DA=0.5 -DB=0.5f",
		"inf":                  "-DA=INFINITY -DB=INFINITY",
		"-inf":                 "-DA=-INFINITY -DB=-INFINITY",
		"nan":                  "-DA=NAN -DB=NAN",
		"18446744073709551615": "-DA=18446744073709551615UL -DB=18446744073709551615UL",
		"-9223372036854775808": "-DA=(-9223372036854775807L-1) -DB=(-9223372036854775807L-1)",
	} {
		if got := firstGroup(p, sweepOf("k", []graph.Value{must.Get(graph.ParseValue(value))})).Options; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestShapesKnownInAdvance(t *testing.T) {
	p := plan(graph.New("g").Code("").Param("c", "2 * 2").Param("m", "w + 1").Options("-DM=${m}").
		Input("img", "float[h, w, c]").Input("sq", "int[s, s, 3]").Buffer("o", "int[m]").Steps(graph.Barrier()).Output("o"))
	if got := must.Get(p.RawShape("img", 24, map[string]graph.Value{"h": graph.Int(2)})); !slices.Equal(got, []int{2, 3, 4}) {
		t.Errorf("img has %v", got)
	}
	if got := must.Get(p.RawShape("sq", 75, nil)); !slices.Equal(got, []int{5, 5, 3}) {
		t.Errorf("sq has %v", got)
	}
	_, err := p.RawShape("img", 24, nil)
	wantError(t, err, "leaves w open")
	_, err = p.RawShape("sq", 76, nil)
	wantError(t, err, "76 elements do not fill")
	if n, fixed := p.FixedDim("sq", 2); n != 3 || !fixed {
		t.Errorf("the last axis of sq is %d, %v", n, fixed)
	}
	if want := []string{"img", "m", "w"}; !slices.Equal(p.Outputs()[0].DependsOn, want) || !slices.Equal(p.OptionsDependOn(), want) {
		t.Errorf("o depends on %v and the options on %v", p.Outputs()[0].DependsOn, p.OptionsDependOn())
	}
}

func TestPutIsExactOrRefuses(t *testing.T) {
	var buf [8]byte
	for bits := range 1 << 16 {
		v := graph.Half.Get([]byte{byte(bits), byte(bits >> 8)})
		must.Do(graph.Half.Put(buf[:], v))
		if int(buf[0])|int(buf[1])<<8 != bits && !math.IsNaN(v.Float()) {
			t.Fatalf("the half %#x comes back as %x", bits, buf[:2])
		}
	}
	for _, c := range []struct {
		t        graph.Type
		in, want string
	}{
		{graph.ULong, "18446744073709551615", "18446744073709551615"},
		{graph.Long, "9223372036854775808", ""},
		{graph.UInt32, "-1", ""},
		{graph.Char, "-128", "-128"},
		{graph.Char, "-129", ""},
		{graph.Int32, "1e3", "1000"},
		{graph.Int32, "2.5", ""},
		{graph.Long, "1e17", ""},
		{graph.Float32, "1e39", ""},
		{graph.Float32, "inf", "inf"},
		{graph.Double, "3.14", "3.14"},
		{graph.Half, "2049", "2048.0"},
		{graph.Half, "2051", "2052.0"},
		{graph.Half, "65519", "65504.0"},
		{graph.Half, "65520", ""},
	} {
		if err := c.t.Put(buf[:], must.Get(graph.ParseValue(c.in))); (err != nil) != (c.want == "") || err == nil && c.t.Get(buf[:]).String() != c.want {
			t.Errorf("%s as %s gives %v, %v", c.in, c.t, c.t.Get(buf[:]), err)
		}
	}
}

func BenchmarkGroups(b *testing.B) {
	for name, build := range map[string]*graph.Builder{
		"bare":    builder().Steps(kernel("one(a, k)")),
		"checked": builder().Require("k >= 0").Steps(kernel("one(a, k * 2 + 1)")),
	} {
		p := plan(build.Param("k", "").Output("a"))
		for _, jobs := range []int{1, 1 << 16} {
			column := make([]graph.Value, jobs)
			for i := range column {
				column[i] = graph.Int(int64(i))
			}
			batch := sweepOf("k", column)
			b.Run(fmt.Sprint(name, "/", jobs), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					must.Do(firstGroup(p, batch).Err)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*jobs), "ns/job")
			})
		}
	}
}
