package results

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
)

// keepWholeRows takes out of numbers, which has the new number of each earlier job or -1, the jobs
// of the rows that cannot be kept: no job can be taken out of a row. Those that had results are marked in had.
// It reports false if none is left.
func keepWholeRows(plan *graph.Plan, from, to reduce.Axes, had []bool, numbers []int64) bool {
	// A job that goes from one reduction's row also spoils its row of another. A long chain of that is not worth following.
	const rounds = 8
	for range rounds {
		dropped := false
		seen := map[string]bool{}
		for _, r := range plan.Reduced() {
			if !seen[r.Key()] && dropSpoiledRows(from[r.Key()], to[r.Key()], had, numbers) {
				dropped = true
			}
			seen[r.Key()] = true
		}
		if !dropped {
			return slices.ContainsFunc(numbers, func(job int64) bool { return job >= 0 })
		}
	}
	return false
}

// dropSpoiledRows drops the rows that lose a job, come apart or would join another. It reports whether any job went.
func dropSpoiledRows(from, to reduce.Axis, had []bool, numbers []int64) (dropped bool) {
	const unseen, spoiled = -1, -2
	moved := slices.Repeat([]int64{unseen}, int(max(from.Rows, 1)))
	for old, job := range numbers {
		if !had[old] {
			continue
		}
		row := &moved[from.Row(int64(old))]
		if job < 0 || *row != unseen && *row != to.Row(job) {
			*row = spoiled
		} else {
			*row = to.Row(job)
		}
	}
	taken := make([]bool, max(to.Rows, 1))
	for old, row := range moved {
		if row < 0 {
			continue
		}
		if taken[row] {
			moved[old] = spoiled
		}
		taken[row] = true
	}
	for old, job := range numbers {
		if job >= 0 && moved[from.Row(int64(old))] == spoiled {
			numbers[old], dropped = -1, true
		}
	}
	return dropped
}
