package results

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/arrays"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

const wellsJob = `
params: {v: 0, gain: 1}
buffers:
  x: int[1]
  pair: double[2]
steps:
  - fill: x = v * gain
  - fill: pair[i] = x[0] + i + 0 / (x[0] + 1) for i
outputs:
  - level = mean(pair) by plate, well_id
  - wells.csv = sum(x) by plate, well_id, level, argmax(x) by plate, well_id
`

func TestAnUpdateRunsOnlyTheGroupsThatItSpoils(t *testing.T) {
	client, dir := newFleet(t), t.TempDir()
	put(filepath.Join(dir, "job.yaml"), wellsJob)
	for _, step := range []struct {
		what, rows, want string
		kept             int64
	}{
		{"first", "1,p,B 2,p,A 3,p,B 4,q,A", "p,B,4,2.0,3.0,2 p,A,2,2.0,3.0,1 q,A,4,4.0,5.0,3", 0},
		{"a job and a group are added", "9,r,C 1,p,B 2,p,A 3,p,B 4,q,A 6,p,A", "r,C,9,9.0,10.0,0 p,B,4,2.0,3.0,3 p,A,8,4.0,5.0,5 q,A,4,4.0,5.0,4", 4},
		{"a job moves", "9,r,C 1,q,A 2,p,A 3,p,B 4,q,A 6,p,A", "r,C,9,9.0,10.0,0 q,A,5,2.5,3.5,4 p,A,8,4.0,5.0,5 p,B,3,3.0,4.0,3", 4},
		{"a group is renamed", "9,s,C 1,q,A 2,p,A 3,p,B 4,q,A 6,p,A", "s,C,9,9.0,10.0,0 q,A,5,2.5,3.5,4 p,A,8,4.0,5.0,5 p,B,3,3.0,4.0,3", 6},
		{"two groups join, and a job goes", "9,p,B 1,q,A 2,p,A 3,p,B 6,p,A", "p,B,12,6.0,7.0,0 q,A,1,1.0,2.0,1 p,A,8,4.0,5.0,4", 3},
		{"a new group fails", "-1,z,Z 9,p,B 1,q,A 2,p,A 3,p,B 6,p,A", "p,B,12,6.0,7.0,1 q,A,1,1.0,2.0,2 p,A,8,4.0,5.0,5", 5},
	} {
		lines := func(text string) string { return strings.ReplaceAll(text, " ", "\n") + "\n" }
		put(filepath.Join(dir, "wells.csv"), "v,plate,Well ID\n"+lines(step.rows))
		out := filepath.Join(dir, "out")
		r := must.Get(Folder{Dir: out, Update: true}.Run(t.Context(), client, specIn(dir, "--rows wells.csv"), Wait{}))
		files := contents(out)
		got := files["wells.csv"] + files["wells.partial.csv"]
		if want := "plate,Well ID,sum_x,level_0,level_1,argmax_x\n" + lines(step.want); got != want || r.Kept != step.kept {
			t.Fatalf("%s: kept %d, not %d, and made\n%s", step.what, r.Kept, step.kept, got)
		}
	}
}

func TestGroupsNeedTheirColumns(t *testing.T) {
	dir := t.TempDir()
	put(filepath.Join(dir, "job.yaml"), wellsJob)
	for header, want := range map[string]string{
		"v,plates,well_id,x1":     `no swept name or carried column "plate"; did you mean "plates"`,
		"v,plate,Well ID,well-id": `could be the column "Well ID" or "well-id"`,
	} {
		put(filepath.Join(dir, "wells.csv"), header+"\n1,p,A,B\n")
		if _, err := specIn(dir, "--rows wells.csv").Space(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", header, err)
		}
	}
}

func TestGroupsByAPlaceInAStack(t *testing.T) {
	client, dir := newFleet(t), t.TempDir()
	must.Succeed(t, arrays.Write(filepath.Join(dir, "all.npy"), graph.ArrayOf([]int32{1, 2, 3, 40, 50, 60}, 2, 3, 1)))
	for by, want := range map[string]string{
		"x_index_0":    "x_index_0,sum_x\n0,12\n1,300\n",
		"x_index_1":    "x_index_1,sum_x\n0,82\n1,104\n2,126\n",
		"x_index_0, n": "x_index_0,n,sum_x\n0,7,6\n0,8,6\n1,7,150\n1,8,150\n",
	} {
		put(filepath.Join(dir, "job.yaml"), "params: {n: 0}\ninputs: {x: 'int[1]'}\noutputs:\n  - t.csv = sum(x) by "+by)
		out := t.TempDir()
		must.Get(Folder{Dir: out}.Run(t.Context(), client, specIn(dir, "--each x=all.npy[*,*] --grid n=7,8"), Wait{}))
		if got := contents(out)["t.csv"]; got != want {
			t.Errorf("by %s:\n%s", by, got)
		}
	}
}
