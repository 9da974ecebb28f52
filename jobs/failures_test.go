package jobs

import (
	"slices"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestFailuresDoNotWaitForTheRun(t *testing.T) {
	c := newClient(t)
	r := must.Get(c.Submit(t.Context(), sweep(30)))
	wantFailed := func(limit int, want ...int64) {
		t.Helper()
		var got []int64
		for _, o := range must.Get(r.Failures(t.Context(), limit)) {
			if got = append(got, o.First); o.Failure.Message != "chosen to fail" || o.Worker != "w" {
				t.Errorf("job %d failed on %q with %v", o.First, o.Worker, o.Failure)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with a limit of %d, jobs %v failed, want %v", limit, got, want)
		}
	}
	wantFailed(10)

	// One batch succeeds, one has three failures, and the third never runs.
	fails := func(job int64) bool { return job == 11 || job == 14 || job == 19 }
	must.Succeed(t, conclude(t.Context(), c, "w", batchOf(r, 0, 9), 0, fails))
	must.Succeed(t, conclude(t.Context(), c, "w", batchOf(r, 10, 19), 0, fails))
	wantFailed(10, 11, 14, 19)
	wantFailed(2, 11, 14)
}
