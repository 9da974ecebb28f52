package sweep

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// planOf has the params a and b, and inputs given as "name: type[shape]".
func planOf(inputs ...string) *graph.Plan {
	b := graph.New("test").Code("kernel void f() {}").Param("a", "1").Param("b", "1").Buffer("out", "float[1]")
	for _, input := range inputs {
		name, decl, _ := strings.Cut(input, ": ")
		b = b.Input(name, decl)
	}
	return must.Get(graph.Compile(must.Get(b.Steps(graph.Kernel("f(out, a, b)", "1")).Output("out").Build())))
}

// command splits a command line at its spaces.
func command(line string) []Assignment {
	var all []Assignment
	mode := Set
	for word := range strings.FieldsSeq(line) {
		if i := slices.Index([]string{Each: "--each", Grid: "--grid", Rows: "--rows"}, word); i > 0 {
			mode = Mode(i)
		} else {
			all, mode = append(all, Assignment{Mode: mode, Text: word}), Set
		}
	}
	return all
}

func save[T graph.Element](name string, data []T, shape ...int) {
	a := graph.ArrayOf(data, shape...)
	var file bytes.Buffer
	err := errors.Join(
		arrayfile.Output{Format: strings.ToLower(filepath.Ext(name)[1:])}.Write(&file, a, bytes.NewReader(a.Data)),
		os.MkdirAll(filepath.Dir(name), 0o700),
		os.WriteFile(name, file.Bytes(), 0o600))
	must.Do(err)
}

func samples(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"v/b.npy", "v/a10.npy", "v/a9.npy", "v/Z.NPY", "v/._a9.npy", "w/1.npy", "w/2.npy", "w/3.npy", "odd[1].npy", "run[1]{a}/x.npy"} {
		save(name, []float64{1, 2, 3})
	}
	save("empty.npy", []float32{}, 0, 3)
	save("m.npy", make([]float32, 6), 2, 3)
	save("m.bin", make([]float32, 12))
	save("r/1.bin", make([]float32, 12))
	save("r/2.bin", make([]float32, 12))
	save("bad/1.npy", make([]float32, 6), 2, 3)
	save("bad/2.npy", make([]float32, 3))
	save("bad/3.bmp", []byte{1})
	save("rgb.png", make([]byte, 18), 2, 3, 3)
}

func TestJobsAndShapes(t *testing.T) {
	samples(t)
	vector, matrix := planOf("x: float[n]"), planOf("x: float[h, w]")
	for _, c := range []struct {
		plan *graph.Plan
		line string
		jobs int64
		want string // the first job's a, and the shapes of x
	}{
		{planOf(), "a=18446744073709551615", 1, "18446744073709551615"},
		{planOf(), "--each a=1,2.5,-3", 3, "1.0"},
		{planOf(), "--each a=-5..4 --each b=1..10", 10, "-5"},
		{planOf(), "--grid a=3.5..4/1000 --grid b=1..1000", 1e6, "3.5"},
		{planOf(), "--each a=18446744073709551614..18446744073709551615", 2, "18446744073709551614"},
		{planOf(), "--grid a=v/b.npy --each b=01,02", 6, "1.0"},
		{vector, "a=1 x=odd[1].npy", 1, "1 [3]"},
		{vector, "a=1 --each x=run[1]{a}/*.npy", 1, "1 [3]"},
		{vector, "a=1 --each x=m.npy", 2, "1 [3] [3]"},
		{vector, "a=1 --each x=**/[12].bin", 2, "1 [12] [12]"},
		{matrix, "a=1 x=m.bin w=4", 1, "1 [3 4]"},
		{matrix, "a=1 --each x=m.bin h=2 w=3", 2, "1 [2 3] [2 3]"},
		{matrix, "a=1 --each x=r/*.bin --each w=3..4", 2, "1 [4 3] [3 4]"},
		{planOf("x: float[h, w]", "row: float[w]"), "a=1 x=m.bin row=v/b.npy", 1, "1 [4 3]"},
		{planOf("x: uchar[h, w, 4]"), "a=1 --each x=rgb.png", 1, "1 [2 3 4]"},
	} {
		t.Run(c.line, func(t *testing.T) {
			s, err := Parse(c.plan, command(c.line))
			must.Succeed(t, err)
			if summary, err := s.Spec.Check(); err != nil || summary.Jobs != c.jobs || s.Jobs != c.jobs {
				t.Fatalf("got %d and %d jobs, and %v", summary.Jobs, s.Jobs, err)
			}
			got := must.Get(s.Spec.Sample()).Params["a"][0].String()
			for _, col := range must.Get(parseColumns("", c.plan, command(c.line))) {
				for i := int64(0); col.Name == "x" && i < col.files.Len(); i++ {
					a, _ := col.files.Describe(i)
					got += fmt.Sprint(" ", a.Shape)
				}
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestFaultsNameTheirCause(t *testing.T) {
	samples(t)
	plan := planOf("x: float[n]", "img: float[h, w]", "p: float[k, 4]")
	for line, want := range map[string][]string{
		"a=0,5":                      {"a=0,5", "comma"},
		"a=1..5":                     {"use --each a=1..5"},
		"--each a=1,000":             {"thousands comma"},
		"--each a=0,5;1,5":           {"part the values with commas"},
		"--each a=1, 2, 3":           {"without spaces"},
		"--each a=0.5..2":            {"0.5..2/100"},
		"--each a=5..1":              {"1..5"},
		"--each a=1...5":             {"two dots"},
		"--each a=0..1/0":            {"positive integer"},
		"--each a=m.npy":             {"[2, 3]", "one dimension"},
		"--each a=1,2 --each b=1..3": {"a has 2, b has 3"},
		"--grid a=1..9999999999 --grid b=1..9999999999": {"more jobs than the limit"},
		"imgs=m.npy":                  {"imgs", "img"},
		"a= b=x":                      {"a= has no value", "b=x"},
		"x=m.npy":                     {"m.npy: it has the shape [2, 3], but x is float[n]", "--each x=m.npy"},
		"p=m.npy":                     {"[2, 3], but p is float[k, 4]"},
		"x=absent.npy":                {"absent.npy: no such file"},
		"x=v":                         {"is a folder"},
		"img=m.bin":                   {"m.bin", "give it as NAME=VALUE"},
		"--each x=m.bin":              {"every dimension of x must be given"},
		"--each x=m.bin n=5":          {"12 elements are not a whole number"},
		"--each x=v/b.npy":            {"one more axis"},
		"--each x=empty.npy":          {"no jobs"},
		"--each img=rgb.png":          {"it is RGB"},
		"--each x=v/*.png":            {"matches no files"},
		"--each x=v/[.npy":            {"unclosed"},
		"--each x=v/b.npy v/a9.npy":   {"the shell expanded", "'NAME=v/*.npy'"},
		"--each x=v/b.npy x=v/a9.npy": {"given twice", "the shell expanded"},
		"--each x=bad/* img=v/b.npy":  {"bad/1.npy: ", "bad/3.bmp: ", "v/b.npy: "},
	} {
		_, err := Parse(plan, command(line))
		for _, part := range want {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%s: got %v, want %q in it", line, err, part)
			}
		}
	}
}

func TestPatternsAreSortedNaturallyAndNotesAreMerged(t *testing.T) {
	samples(t)
	s := must.Get(Parse(planOf("x: float[n]", "y: double[n]"), command("--each x=v/[aZ]* --each y=w/?.npy")))
	if want := []string{"v/Z.NPY", "v/a9.npy", "v/a10.npy", "w/1.npy", "w/2.npy", "w/3.npy"}; !slices.Equal(s.Files, want) {
		t.Errorf("got %q", s.Files)
	}
	if len(s.Notes) != 3 || s.Notes[0] != "v/Z.NPY and 2 more: float64 is converted to float for x" || !strings.Contains(s.Notes[2], "stems differ") {
		t.Errorf("got %q", s.Notes)
	}
	if s := must.Get(Parse(planOf("x: float[n]"), command("--each x=v/*"))); s.Jobs != 4 {
		t.Errorf("the hidden file is among %q", s.Files)
	}
}

func TestAnIntegerThatAFloatParamRoundsIsNoted(t *testing.T) {
	t.Chdir(t.TempDir())
	save("t.npy", []int64{1 << 53, 1<<53 + 1})
	const rounded = "t has a float default, so 9007199254740993 arrives as 9007199254740992; an integer default keeps every digit"
	for _, c := range []struct{ fallback, line, want string }{
		{"0.0", "--each t=t.npy", rounded},
		{"0.0", "t=9007199254740993", rounded},
		{"0.0", "t=t.npy[0]", ""},
		{"0", "--each t=t.npy", ""},
	} {
		g := must.Get(graph.New("test").Param("t", c.fallback).Buffer("y", "double[1]").Steps(graph.Fill("y = t")).Output("y").Build())
		s := must.Get(Parse(must.Get(graph.Compile(g)), command(c.line)))
		if got := strings.Join(s.Notes, "\n"); got != c.want {
			t.Errorf("%s, with the default %s: got the notes %q", c.line, c.fallback, got)
		}
	}
}

func TestFilesStreamInOrderAndStopAtAFault(t *testing.T) {
	t.Chdir(t.TempDir())
	var want []int32
	for i := range 300 {
		n := 1 + i%7
		if i%100 == 50 {
			n = 100_000
		}
		save(fmt.Sprintf("%03d.npy", i), slices.Repeat([]int64{int64(i)}, n))
		want = append(want, slices.Repeat([]int32{int32(i)}, n)...)
	}
	set := must.Get(parseColumns("", planOf("x: int[n]"), command("--each x=*.npy")))[0].files
	var got bytes.Buffer
	if n := must.Get(set.WriteTo(&got)); n != int64(got.Len()) || !bytes.Equal(got.Bytes(), graph.ArrayOf(want).Data) {
		t.Error("the data is not that of the files in order")
	}

	r, closed := io.Pipe()
	_ = r.Close()
	if _, err := set.WriteTo(closed); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
	save("001.npy", []int64{0, math.MaxInt64})
	set = must.Get(parseColumns("", planOf("x: int[n]"), command("--each x=*.npy")))[0].files
	if _, err := set.WriteTo(io.Discard); err == nil || !strings.Contains(err.Error(), "001.npy: the value 9223372036854775807 at index [1]") {
		t.Errorf("got %v", err)
	}
}

func TestTrialMakesUpWhatIsMissing(t *testing.T) {
	samples(t)
	s, missing, err := Trial(planOf("x: float[h, w]", "y: float[w, k, 4]", "z: record[2 * h]"), command("x=m.npy"))
	if err != nil || len(missing) != 2 {
		t.Fatalf("got %v, %v", missing, err)
	}
	inputs := must.Get(s.Spec.Sample()).Inputs
	if got := fmt.Sprint(inputs["y"].Shape, inputs["z"].Shape); got != "[3 256 4] [4]" {
		t.Errorf("got %s", got)
	}
}
