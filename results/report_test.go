package results

import (
	"fmt"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
)

func TestOnlyAJobsOwnFaultIsListedByWorker(t *testing.T) {
	for code, want := range map[executor.Code]string{executor.Build: "0-29 a;", executor.Crashed: "0-9 ;10-19 a;20-29 b;"} {
		var r Report
		for i, worker := range []string{"", "a", "b"} {
			o := failure(10*int64(i), 10, code)
			o.Worker = worker
			r.add(o)
		}
		r.joinFailures()
		var got []byte
		for _, f := range r.Failures {
			got = fmt.Appendf(got, "%d-%d %s;", f.Job, f.Last, f.Worker)
		}
		if string(got) != want {
			t.Errorf("%s: got %s, want %s", code, got, want)
		}
	}
}
