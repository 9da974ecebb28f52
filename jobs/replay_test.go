package jobs

import (
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func differences(t *testing.T, a, b *Run) (all []Difference) {
	t.Helper()
	for d, err := range Compare(t.Context(), a, b) {
		must.Succeed(t, err)
		all = append(all, d)
	}
	return all
}

func TestReplay(t *testing.T) {
	t.Parallel()
	const n = 40
	for name, submit := range map[string]func(*testing.T, *Client) *Run{
		"closed": func(t *testing.T, c *Client) *Run {
			spec := sweep(n)
			spec.Graph, spec.Set = scale(true), []Arg{Input("x", ones(20_000))}
			return must.Get(c.Submit(t.Context(), spec))
		},
		"open": func(t *testing.T, c *Client) *Run {
			w := must.Get(c.Open(t.Context(), Spec{Graph: scale(true)}))
			for job := range int64(n) {
				must.Get(w.Add(t.Context(), Param("a", graph.Int(job)), Input("x", ones(20_000))))
			}
			must.Succeed(t, w.Seal(t.Context()))
			return w.Run
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t)
			original := submit(t, c)
			stop := serve(t, c, "old", 10, 0, func(job int64) bool { return job%13 == 1 })
			if _, failures := collect(t, original); len(failures) != 3 {
				t.Fatalf("failures: %v", failures)
			}
			stop()

			// The new device is off by two, which shows the jobs that it ran.
			serve(t, c, "new", 7, 2, nil)
			merged := must.Get(original.Replay(t.Context(), ReplayOptions{Failed: true}))
			whole := must.Get(original.Replay(t.Context(), ReplayOptions{}))
			if got := differences(t, original, merged); len(got) != 3 || got[1].Job != 14 || got[1].Detail != "invalid, then succeeded" {
				t.Errorf("differences of the failed jobs' replay: %+v", got)
			}
			want := Difference{Job: 2, Last: 2, Output: "y", Elements: 20_000, MaxAbs: 2, MaxRel: 0.5, Devices: [2]string{"old's device", "new's device"}}
			if got := differences(t, original, whole); len(got) != n || got[2] != want {
				t.Errorf("%d differences, the third %+v", len(got), got[2])
			}

			must.Succeed(t, original.Delete(t.Context()))
			outputs, _ := collect(t, merged)
			for job := range int64(n) {
				want := job
				if job%13 == 1 {
					want += 2
				}
				if outputs[job][0] != want {
					t.Errorf("job %d of the merged replay is %d, want %d", job, outputs[job][0], want)
				}
			}
		})
	}
}
