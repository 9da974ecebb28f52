package jobs

import (
	"slices"
	"testing"
)

func TestFailuresDoNotWaitForTheRun(t *testing.T) {
	c := newClient(t)
	r, h := must(c.Submit(t.Context(), sweep(30))), newHand(t, c, "w")
	wantFailed := func(limit int, want ...int64) {
		t.Helper()
		var got []int64
		for _, o := range must(r.Failures(t.Context(), limit)) {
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
	check(t, h.claim().Split(t.Context(), []Span{{First: 0, Last: 9}, {First: 10, Last: 19}, {First: 20, Last: 29}}, Hint{}))
	for range 3 {
		if claim := h.claim(); claim.First < 20 {
			fails := func(job int64) bool { return job == 11 || job == 14 || job == 19 }
			check(t, claim.Complete(t.Context(), must(compute(t.Context(), claim, 0, fails))))
		} else {
			defer claim.Release(t.Context(), 0)
		}
	}
	wantFailed(10, 11, 14, 19)
	wantFailed(2, 11, 14)
}
