package sweep

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func write(name, text string) { must.Do(os.WriteFile(name, []byte(text), 0o600)) }

func wantFault(t *testing.T, plan *graph.Plan, line, want string) {
	t.Helper()
	if _, err := Parse(plan, command(line)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q in it", line, err, want)
	}
}

func TestRowsGiveValuesFilesAndCarriedCells(t *testing.T) {
	samples(t)
	write("w/t.csv", "Unnamed: 0;Sample; X ;A;n\n0;first;2.npy;0,5;3\n1;=second;../v/b.npy;2;3\n2;;2.npy;3;3\n")
	s := must.Get(Parse(planOf("x: double[n]"), command("--rows w/t.csv --grid b=1..4")))
	space := must.Get(s.Spec.Space())
	x, sample := space.Columns[0], space.Carried[0]
	got := fmt.Sprint(s.Jobs, s.Swept, x.Origin.Names, x.Repeat, []string{sample.Name}, sample.Cells, sample.Repeat)
	if want := "12 [x a n b] [w/2.npy w/../v/b.npy w/2.npy] 4 [Sample] [first =second ] 4"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if _, err := s.Spec.Check(); err != nil || must.Get(s.Spec.Sample()).Params["a"][0] != graph.Float(0.5) {
		t.Errorf("got %v, %v", must.Get(s.Spec.Sample()), err)
	}
	if !slices.Contains(s.Files, "w/t.csv") || len(s.Notes) != 1 || !strings.HasSuffix(s.Notes[0], "carried into tables: Sample") {
		t.Errorf("got the files %q and the notes %q", s.Files, s.Notes)
	}
}

func TestBadRows(t *testing.T) {
	samples(t)
	plan := planOf("frame: float[n]", "k: float[n]", "K: float[n]", "ab: float[n]", "AB: float[n]")
	for table, want := range map[string]string{
		"u,v\n1,2":                     "t.csv: no column is headed with a name of the job file (a, b, frame, n,",
		"a,b\n":                        "no rows under the header",
		",a\nx,1\ny,2\nTotal,3":        `row 4 is called "Total"`,
		"a,A\n1,2":                     "columns 1 and 2 both give a",
		"Ab\nm.npy":                    "the column Ab could be ab or AB",
		"a,farme\n1,m.npy":             `the column "farme" nearly spells frame, which gets no value`,
		"a,Frames\n1,m.npy":            `"Frames" nearly spells frame`,
		"a,b (mm)\n1,2":                `"b (mm)" nearly spells b`,
		"a,frame\n1,v/b.npy\n2,no.npy": "t.csv: row 3, column frame: no.npy: no such file",
		"a,frame\n1,":                  "t.csv: row 2, column frame: the cell is empty",
		"a,b\nx,y":                     "is not a number that a param can hold\nt.csv: row 2, column b",
	} {
		write("t.csv", table)
		wantFault(t, plan, "--rows t.csv", want)
	}
	write("t.csv", "a,id,c,name,frames\n1,x,y,z,9\n2,x,y,z,9")
	must.Get(Parse(plan, command("--rows t.csv frame=v/b.npy")))
	wantFault(t, plan, "--rows t.csv a=3", "a is given twice, by --rows t.csv and by a=3")
	wantFault(t, plan, "--rows t.csv --each frame=w/*", "a has 2, frame has 3")
	wantFault(t, plan, "--rows none.csv", "none.csv: no such file")
}

func TestFilesByListBracesAndOddNames(t *testing.T) {
	samples(t)
	for _, name := range []string{"a.npz:b.npy", "old.h5:1/c.npy", "@home.npy", "{p,q}.npy"} {
		save(name, []float64{1, 2}, 1, 2)
	}
	write("files.txt", "\ufeffw/3.npy\r\n\r\n v/b.npy \r\nw/3.npy")
	write("values.txt", "0,5\n2\n")
	vector, matrix := planOf("x: double[n]"), planOf("x: double[h, w]")
	for _, c := range []struct {
		plan  *graph.Plan
		line  string
		files string
	}{
		{vector, "--each x=@files.txt --grid a=@values.txt", "6 [files.txt w/3.npy v/b.npy w/3.npy values.txt]"},
		{vector, "--each x={w/{3,1},v/b}.npy", "3 [v/b.npy w/1.npy w/3.npy]"},
		{vector, "--each x={p,q}.npy", "1 [{p,q}.npy]"},
		{vector, "--each x=@home.npy", "1 [@home.npy]"},
		{matrix, "x=a.npz:b.npy", "1 [a.npz:b.npy]"},
		{matrix, "--each x=old.h5:1/*.npy", "1 [old.h5:1/c.npy]"},
	} {
		if s, err := Parse(c.plan, command(c.line)); err != nil || fmt.Sprint(s.Jobs, s.Files) != c.files {
			t.Errorf("%s: got %+v, %v", c.line, s, err)
		}
	}
	wantFault(t, vector, "--each x=w/{1,4}.npy", "w/4.npy: no such file")
	wantFault(t, vector, "x=@files.txt", "use --each x=@files.txt")
	wantFault(t, vector, "--each a=@files.txt", `files.txt: line 1: "w/3.npy" is not a number`)
}

func TestManyBadFilesAreSummedUp(t *testing.T) {
	t.Chdir(t.TempDir())
	for i := range 200 {
		write(fmt.Sprintf("%03d.bmp", i), "")
		save(fmt.Sprintf("%03d.npy", i), make([]float32, 4+i))
	}
	for line, want := range map[string]string{"--each x=*.bmp": "and the same for 199 more", "--each x=*.npy": "and other faults in 195 more"} {
		_, err := Parse(planOf("x: float[3]"), command(line))
		if err == nil || !strings.HasSuffix(err.Error(), want) || strings.Count(err.Error(), "\n") > shownFaults {
			t.Errorf("%s: got %v", line, err)
		}
	}
	_, err := must.Get(Parse(planOf("x: float[n]"), command("--each x=*.npy n=4"))).Spec.Check()
	if err == nil || !strings.HasSuffix(err.Error(), "and 189 more of the first 200 jobs are invalid") {
		t.Errorf("got %v", err)
	}
}
