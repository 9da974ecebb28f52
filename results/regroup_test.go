package results

import (
	"path/filepath"
	"strings"
	"testing"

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
