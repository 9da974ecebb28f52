package buildlog

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/clfleet/clfleet/gpu/graph"
)

func TestRewrite(t *testing.T) {
	const code = "#line 1 \"job.yaml\"\n#define N 4\n#line 10 \"my \\\"own\\\".cl\"\nint a;\nint b;\n"
	headers := []graph.Header{{Path: "clfleet/clfleet-header-0.h", Text: "#line 1 \"lib/a.h\"\n\nint c;\n"}}
	for log, want := range map[string]string{
		"<kernel>:5:3: error: no\nint b;\n": "my \"own\".cl:11:3: error: no\nint b;",
		"In file included from <kernel>:4:\nheaders/ab/clfleet/clfleet-header-0.h:3:1: error: no":                "In file included from my \"own\".cl:10:\nlib/a.h:2:1: error: no",
		"error: a b.cl:3:9 <Spelling=<scratch space>:2:1>: no\nDevice cpu failed to build the program, log: x\n": "a b.cl:3:9: error: no",
		"Compilation started\na.cl:1:2: error: no\nCompilation failed":                                           "a.cl:1:2: error: no",
		"error: a.cl:1:2: no matching function for call to '_cl_sin'":                                            "a.cl:1:2: error: no matching function for call to 'sin'",
		"cannot open file '/sdk/base.h': Permission denied": "cannot open file '/sdk/base.h': Permission denied; " +
			"if it is the driver's, start the worker with --driver-path '/sdk/base.h'",
		"ptxas fatal: caf\xe9": "ptxas fatal: caf?",
	} {
		if got := Rewrite(log, code, headers); got != want {
			t.Errorf("%q became %q, want %q", log, got, want)
		}
	}
	if got := Rewrite(strings.Repeat("x", 10*limit), code, nil); len(got) > limit+100 {
		t.Errorf("a long log kept %d bytes", len(got))
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add("<kernel>:3:1: error: caf\xe9", "#line 7 \"a.cl\"\n\n")
	f.Add("<kernel>:99999999999999999999:1", "#line 99999999999999999999 \"\\\"\n")
	f.Fuzz(func(t *testing.T, log, code string) {
		if got := Rewrite(log, code, nil); !utf8.ValidString(got) {
			t.Errorf("%q is not UTF-8", got)
		}
	})
}
