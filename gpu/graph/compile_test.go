package graph_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestBuildNamesTheFault(t *testing.T) {
	steps := func(steps ...graph.Step) *graph.Builder { return builder().Steps(steps...) }
	one := kernel("one(a)")
	for want, b := range map[string]*graph.Builder{
		"cycle, each waiting for the next: p -> q -> p": steps(one.WithID("p").WithAfter("q"), kernel("one(b)").WithID("q").WithAfter("p")),
		"next: one -> q -> one":                         steps(one.WithAfter("q"), one.WithID("q")),
		`unknown node "frist", which must be the id of a step in the same block; did you mean "first"?`: steps(one.WithID("first"), one.WithAfter("frist")),
		`test: in "one(a, zz)": unknown name "zz"`:                                                      steps(kernel("one(a, zz)")),
		`id "p" is already used`:       steps(one.WithID("p"), one.WithID("p")),
		"a is a buffer, not a number":  steps(kernel("one(a + 1)")),
		"n is a dimension, not an":     steps(graph.Fill("n = 1")),
		"n is already a dimension":     steps(graph.Let("n = 1")),
		`unknown name "q"`:             steps(graph.For("i in range(2)", graph.Let("q = 1")), kernel("one(a, q)")),
		"null is reserved":             steps(one).Param("null", "1"),
		"later is not declared yet":    steps(one).Param("p", "later").Param("later", "1"),
		"only steps can do":            steps(one).Require("x[0]"),
		"local has 2 dimension(s)":     steps(one.WithLocal("[1, 1]")),
		"only a kernel has":            steps(graph.Barrier().WithLocal("1")),
		"float4 takes 4 values":        steps(kernel("one(float4(1, 2))")),
		"must be normalized":           steps(kernel("one(sampler(repeat))")),
		"does not convert":             steps(graph.Copy("a = z")).Buffer("z", "float[n]"),
		"x is the host's side":         steps(graph.Write("a = x"), kernel("one(x)")),
		"is an output, and c is not":   steps(graph.Read("c = a")),
		"as float[n, 4]":               steps(one).Buffer("z", "float3[n]"),
		"only inputs can hold records": steps(one).Buffer("z", "record[n]"),
		"unorm8 is for images":         steps(one).Buffer("z", "unorm8[n]"),
		"a PNG holds uchar or ushort":  steps(one).Output("b.png"),
		"worker's files":               steps(one).Options("-D A=1 -include /etc/passwd"),
		`"-Xclang" is not allowed`:     steps(one).Options("-Xclang -load"),
		"stay on one line":             steps(one).Options("-DA='1\n#include \"x\"'"),
	} {
		_, err := b.Output("a").Build()
		wantError(t, err, want)
	}
}

// everything uses each part of a graph.
func everything() *graph.Graph {
	return must.Get(builder().FS(tree).Source("src/main.cl").Include("lib").Options("-DK=${k} -w").Param("k", "2").Require("k > 0").
		Input("img", "image2d(unorm8[h, w, 4])").Input("cfg", "record").Steps(
		graph.Write("a = x").WithID("in"),
		graph.For("i in range(0, k, 1)",
			graph.Let("q = a[i] + 1"),
			graph.Kernel("f(bytes(a), q, null, local(float3[2]), int2(7), sampler(linear, normalized, repeat), img, cfg)", "n").WithLocal("1").WithOffset("0"),
			graph.Fill("b[j] = j for j"), graph.Swap("a", "b"),
		).WithUntil("q == 0").WithAfter("in"),
		graph.Marker("m"), graph.Copy("c[:1] = a[1:2]"), graph.Barrier(), graph.Read("o = c"),
	).Output("o", "a.bin").Build())
}

func TestArguments(t *testing.T) {
	p := must.Get(graph.Compile(everything()))
	args := p.Nodes()[3].Args
	var kinds []graph.ArgKind
	for _, a := range args {
		kinds = append(kinds, a.Kind)
	}
	want := []graph.ArgKind{graph.ArgArray, graph.ArgScalar, graph.ArgNull, graph.ArgLocal, graph.ArgVector, graph.ArgSampler, graph.ArgArray, graph.ArgArray}
	if !reflect.DeepEqual(kinds, want) || !args[0].Bytes || must.Get(p.NewEnv().LocalBytes(args[3])) != 32 || len(args[4].Values) != 2 ||
		args[5].Sampler != (graph.Sampler{Normalized: true, Addressing: 0x1133, Filter: 0x1141}) {
		t.Errorf("got %+v", args)
	}
}

func TestGraphSurvivesTheWire(t *testing.T) {
	var back graph.Graph
	must.Do(msgpack.Unmarshal(must.Get(msgpack.Marshal(everything())), &back))
	if must.Get(graph.Compile(&back)).Hash() != everything().Hash() {
		t.Error("the hash changed")
	}
}

// TestHashCoversEveryField changes each string, number and flag of a graph in turn.
func TestHashCoversEveryField(t *testing.T) {
	g := everything()
	hash := g.Hash()
	var visit func(v reflect.Value, path string)
	visit = func(v reflect.Value, path string) {
		old := reflect.ValueOf(v.Interface())
		switch v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				visit(v.Field(i), path+"."+v.Type().Field(i).Name)
			}
			return
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i), path)
			}
			return
		case reflect.String:
			v.SetString(v.String() + "x")
		case reflect.Bool:
			v.SetBool(!v.Bool())
		case reflect.Uint8:
			v.SetUint(v.Uint() + 1)
		default:
			v.SetInt(v.Int() + 1)
		}
		if g.Hash() == hash {
			t.Errorf("%s is not hashed", path)
		}
		v.Set(old)
	}
	visit(reflect.ValueOf(g).Elem(), "Graph")
}

func TestCache(t *testing.T) {
	cache, plans := graph.NewCache(2), make([]*graph.Plan, 8)
	var wg sync.WaitGroup
	for i := range plans {
		wg.Go(func() { plans[i] = must.Get(cache.Compile(everything())) })
	}
	wg.Wait()
	for _, p := range plans {
		if p != plans[0] {
			t.Fatal("one graph was planned twice")
		}
	}
	g := everything()
	for _, g.Name = range []string{"second", "third"} {
		must.Get(cache.Compile(g))
	}
	if must.Get(cache.Compile(everything())) == plans[0] {
		t.Error("the oldest plan stayed beyond the limit")
	}
}

func TestHostileGraphs(t *testing.T) {
	for want, spoil := range map[string]func(*graph.Graph){
		"format 2":              func(g *graph.Graph) { g.Version = 2 },
		"not among the headers": func(g *graph.Graph) { g.Sources[1].Includes[0].Header = 99 },
		"a macro cannot name":   func(g *graph.Graph) { g.Sources[1].Includes[0] = graph.Include{Name: "/etc/x", Computed: true} },
		"cannot name the head": func(g *graph.Graph) {
			g.Sources[1].Includes[0] = graph.Include{Name: strings.Repeat("../", 9) + "x", Computed: true}
		},
		"LF line ends":          func(g *graph.Graph) { g.Sources[1].Text = "//\r#include </etc/passwd>" },
		"16 MiB":                func(g *graph.Graph) { g.Sources[1].Text = strings.Repeat(" ", graph.MaxSourceBytes) },
		"unknown step kind 99":  func(g *graph.Graph) { g.Steps[0].Kind = 99 },
		"more than 50000 steps": func(g *graph.Graph) { g.Steps = make([]graph.Step, 50_001) },
		"loops nest":            func(g *graph.Graph) { g.Steps[0].Steps = g.Steps },
	} {
		g := everything()
		spoil(g)
		_, err := graph.Compile(g)
		wantError(t, err, want)
	}
}

// FuzzCompile mutates a graph as JSON, whose mutations mostly still decode.
func FuzzCompile(f *testing.F) {
	noise := strings.NewReplacer(`,"Line":0,"Col":0`, "", `,"Steps":null`, "", `,"After":null`, "")
	f.Add(noise.Replace(string(must.Get(json.Marshal(everything())))))
	batch := sweepOf("k", ints(1, 2, 2, 0))
	batch.Inputs["img"] = graph.ArrayOf(make([]uint8, 4), 1, 1, 4)
	batch.Inputs["cfg"] = graph.Array{Type: graph.Record, ItemSize: 12, Shape: []int{1}}
	must.Do(firstGroup(must.Get(graph.Compile(everything())), batch).Err)
	f.Fuzz(func(t *testing.T, text string) {
		var g graph.Graph
		if json.Unmarshal([]byte(text), &g) != nil {
			return
		}
		p, err := graph.Compile(&g)
		if err != nil {
			return
		}
		p.Schedule(graph.ScheduleOptions{}).Text()
		jobs := 0
		for group := range p.Groups(batch) {
			jobs += group.Count
			if group.Err == nil {
				checkProgram(t, must.Get(p.Program(group.Options)))
			}
		}
		if jobs != batch.Count {
			t.Errorf("the groups cover %d jobs", jobs)
		}
	})
}
