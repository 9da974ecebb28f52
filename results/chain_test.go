package results

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// A pipeline has a step that makes [[10n, 10n+1, 10n+2], [10n+3, 10n+4, 10n+5]] of each n, in first/out, and one that reads it.
type pipeline struct {
	*testing.T
	client *jobs.Client
	dir    string
}

const firstStep = `
code: "kernel void k(global ushort *y, int n) { int i = get_global_id(0); y[i] = 10 * n + i; }"
params: {n: 0}
inputs: {%s}
buffers: {y: "ushort[2, 3]", one: "int[1]"}
steps:
  - {kernel: "k(y, n)", global: 6}
  - fill: one[0] = n + 0 / (y[0] - 1000) # which fails for 100
outputs: [%s]
`

func newPipeline(t *testing.T, client *jobs.Client, inputs, outputs string) *pipeline {
	p := &pipeline{t, client, t.TempDir()}
	put(filepath.Join(p.dir, "first/job.yaml"), fmt.Sprintf(firstStep, inputs, outputs))
	p.reads(`x: "int[h, w]"`)
	return p
}

func (p *pipeline) reads(input string) {
	put(filepath.Join(p.dir, "job.yaml"), fmt.Sprintf("inputs: {%s}\noutputs: [t.csv = x]", input))
}

func (p *pipeline) update(dir, line string) Report {
	return must.Get(Folder{Dir: filepath.Join(dir, "out"), Update: true}.Run(p.Context(), p.client, specIn(dir, line), Wait{}))
}

func (p *pipeline) first(line string) { p.update(filepath.Join(p.dir, "first"), line) }

// second returns how many jobs ran, and the table.
func (p *pipeline) second(line string) (ran int64, table string) {
	r := p.update(p.dir, line)
	return r.Done - r.Kept, contents(filepath.Join(p.dir, "out"))["t.csv"]
}

func (p *pipeline) wantTable(line, want string) {
	p.Helper()
	if _, got := p.second(line); got != want {
		p.Errorf("%s makes\n%swant\n%s", line, got, want)
	}
}

func (p *pipeline) wantRefusal(mode sweep.Mode, text, want string) {
	p.Helper()
	plan := must.Get(graph.Compile(must.Get(jobfile.LoadIn(p.dir, "job.yaml"))))
	if _, err := sweep.ParseIn(p.dir, plan, []sweep.Assignment{{Mode: mode, Text: text}}); err == nil || !strings.Contains(err.Error(), want) {
		p.Errorf("%s: got %v, want %q", text, err, want)
	}
}

// column returns some cells of each row of a table, from the one with a header on.
func column(table, header string, cells int) string {
	all := must.Get(csv.NewReader(strings.NewReader(table)).ReadAll())
	var rows []string
	for _, row := range all[1:] {
		rows = append(rows, strings.Join(row[slices.Index(all[0], header):][:cells], " "))
	}
	return strings.Join(rows, "; ")
}

var chainedFormats = []string{"y", "y.bin", "y.tif", "y.png", "y.zarr", "y.h5", `"t.csv = one, y"`}

func TestAChainRunsOnlyTheJobsThatAreNew(t *testing.T) {
	client := newFleet(t)
	for _, outputs := range chainedFormats {
		t.Run(outputs, func(t *testing.T) {
			p := newPipeline(t, client, "", outputs)
			for _, step := range []struct {
				values string
				ran    int64
				want   string
			}{
				{"1..9", 9, "1 10; 2 20; 3 30; 4 40; 5 50; 6 60; 7 70; 8 80; 9 90"},
				{"1..9", 0, "1 10; 2 20; 3 30; 4 40; 5 50; 6 60; 7 70; 8 80; 9 90"},
				// Every job moves, and its label gains a digit.
				{"0..10", 2, "0 0; 1 10; 2 20; 3 30; 4 40; 5 50; 6 60; 7 70; 8 80; 9 90; 10 100"},
				{"7,30,2", 1, "7 70; 30 300; 2 20"},
			} {
				p.first("--each n=" + step.values)
				ran, table := p.second("--each x=first/out:y")
				if got := column(table, "n", 2); ran != step.ran || got != step.want {
					t.Errorf("after %s, %d jobs ran and made %q; want %d and %q", step.values, ran, got, step.ran, step.want)
				}
			}
			// Other results under the same values are new too.
			path := filepath.Join(p.dir, "first/job.yaml")
			put(path, strings.Replace(string(must.Get(os.ReadFile(path))), "10 * n", "20 * n", 1))
			p.first("--each n=7,30,2")
			if ran, table := p.second("--each x=first/out:y"); ran != 3 || column(table, "x_0", 1) != "140; 600; 40" {
				t.Errorf("after a change to the first step, %d jobs ran and made\n%s", ran, table)
			}
			// The same results of another program are not.
			put(path, strings.Replace(string(must.Get(os.ReadFile(path))), "20 * n", "n * 20", 1))
			p.first("--each n=7,30,2")
			if ran, _ := p.second("--each x=first/out:y"); ran != 0 {
				t.Errorf("%d jobs ran for the same inputs", ran)
			}
		})
	}
}

func TestAnOutputTakesAnIndexAsOneArrayOfItsJobs(t *testing.T) {
	client := newFleet(t)
	for _, outputs := range chainedFormats {
		p := newPipeline(t, client, "", outputs)
		p.first("--each n=1..4")
		p.reads(`x: "int[2]"`)
		for line, want := range map[string]string{
			"x=first/out:y[2,:,1]":              "31 34",
			"x=first/out:y[::-2,1,0]":           "43 23",
			"--each x=first/out:y[1:3,0,1:]":    "21 22; 31 32",
			"--each x=first/out:y[::-3,:,2]":    "42 45; 12 15",
			"--each x=first/out:y[...,0]":       "10 13; 20 23; 30 33; 40 43",
			"--each x=first/out:y[*,*,:2]":      "10 11; 13 14; 20 21; 23 24; 30 31; 33 34; 40 41; 43 44",
			"--each x=first/out:y[2:,1,*]":      "33 43; 34 44; 35 45",
			"--each x=first/out:y[-1,:,1:]":     "41 42; 44 45",
			"--each x=first/out:y[None,0,0,1:]": "11 12",
			"--grid x=first/out:y[:2,1,:2]":     "13 14; 23 24",
		} {
			if _, table := p.second(line); column(table, "x_0", 2) != want {
				t.Errorf("of %s, %s makes\n%swant %s", outputs, line, table, want)
			}
		}
		p.wantRefusal(sweep.Set, "x=first/out:y[4,0,:2]", "no index 4")
		p.wantRefusal(sweep.Each, "x=first/out:y[9:]", "none of the folder's jobs")
	}
}

func TestAChainCarriesLabelsAndColumns(t *testing.T) {
	p := newPipeline(t, newFleet(t), `in: "int[1]"`, `y, "t.csv = one, y[0:n % 3]", "total.bin = sum(y)", "by.csv = max(one) over n"`)
	for _, name := range []string{"a", "b", "c"} {
		put(filepath.Join(p.dir, "first", name+".npy"), npy([]int32{0}))
	}
	put(filepath.Join(p.dir, "first/all.csv"), "in,well\nc.npy,C3\n")
	p.first("--rows all.csv --grid n=9")
	put(filepath.Join(p.dir, "first/all.csv"), "in,well\nb.npy,B2\na.npy,A1\n")
	p.first("--rows all.csv --grid n=1,2")

	p.reads(`x: "int[1]"`)
	p.wantTable("--each x=first/out:y[1:3,0,:1]", "job,label,x,n,well,x_\n0,b-1,\"first/out:y[1,0,:1]\",2,B2,20\n1,a-2,\"first/out:y[2,0,:1]\",1,A1,10\n")
	p.wantTable("--each x=first/out:one[:2]", "job,label,x,n,well,x_\n0,b-0,first/out:one[0],1,B2,1\n1,b-1,first/out:one[1],2,B2,2\n")

	p.reads(`x: "long[n]"`)
	p.wantTable("x=first/out:one", "job,x_0,x_1,x_2,x_3\n0,1,2,1,2\n")
	p.wantTable("x=first/out:total[1]", "job,x_0,x_1,x_2\n0,72,76,80\n")

	// A param takes an output, and one that is left out takes the column of its name.
	put(filepath.Join(p.dir, "job.yaml"), `{params: {n: 0, k: 0}, buffers: {s: "int[1]"}, steps: [{fill: "s[0] = 100 * n + k"}], outputs: ["t.csv = s"]}`)
	p.wantTable("k=first/out:total[0,1]", "job,s\n0,64\n")
	p.wantTable("--each k=first/out:one[:2]", "job,k,n,well,s\n0,1,1,B2,101\n1,2,2,B2,202\n")
	p.wantTable("--each k=first/out:y[:2,1,0] n=5", "job,k,k_n,well,s\n0,13,1,B2,513\n1,23,2,B2,523\n")
	p.wantRefusal(sweep.Set, "k=first/out:total", "takes one element")
	p.wantRefusal(sweep.Each, "k=first/out:y", "takes one element")
}

func TestAChainCarriesASeedThatDiffersOnlyInItsLastDigit(t *testing.T) {
	p := &pipeline{t, newFleet(t), t.TempDir()}
	put(filepath.Join(p.dir, "first/job.yaml"), `{params: {seed: 0}, buffers: {y: "int[1]"}, steps: [fill: y = 7], outputs: [y]}`)
	put(filepath.Join(p.dir, "job.yaml"), `{params: {seed: 0}, inputs: {x: "int[1]"}, outputs: [t.csv = x]}`)
	p.first("--each seed=9007199254740993")
	p.wantTable("--each x=first/out:y --each seed=9007199254740992", "job,x_index,seed,x_seed,x\n0,0,9007199254740992,9007199254740993,7\n")
}

func TestAnIndexColumnCountsInTheWholeStack(t *testing.T) {
	p := newPipeline(t, newFleet(t), `in: "int[1]"`, `one, "t.csv = in"`)
	put(filepath.Join(p.dir, "first/all.npy"), npy([]int32{0, 1, 2, 3, 4, 5, 6, 7}, 2, 4, 1))
	p.reads(`x: "int[1]"`)
	for index, want := range map[string]string{"[0]": "0 0; 1 1; 2 2; 3 3", "[1,2:]": "2 6; 3 7", "[0,::-2]": "3 3; 1 1", "[1:,0]": "1 4"} {
		p.first("--each in=all.npy" + index)
		if got := column(contents(filepath.Join(p.dir, "first/out"))["t.csv"], "in_index", 2); got != want {
			t.Errorf("%s has the rows %q, want %q", index, got, want)
		}
		if _, table := p.second("--each x=first/out:in"); column(table, "in_index", 2) != want {
			t.Errorf("the chain from %s makes\n%swant %s", index, table, want)
		}
	}
	p.first("--each in=all.npy[*,*] --grid n=1,2")
	p.wantTable("--each x=first/out:in[9:13:3]", "job,x_index,in_index_0,in_index_1,n,x\n0,9,1,0,2,4\n1,12,1,2,1,6\n")

	// An input of the same name has one column, as long as the two indices agree.
	p.first("--each in=all.npy[0,:2]")
	put(filepath.Join(p.dir, "job.yaml"), `{inputs: {in: "int[1]"}, outputs: ["t.csv = in"]}`)
	p.wantTable("--each in=first/out:in", "job,in_index,in\n0,0,0\n1,1,1\n")
	p.first("--each in=all.npy[0,2:]")
	p.wantTable("--each in=first/out:in", "job,in_index,in_in_index,in\n0,0,2,2\n1,1,3,3\n")
}

func TestAChainRefusesWhatIsNotWhole(t *testing.T) {
	p := newPipeline(t, newFleet(t), "", "y.tif, one")
	out := filepath.Join(p.dir, "first/out")
	put(filepath.Join(out, disk.StateFolder, "writers.lock"), "")
	p.wantRefusal(sweep.Each, "x=first/out:y", "unfinished")
	p.first("--each n=1,100,3")
	p.wantRefusal(sweep.Each, "x=first/out:y", "1 of the folder's 3 jobs have failed")
	p.wantRefusal(sweep.Set, "x=first/out:y[0]", "have failed")
	p.first("--each n=1,2,3")
	p.wantRefusal(sweep.Each, "x=first/out:z", "it has one, y")
	must.Do(os.Rename(filepath.Join(out, "y/0.tif"), filepath.Join(out, "y/1.tif")))
	p.wantRefusal(sweep.Each, "x=first/out:y[1:]", "1.tif has been changed")
	must.Do(os.Remove(filepath.Join(out, disk.StateFolder, "y.tif.manifest")))
	p.wantRefusal(sweep.Each, "x=first/out:y", "with --update")
}

func TestAChainNeverTakesTheResultsOfAnEarlierCommand(t *testing.T) {
	p := newPipeline(t, newFleet(t), "", "y, one")
	path := filepath.Join(p.dir, "first/job.yaml")
	original := string(must.Get(os.ReadFile(path)))
	wantFirsts := func(output, want string) {
		t.Helper()
		if _, table := p.second("--each x=first/out:" + output); column(table, "x_0", 1) != want {
			t.Errorf("%s makes\n%swant %s", output, table, want)
		}
	}
	p.first("--each n=1,2")
	p.first("--each n=100")
	p.wantRefusal(sweep.Each, "x=first/out:y", "out of date")
	p.first("--each n=1,2") // which runs nothing
	wantFirsts("y", "10; 20")

	put(path, strings.NewReplacer("10 * n", "20 * n", "[y, one]", "[z = y]").Replace(original))
	p.first("--each n=1,2")
	p.wantRefusal(sweep.Each, "x=first/out:y", "it has z")
	put(path, original)
	p.first("--each n=1,2")
	wantFirsts("y", "10; 20")

	// Another job file takes only the names that it has.
	put(path, "name: other"+strings.NewReplacer("10 * n", "30 * n", "[y, one]", "[y.bin]").Replace(original))
	p.first("--each n=1,2")
	wantFirsts("y", "30; 60")
	p.wantRefusal(sweep.Each, "x=first/out:z", "it has one, y")
	put(path, original)
	p.first("--each n=1,2")
	wantFirsts("y", "10; 20")
}

func TestAChainReadsWhatTilesHaveMade(t *testing.T) {
	client := newFleet(t)
	for _, format := range []string{"npy", "bin", "tif", "h5", "zarr"} {
		p := newPipeline(t, client, "", "")
		first := filepath.Join(p.dir, "first")
		put(filepath.Join(first, "job.yaml"), `{inputs: {v: "int[h, w]"}, tiles: {h: 0}, buffers: {top: "int[2]"},
  steps: [{fill: "top[0] = origin(h)"}, {fill: "top[1] = origin(h) + 10"}], outputs: [v.`+format+`, "t.csv = top"]}`)
		for i, name := range []string{"a", "b", "c"} {
			put(filepath.Join(first, name+".npy"), npy([]int32{1, 2, 3, 4, 5, int32(6 + i)}, 3, 2))
		}
		tiled := func(line string) {
			spec := specIn(first, line)
			spec.Tile = map[string]int{"h": 2}
			must.Get(Folder{Dir: filepath.Join(first, "out"), Update: true}.Run(t.Context(), client, spec, Wait{}))
		}
		tiled("v=a.npy")
		p.wantTable("x=first/out:v", "job,x_0,x_1,x_2,x_3,x_4,x_5\n0,1,2,3,4,5,6\n")
		p.wantTable("x=first/out:top", "job,x_0,x_1,x_2,x_3\n0,0,10,2,12\n")
		tiled("--each v={a,c}.npy")
		p.second("--each x=first/out:v")
		tiled("--each v=?.npy")
		if ran, table := p.second("--each x=first/out:v"); ran != 1 || column(table, "label", 1) != "a; b; c" || column(table, "x_5", 1) != "6; 7; 8" {
			t.Errorf("of %s, %d jobs ran and made\n%s", format, ran, table)
		}
	}
}
