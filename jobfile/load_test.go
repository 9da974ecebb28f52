package jobfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

var kernels = graph.Files{FS: fstest.MapFS{"k.cl": {Data: []byte("kernel void k() {}\n")}, "lib/a.h": {}}}

func parseText(text string) (*graph.Graph, error) { return parse("j.yaml", []byte(text), kernels) }

func TestEverySavedFormGivesOneGraph(t *testing.T) {
	plain := string(must.Get(os.ReadFile("testdata/heat.yaml")))
	want := must.Get(Load("testdata/heat.yaml")).Hash()
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	for name, text := range map[string]string{
		"CRLF":       crlf,
		"CR":         strings.ReplaceAll(plain, "\n", "\r"),
		"BOM":        "\ufeff" + crlf,
		"UTF-16LE":   must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"UTF-16BE":   must.Get(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(plain)),
		"Latin-1":    must.Get(charmap.Windows1252.NewEncoder().String(crlf)),
		"no last LF": strings.TrimSpace(plain),
	} {
		path := filepath.Join(t.TempDir(), "my données", "heat.yaml")
		must.Succeed(t, os.Mkdir(filepath.Dir(path), 0o700))
		must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
		if g, err := Load(path); err != nil || g.Hash() != want {
			t.Errorf("%s gives another graph: %v", name, err)
		}
	}
}

func TestNeeds(t *testing.T) {
	const rest = "\nsource: k.cl\nbuffers: {y: 'int[1]'}\nsteps: [{kernel: k(), global: 1}]\noutputs: [y]\n"
	if g := must.Get(parseText("needs: [gpu, cl_khr_fp64]" + rest)); strings.Join(g.Needs, " ") != "gpu cl_khr_fp64" {
		t.Errorf("the needs are %q", g.Needs)
	}
	if _, err := parseText("needs: [gpu, fp64]" + rest); err == nil || !strings.HasPrefix(err.Error(), "j.yaml:1:14: ") {
		t.Errorf("an unknown need gave %v", err)
	}
}

func TestInlineCodeKeepsItsLine(t *testing.T) {
	program := must.Get(must.Get(graph.Compile(must.Get(Load("testdata/heat.yaml")))).Program(""))
	if !strings.HasPrefix(program.Text, "#line 4 \"heat.yaml\"\nkernel void diffuse") {
		t.Errorf("the compiler gets:\n%s", program.Text)
	}
}

func TestScalarsAreReadAsWritten(t *testing.T) {
	g := must.Get(parseText(`source: k.cl
params: {no: 010, y: 1e3, on: 0x10, range: "!no", type: , true: ~}
buffers:
  n: int[no]
steps:
  - &first {kernel: "k(n)", global: &size [no, on]}
  - {<<: *first, local: *size}
outputs: n, n.BIN
`))
	want := `plan j: 2 step(s) on 1 queue(s)
param   no = 010
param   y = 1e3
param   on = 0x10
param   range = !no
param   type = (required)
param   true = (required)
buffer  n: int[no]
steps
  #0 kernel k(n)  (global no, on; queue 0)
  #1 kernel k(n)  (global no, on; local no, on; queue 0; after #0)
output  n.npy
output  n.bin
`
	if got := must.Get(graph.Compile(g)).Schedule(graph.ScheduleOptions{}).Text(); got != want {
		t.Errorf("got:\n%s", got)
	}
}

const valid = `source: k.cl
params:
  alpha: 0.5
inputs:
  grid: float[n]
steps:
  - kernel: k(grid, alpha)
    global: n
outputs: [grid]
`

var faults = []struct{ old, new, want string }{
	{"params:", "parms:", `j.yaml:2:1: unknown key "parms" in a job file; did you mean "params"?`},
	{"global:", "gloabl:", `j.yaml:8:5: unknown key "gloabl" in a step; did you mean "global"?`},
	{"grid, alpha", "grid, alhpa", `j.yaml:7:21: unknown name "alhpa"; did you mean "alpha"?`},
	{"k(grid, alpha)", `"k(gird)"`, `j.yaml:7:16: unknown name "gird"; did you mean "grid"?`},
	{"k(grid, alpha)", "|\n      k(grid,\n        bad)", `j.yaml:9:9: unknown name "bad"`},
	{"[grid]", "grid, grd", `j.yaml:9:16: unknown name "grd"`},
	{"float[n]", "float32[n]", `j.yaml:5:9: unknown element type "float32"; did you mean "float"?`},
	{"0.5", "0,5", "j.yaml:3:10: 0,5 has a decimal comma; write 0.5"},
	{"\n  alpha: 0.5", " {alpha: 0,5}", "j.yaml:2:19: 0,5 has a decimal comma"},
	{"inputs:", "require: [alpha < 0,25]\ninputs:", "j.yaml:4:21: alpha < 0,25 looks like a decimal comma"},
	{"  alpha", "\talpha", "j.yaml:3:1: a tab indents"},
	{"    global", "\tglobal", "j.yaml:8:1: a tab indents"},
	{"0.5", "! n", "j.yaml:3:10: YAML takes a leading ! for a tag"},
	{"0.5", "!n", "j.yaml:3:10: YAML takes a leading ! for a tag"},
	{"0.5", "&a ! n", "j.yaml:3:10: YAML takes a leading ! for a tag"},
	{"0.5", "!grid[0]", "quotes"},
	{"0.5", "!!float 1", "tag"},
	{"0.5", "1\n  alpha: 2", "j.yaml:4:3: alpha appears twice; the first is on line 3"},
	{"\n  grid: float[n]", " {grid: float[n]}", "put quotes around"},
	{"alpha: 0.5", "alpha:0.5", "j.yaml:3:3: params is written as"},
	{"k.cl", "none.cl", `j.yaml:1:9: there is no file "none.cl"`},
	{"k.cl", "caf\xe9.cl", "save the job file as UTF-8"},
	{"global: n", "global: (n, 2)", "j.yaml:8:15: ( ) holds one value; write sizes without it"},
	{"k(grid, alpha)", "k(None, alpha)", "j.yaml:7:15: there is no None; write null"},
	{"k.cl", "lib", "j.yaml:1:9: lib is not a regular file"},
	{"k.cl", "k.cl\ninclude: [lbi]", `j.yaml:2:11: there is no folder "lbi"`},
	{"k.cl", "k.cl\noptions: -I/etc", "j.yaml:2:10: the option \"-I/etc\" would read a worker's files"},
	{"k.cl", "k.cl\noptions: -DA=${alfa}", `j.yaml:2:16: unknown name "alfa"`},
	{"source: k.cl\n", "", "needs source"},
	{"outputs: [grid]\n", "", "needs outputs"},
	{"    global: n\n", "", "j.yaml:7:13: the kernel k needs a global size"},
	{"    global: n\n", "    global: n\n    local:\n", "local has no value"},
	{"    global: n\n", "    global: n\n    until: 1\n", "until goes with a for"},
	{"    global: n\n", "    fill: grid = 1\n", "both a kernel and a fill"},
	{"  - kernel", "    kernel", "steps is a list"},
	{"[grid]\n", "[grid]\n---\nname: b\n", "j.yaml:11:1: a job file holds one YAML document"},
	{"source", "```yaml\nsource", "Markdown fence"},
	{"source: ", "source:\u00a0", "no-break space"},
	{valid, "# nothing\n", "j.yaml: the job file is empty"},
	{valid, "a\x00b\x00", "NUL bytes"},
}

func TestFaultsNameCauseAndPlace(t *testing.T) {
	must.Get(parseText(valid))
	for _, f := range faults {
		if _, err := parseText(strings.Replace(valid, f.old, f.new, 1)); err == nil || !strings.Contains(err.Error(), f.want) {
			t.Errorf("with %q:\n got %v\nwant %s", f.new, err, f.want)
		}
	}
}

// pastLimits maps a part of each refusal to a job file that earns it.
func pastLimits() map[string]string {
	bomb := "steps:\n- &a0 {fill: y = 0}\n"
	for i := range 9 {
		bomb += fmt.Sprintf("- &a%d {for: i%[1]d in range(2), steps: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return map[string]string{
		"limit of 4 MiB":     valid + strings.Repeat("#", maxFileBytes),
		"separators":         "steps: {" + strings.Repeat("a,", maxIndicators),
		"appears twice":      "steps: {" + strings.Repeat("a,", maxIndicators-9) + "}\nsteps: 1",
		"limit of 64 levels": "steps: " + strings.Repeat("[", 100_000),
		"aliases expand":     bomb,
		"1000000 values":     "params: &p {<<: *p}",
		"loops nest":         "steps: &s [{for: i in range(1), steps: *s}]",
		"200 levels deep":    strings.Replace(valid, "0.5", strings.Repeat("(", 10_000)+"1", 1),
		"for one entry":      strings.Replace(valid, "0.5", strings.Repeat("1+", 1<<20)+"1", 1),
	}
}

func TestLimits(t *testing.T) {
	for want, text := range pastLimits() {
		if _, err := parseText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func BenchmarkRefusal(b *testing.B) {
	for name, text := range pastLimits() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := parseText(text); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	f.Add(string(must.Get(os.ReadFile("testdata/heat.yaml"))))
	for _, fault := range faults {
		f.Add(strings.Replace(valid, fault.old, fault.new, 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, err := parseText(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "j.yaml") && !strings.Contains(text, "include") {
				t.Errorf("the error has no place: %v", err)
			}
			return
		}
		if must.Get(graph.Compile(g)).Schedule(graph.ScheduleOptions{}).Text() == "" {
			t.Error("an accepted job file has no plan")
		}
	})
}
