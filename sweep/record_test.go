package sweep

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMatchFindsTheJobsThatAreUnchanged(t *testing.T) {
	samples(t)
	plan := planOf("x: double[n]")
	match := func(before, now string, change func()) string {
		recorded := must(must(Parse(plan, command(before))).Record())
		change()
		return fmt.Sprint(must(must(Parse(plan, command(now))).Match(recorded)))
	}
	nothing := func() {}
	touch := func(name string) func() {
		return func() { must(0, os.Chtimes(name, time.Time{}, time.Now().Add(time.Hour))) }
	}
	for _, c := range []struct {
		before, now string
		change      func()
		want        string
	}{
		{"--each x=w/* --grid a=1..2", "--grid a=2,3 --each x=./w/*", func() { save("w/15.npy", []float64{1}) }, "[1 -1 -1 -1 3 -1 5 -1]"},
		{"--each x=w/?.npy", "--each x=w/?.npy", touch("w/2.npy"), "[0 -1 2]"},
		{"--each x=m.npy", "--each x=m.npy", nothing, "[0 1]"},
		{"--each x=m.npy", "--each x=m.npy", touch("m.npy"), "[-1 -1]"},
		{"x=v/b.npy --each a=0..1/3", "x=v/b.npy --each a=1,0.5,2", nothing, "[2 1 -1]"},
		{"x=v/b.npy --each a=1,2", "x=v/b.npy --each a=1,2.0", nothing, "[-1 -1]"},
		{"x=v/b.npy a=2", "x=v/b.npy b=2", nothing, "[-1]"},
		{"x=v/b.npy", "x=v/b.npy", func() { plan = planOf("x: double[k]") }, "[-1]"},
	} {
		if got := match(c.before, c.now, c.change); got != c.want {
			t.Errorf("%s, then %s: got %s, want %s", c.before, c.now, got, c.want)
		}
	}
	if got := must(must(Parse(plan, command("x=v/b.npy"))).Match([]byte("junk"))); got[0] != -1 {
		t.Errorf("junk matches job %d", got[0])
	}
}

// describeJobs gives each job's a and the data of its inputs.
func describeJobs(s *Sweep) []string {
	all := make([]string, s.Jobs)
	for _, c := range s.columns {
		var data bytes.Buffer
		if c.files != nil {
			must(c.files.WriteTo(&data))
		}
		for job := range s.Jobs {
			if size := int64(data.Len()) / c.count; c.files != nil {
				all[job] += fmt.Sprintf("%x ", data.Bytes()[job/stride(s.columns, c)%c.count*size:][:size])
			} else {
				all[job] += must(s.Values(c.Name))(job).String()
			}
		}
	}
	return all
}

func TestOnlyKeepsEachJobAsItWas(t *testing.T) {
	t.Chdir(t.TempDir())
	save("range.npy", []int32{1, 2, 3, 4, 5, 6}, 3, 2)
	save("converted.npy", []int64{7, 8, 9, 10, 11, 12}, 3, 2)
	save("f/1.npy", []int32{13, 14})
	save("f/2.npy", []int32{15, 16})
	plan := planOf("x: int[n]", "y: int[n]", "z: int[n]")
	whole := must(Parse(plan, command("--each x=range.npy --each a=0..1/3 --grid y=f/* --grid z=converted.npy b=4")))
	want := describeJobs(whole)
	rapid.Check(t, func(r *rapid.T) {
		numbers := slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.Int64Range(0, whole.Jobs-1), 1, -1, rapid.ID).Draw(r, "jobs")))
		some := must(whole.Only(numbers))
		if summary, err := some.Spec.Check(); err != nil || summary.Jobs != some.Jobs || !slices.Equal(describeJobs(some), at(want, numbers)) {
			r.Fatalf("got %q, %v", describeJobs(some), err)
		}
	})
	if rows := must(whole.Only([]int64{0, 1, 2, 3, 4, 5, 12, 13, 14, 15, 16, 17})); len(rows.Spec.Grid) != 2 {
		t.Errorf("whole rows have %d grids", len(rows.Spec.Grid))
	}
}
