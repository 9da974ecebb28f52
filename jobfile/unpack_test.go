package jobfile

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// reload unpacks a graph, and reads the files back.
func reload(t *testing.T, g *graph.Graph) *graph.Graph {
	t.Helper()
	files, jobFile, err := Unpack(g)
	must.Succeed(t, err)
	folder := fstest.MapFS{}
	for name, text := range files {
		if !filepath.IsLocal(name) {
			t.Fatalf("%s is outside the folder", name)
		}
		folder[name] = &fstest.MapFile{Data: []byte(text)}
	}
	again, err := parse("job.yaml", []byte(files[jobFile]), graph.Files{FS: folder, Dir: path.Dir(jobFile)})
	if err != nil {
		t.Fatalf("%v\n%s", err, files[jobFile])
	}
	return again
}

func TestUnpackedExamplesHaveTheSameSteps(t *testing.T) {
	paths := must.Get(filepath.Glob("../examples/*/*.yaml"))
	for _, path := range append(paths, "testdata/heat.yaml") {
		g := must.Get(Load(path))
		again := reload(t, g)
		steps := func(g *graph.Graph) string {
			return must.Get(graph.Compile(g)).Schedule(graph.ScheduleOptions{}).Text()
		}
		sameText := func(a, b graph.Source) bool { return a.Text == b.Text }
		if steps(again) != steps(g) || !slices.EqualFunc(again.Sources, g.Sources, sameText) || len(again.Headers) < len(g.Headers) {
			t.Errorf("%s became\n%s\nfrom\n%s", path, steps(again), steps(g))
		}
	}
}

func TestUnpackKeepsHeadersInReachAndInTheFolder(t *testing.T) {
	folder := fstest.MapFS{
		"lab/common/up.h": {Data: []byte("#include <lib.h>\n// up")},
		"lab/lib/lib.h":   {Data: []byte("// lib")},
		"lab/work/k.cl":   {Data: []byte(`#include "../common/up.h"`)},
	}
	const job = "source: k.cl\ninclude: ../lib\ncode: '#include \"lib.h\"'\nparams: {a: , on: 1}\nrequire: ['!(a < 0)', 'where(a > 1, on, 1)']\n" +
		"buffers: {y: 'int[1]'}\nsteps: [{kernel: k(y), global: 1}]\noutputs: [y]"
	again := reload(t, must.Get(parse("j.yaml", []byte(job), graph.Files{FS: folder, Dir: "lab/work"})))
	var headers strings.Builder
	for _, h := range again.Headers {
		headers.WriteString(h.Text)
	}
	if strings.Count(headers.String(), "// lib") != 1 || strings.Count(headers.String(), "// up") != 1 || again.Require[0].Text != "!(a < 0)" {
		t.Errorf("got %+v", again)
	}

	again.Sources[0].Name = "/etc/../../k.cl"
	built := must.Get(graph.New("built").Code("kernel void k() {}").Code("").Input("x", "int[4]").Buffer("y", "int[4]").
		Steps(graph.Write("y = x"), graph.Barrier(), graph.Kernel("k(y)", "4"), graph.Read("z = y")).Output("z").Build())
	for _, g := range []*graph.Graph{again, built} {
		if got := reload(t, g); len(got.Sources) != 2 || len(got.Outputs) != 1 {
			t.Errorf("got %+v", got)
		}
	}
}
