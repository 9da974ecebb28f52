package graph_test

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func file(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }

var tree = fstest.MapFS{
	"src/main.cl":   file("#include \"a.h\"\n"),
	"src/a.h":       file("#pragma once\n#include <deep.h>\n#include \"a.h\"\n"),
	"src/b.h":       file(""),
	"src/v2.h":      file(""),
	"src/v10.h":     file(""),
	"src/defines.h": file("#define LATE \"b.h\"\n"),
	"lib/deep.h":    file(""),
	"up.h":          file(""),
	"secret.txt":    file("secret"),
}

func withSource(text, options string) *graph.Builder {
	files := maps.Clone(tree)
	files["src/main.cl"] = file(text)
	return builder().FS(files).Source("src/main.cl").Include("lib").Options(options).Steps(graph.Barrier()).Output("a")
}

var includes = []struct{ text, options, want string }{
	{`#include "a.h"`, "", "lib/deep.h src/a.h"},
	{"\ufeff#include \"b.h\" // caf\xe9\r\n", "", "src/b.h"},
	{"#if 0\n /**/ # inc\\\nlude /*\n*/ \"../up.h\"\n#include <stdexcept>\n#endif", "", "up.h"},
	{"/*\n#include \"b.h\"\n*/ // \\\n#include \"b.h\"\n#define LOG \"../secret.txt\"\n#include \"/secret.txt\"", "", ""},
	{"char *s = \"/*\"; // it's\n#include \"b.h\"", "", "src/b.h"},
	{"#ifdef X\n#define H \"b.h\"\n#else\n#define H G\n#endif\n#define G <deep.h>\n#include H", "", "lib/deep.h src/b.h"},
	{"#define S(x) #x\n#define X(x) S(x)\n#define CAT(a, b) a ## b\n#define V(n) CAT(v, n)\n#include X(V(N).h)", "-DN=2", "src/v2.h"},
	{"#define H \"defines.h\"\n#include H\n#include LATE", "", "src/b.h src/defines.h"},
	{"#include A\n#include B", `-DA="b.h" -D B=\"v2.h\"`, "src/b.h src/v2.h"},
	{"#include H", `-DH=\"v${n}.h\"`, "src/v10.h src/v2.h"},
	{"#if __has_include(\"b.h\")\n#endif\n#define H H\n#include H", "", "src/b.h"},
}

func TestOnlyReachedHeadersTravel(t *testing.T) {
	for _, c := range includes {
		var got []string
		for _, h := range must.Get(withSource(c.text, c.options).Build()).Headers {
			got = append(got, h.Name)
		}
		slices.Sort(got)
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q sends %v, want %s", c.text, got, c.want)
		}
	}
}

func TestMacroBombIsRefused(t *testing.T) {
	var text strings.Builder
	for i := range 40 {
		fmt.Fprintf(&text, "#define M%d M%d M%[2]d\n", i, i+1)
	}
	_, err := withSource(text.String()+"#include M0", "").Build()
	wantError(t, err, "too many ways")
}

func TestProgramText(t *testing.T) {
	p := plan(withSource("#include \\\n \"/etc/passwd\"\n%:include <../../x>\n#include <stddef.h>\nint x;", ""))
	program := must.Get(p.Program(`-DT="unsigned int" -w -D F -UG -DS="a -I/etc"`))
	for _, want := range []string{"#define T unsigned int\n", "#define F 1\n", "#undef G\n", "#line 1 \"src/main.cl\"\n#error", "job\"\n\n#error", "\n#include <stddef.h>\nint x;"} {
		if !strings.Contains(program.Text, want) || program.Options != "-w" {
			t.Errorf("no %q in %q, or the options are %q", want, program.Text, program.Options)
		}
	}
}

func TestEditedHeaderChangesTheText(t *testing.T) {
	g := must.Get(withSource(`#include "a.h"`, "").Build())
	before := must.Get(must.Get(graph.Compile(g)).Program(""))
	g.Headers[1].Text = "int edited;"
	if after := must.Get(must.Get(graph.Compile(g)).Program("")); after.Text == before.Text || after.Hash == before.Hash {
		t.Error("a driver's cache would not see the edit")
	}
}

func checkProgram(t *testing.T, p graph.Program) {
	t.Helper()
	for _, h := range p.Headers {
		if !fs.ValidPath(strings.ToValidUTF8(h.Path, "x")) {
			t.Errorf("the header %q leaves its folder", h.Path)
		}
	}
}

func FuzzIncludes(f *testing.F) {
	for _, c := range includes {
		f.Add(c.text, c.options)
	}
	f.Fuzz(func(t *testing.T, text, options string) {
		g, err := withSource(text, options).Build()
		if err != nil {
			return
		}
		program := must.Get(must.Get(graph.Compile(g)).Program(""))
		checkProgram(t, program)
		if len(g.Headers) == 0 && strings.Count(program.Text, "\n") != 6+strings.Count(g.Sources[1].Text, "\n") {
			t.Errorf("lines moved: %q", program.Text)
		}
	})
}
