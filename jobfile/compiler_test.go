package jobfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// TestHeadersReachARealCompiler builds after the user's files are gone. The one
// fault comes last, and only if every header before it was the right one.
func TestHeadersReachARealCompiler(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"job/j.yaml": "source: [one/a.cl, twö/b.cl]\ninclude: my lib\noptions: -DSIZE=3\nbuffers:\n  y: int[1]\nsteps: [fill: y = 1]\noutputs: y\n",
		"job/one/a.cl": "\ufeff#include \"config.h\" // caf\xe9\r\n#include <once.h>\r\n#include <once.h>\r\n" +
			"#ifdef __cplusplus\r\n#include <stdexcept>\r\n#include \"/usr/include/x.h\"\r\n#endif\r\n",
		"job/one/config.h":   "#define ONE 1",
		"job/twö/config.h":   "#define TWO 2",
		"job/my lib/once.h":  "#pragma once\n#include \"cycle.h\"\nstruct once { int a; };\n",
		"job/my lib/cycle.h": "#ifndef CYCLE\n#define CYCLE\n#include \"once.h\"\n#endif\n",
		"job/twö/b.cl":       "#include \"config.h\"\n#define STR(x) #x\n#include STR(../../up/last.h)\n",
		"up/last.h":          "#if ONE + TWO == SIZE\n#include \"../job/my lib/once.h\"\nconstant int x = missing;\n#endif\n",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	user, worker := filepath.Join(t.TempDir(), "user"), t.TempDir()
	must.Succeed(t, os.CopyFS(user, files))
	g := must.Get(Load(filepath.Join(user, "job/j.yaml")))
	program := must.Get(must.Get(graph.Compile(g)).Program(g.Options.Text))
	clear(files)
	for _, h := range program.Headers {
		files[h.Path] = &fstest.MapFile{Data: []byte(h.Text)}
	}
	must.Succeed(t, errors.Join(os.RemoveAll(user), os.CopyFS(worker, files)))
	device := must.Get(opencl.OpenBest(opencl.Options{}))
	defer device.Close()
	_, err := device.Build(t.Context(), opencl.Source{Code: program.Text, Options: "-I " + worker + "/" + program.Dir})
	fault, ok := errors.AsType[*opencl.BuildError](err)
	if !ok || !strings.Contains(fault.Log, "../up/last.h:3:") || strings.Count(fault.Log, "error:") != 1 {
		t.Errorf("want one error, at ../up/last.h:3; got %v", err)
	}
}
