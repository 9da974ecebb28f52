package reduce

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// overAxis has so many rows, whose jobs differ only in a name that has some values, each for so many jobs in a row.
func overAxis(values, repeat, rows int64) Axis {
	return NewAxis(Distinct(rows/repeat, repeat*values), Distinct(repeat, 1))
}

func TestRowsAreCombinationsAsTheyFirstAppear(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var factors []Factor
		keys := []string{""} // by job
		for _, groups := range rapid.SliceOfN(rapid.SliceOfN(rapid.Uint32Range(0, 3), 1, 7), 1, 3).Draw(t, "fastest first") {
			if rapid.Bool().Draw(t, "ignored") {
				clear(groups)
			}
			var next uint32
			var slower []string
			for i := range groups {
				groups[i] = min(groups[i], next)
				next = max(next, groups[i]+1)
				for _, key := range keys {
					slower = append(slower, fmt.Sprint(groups[i], key))
				}
			}
			factors, keys = slices.Insert(factors, 0, Listed(groups, int64(len(keys)))), slower
		}
		axis, jobs := NewAxis(factors...), int64(len(keys))
		var firsts []int64
		rows := map[string]int64{}
		for job, key := range keys {
			if _, known := rows[key]; !known {
				rows[key], firsts = int64(len(rows)), append(firsts, int64(job))
			}
		}
		if !axis.Valid(jobs) || !slices.Equal(axis.FirstJobs(), firsts) {
			t.Fatalf("%+v starts its rows at %v, not %v", axis, axis.FirstJobs(), firsts)
		}
		next := rapid.Int64Range(0, jobs-1).Draw(t, "first")
		end := rapid.Int64Range(next+1, jobs).Draw(t, "end")
		narrow := axis.Between(next, end-1)
		for first, count := range narrow.Runs(next, end-next) {
			for ; next < first+count; next++ {
				if got := narrow.Row(first); got != rows[keys[next]] {
					t.Fatalf("job %d is in row %d, not %d", next, got, rows[keys[next]])
				}
			}
		}
		if next != end {
			t.Fatalf("the runs end at %d, not %d", next, end)
		}
	})
}
