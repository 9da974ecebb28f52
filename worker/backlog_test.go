package worker

import (
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// Answers take a while for each run that is held up, so a long backlog would outlast the scrape and be absent.
func TestAScrapeAsksNoDeviceWhyARunWaits(t *testing.T) {
	c := newCaller(t, jobs.Spec{Graph: square})
	spec := squares(1, behave, 0, 0)
	spec.Queue = "unserved"
	run := must.Get(c.own.store.Run(t.Context(), c.submit(spec).ID()))
	questions := must.Get(c.Conn().NATS.SubscribeSync(run.Root.Lane().Served()))

	c.succeeds(c.submit(squares(1, behave, 0, 0)))
	c.countedJobs()
	must.Succeed(t, c.Conn().NATS.Flush())
	if asked, _, err := questions.Pending(); asked > 0 || err != nil {
		t.Fatalf("%d questions, %v", asked, err)
	}
}
