package graph_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// builder declares the inputs x and y and the buffers a to f, all long[n].
func builder() *graph.Builder {
	b := graph.New("test").Code("").Input("x", "long[n]").Input("y", "long[n]")
	for _, name := range "abcdef" {
		b.Buffer(string(name), "long[n]")
	}
	return b
}

func plan(b *graph.Builder) *graph.Plan { return must.Get(graph.Compile(must.Get(b.Build()))) }

func kernel(call string) graph.Step { return graph.Kernel(call, "n") }

func oneJob() graph.Batch {
	return graph.Batch{Count: 1, Inputs: map[string]graph.Array{"x": graph.ArrayOf([]int64{1, 2, 3, 4}), "y": graph.ArrayOf([]int64{5, 6, 7, 8})}}
}

func randomSteps(t *rapid.T, depth int, names *int) (steps []graph.Step) {
	scalar := "1"
	for range rapid.IntRange(1, 12>>depth).Draw(t, "steps") {
		v := rapid.Permutation(strings.Split("xyabcdef", "")).Draw(t, "arrays")
		*names++
		name := fmt.Sprint("v", *names)
		choices := [][]graph.Step{
			{kernel(fmt.Sprintf("two(%s, %s, %s)", v[0], v[1], scalar))},
			{kernel(fmt.Sprintf("three(%s, %s, %s)", v[0], v[1], v[2]))},
			{kernel(fmt.Sprintf("one(%s, %s[0])", v[0], v[1]))},
			{graph.Kernel(fmt.Sprintf("both(%s, %s)", v[0], v[1]), scalar+" % 2")},
			{graph.Fill(v[0] + " = " + scalar)},
			{graph.Fill(v[0] + "[i] = i + 7 for i")},
			{graph.Fill(v[0] + "[0:1] = 3"), graph.Fill(v[0] + "[1:3] = 3")},
			{graph.Fill(v[0] + "[0:1] = 3"), graph.Fill(v[0] + "[1:3] = 4")},
			{graph.Copy(v[0] + "[:1] = " + v[1] + "[:1]"), graph.Copy(v[0] + "[1:2] = " + v[1] + "[2:3]")},
			{graph.Copy(v[0] + " = " + v[1])},
			{graph.Copy(v[0] + "[:1] = " + v[1] + "[1:2]"), graph.Copy(v[0] + "[1:3] = " + v[1] + "[2:]")},
			{graph.Swap(v[0], v[1])},
			{graph.Barrier()},
			{graph.Marker(name), kernel("one(" + v[0] + ")").WithAfter(name)},
			{graph.Let(name + " = " + v[0] + "[1] + 1")},
			{graph.Let(name + " = 2")},
		}
		i := rapid.IntRange(0, len(choices)+1).Draw(t, "kind")
		if i >= len(choices) && depth < 2 {
			loop := graph.For(fmt.Sprintf("%s in range(%d)", name, rapid.IntRange(0, 3).Draw(t, "passes")), randomSteps(t, depth+1, names)...)
			if i > len(choices) {
				loop = loop.WithUntil(v[0] + "[0] % 3 == 0")
			}
			steps = append(steps, loop)
			continue
		}
		steps = append(steps, choices[i%len(choices)]...)
		if steps[len(steps)-1].Kind == graph.StepLet {
			scalar = name
		}
	}
	return steps
}

func TestSchedulesMeanTopToBottom(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		outputs := rapid.SliceOfNDistinct(rapid.SampledFrom(strings.Split("fedcbax", "")), 1, 4, rapid.ID).Draw(t, "outputs")
		p := plan(builder().Steps(randomSteps(t, 0, new(int))...).Output(outputs...))
		want := simulate(p, topToBottom(p), oneJob(), 4, 0)
		for _, opts := range []graph.ScheduleOptions{{}, {ReadOnly: access}, {ReadOnly: access, Queues: 2}, {ReadOnly: access, Queues: 1}, {ReadOnly: access, NoReuse: true}} {
			s := p.Schedule(opts)
			for seed := range uint64(4) {
				if got := simulate(p, s, oneJob(), 4, seed); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %v, want %v from\n%s", got, want, s.Text())
				}
			}
		}
	})
}

func TestPasses(t *testing.T) {
	for name, c := range map[string]struct {
		b    *graph.Builder
		want []string
	}{
		"readers run side by side": {
			builder().Steps(kernel("two(x, a)"), kernel("two(x, b)"), kernel("three(a, b, c)")).Output("c"),
			[]string{"two(x, b)  (global n; queue 1)", "three(a, b, c)  (global n; queue 0; after #0, #1)"},
		},
		"dead work goes": {
			builder().Steps(kernel("two(y, b)"), graph.Fill("a = 1"), graph.Copy("a = x"), graph.For("i in range(9)", kernel("two(a, c)"))).Output("a"),
			[]string{"1 step(s)", "dropped kernel two(y, b)", "dropped fill a = 1", "dropped for", "y: long[n]  (unused)"},
		},
		"printf is not dead": {
			builder().Code(`printf("")`).Steps(kernel("two(y, b)")).Output("a"), []string{"#0 kernel two(y, b)"},
		},
		"transfers are joined": {
			builder().Steps(graph.Write("a[:1] = x[:1]"), graph.Write("a[1:2] = x[1:2]"), graph.Write("a[2:] = x[2:]")).Output("a"),
			[]string{"#0 write a[:] = x[:]  (queue 0)\noutput"},
		},
		"storage is reused": {
			builder().Steps(kernel("two(x, a)"), kernel("two(a, b)"), kernel("two(b, c)"), kernel("two(c, d)")).Output("d"),
			[]string{"c: long[n]  (reuses a)", "d: long[n]  (reuses b)"},
		},
		"an added dependency moves a step": {
			builder().Steps(kernel("one(a)").WithAfter("late"), kernel("one(b)").WithID("late")).Output("a"),
			[]string{"#0 late: kernel one(b)", "#1 kernel one(a)  (global n; queue 0; after #0)"},
		},
		"a barrier orders all": {
			builder().Steps(kernel("one(a)"), kernel("one(b)"), graph.Barrier(), kernel("one(c)")).Output("a", "b", "c"),
			[]string{"#2 barrier  (queue 0; after #0, #1)", "one(c)  (global n; queue 0; after #2)"},
		},
	} {
		text := plan(c.b).Schedule(graph.ScheduleOptions{ReadOnly: access}).Text()
		for _, want := range c.want {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %q in\n%s", name, want, text)
			}
		}
	}
}

func TestWriteAndReadHappenInPlace(t *testing.T) {
	p := plan(builder().Steps(graph.Write("a = x"), graph.Read("before = a"), graph.Fill("a[0] = 9"), graph.Read("b[1:3] = a[:2]")).Output("before", "b"))
	got := simulate(p, p.Schedule(graph.ScheduleOptions{}), oneJob(), 4, 1)
	if want := [][]int64{{1, 2, 3, 4}, {0, 9, 2, 0}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMermaidKeepsTextAsText(t *testing.T) {
	got := plan(builder().Steps(graph.For("i in range(2)", kernel("one(a, 1 < 2)").WithID(`"]<b>`)), graph.Copy("b = a")).Output("b")).Schedule(graph.ScheduleOptions{}).Mermaid()
	want := `flowchart TD
  subgraph n0["for i in range(2)"]
    n1["#34;]#60;b#62;: kernel one(a, 1 #60; 2)<br>queue 0"]
  end
  n2["copy b = a<br>queue 0"]
  n0 --> n2
`
	if got != want {
		t.Errorf("got:\n%s", got)
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, steps := range []int{1_000, 10_000} {
		build := builder().Output("a")
		for i := range steps / 2 {
			name := fmt.Sprint("t", i)
			build.Buffer(name, "long[n]").Steps(kernel("two(x, "+name+")"), kernel("two("+name+", a)"))
		}
		g := must.Get(build.Build())
		b.Run(fmt.Sprint(steps), func(b *testing.B) {
			for b.Loop() {
				must.Get(graph.Compile(g)).Schedule(graph.ScheduleOptions{ReadOnly: access})
			}
		})
	}
}
