package intake

import (
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// ClaimDirect returns the claim of a batch that has no ticket. Complete gives its outcome
// to the client, and any other ending hands it back, for the client to store.
func (in *Intake) ClaimDirect(d *runstore.Direct) *Claim {
	c := &Claim{Jobs: d.Segment.Jobs, Run: d.Run, Taken: time.Now(), intake: in, segment: d.Segment, direct: d}
	c.batch.Lane, c.batch.Ticket.Run = d.Run.Root.Lane(), d.Run.Root.ID
	return c
}

// IsDirect reports whether the claim is from ClaimDirect.
func (c *Claim) IsDirect() bool { return c.direct != nil }

func (c *Claim) completeDirect(o runstore.Outcome, size int64, result *executor.Result) error {
	data := make([]byte, 0, size)
	for _, p := range result.Parts {
		for _, a := range p.Outputs {
			data = append(data, a.Data...)
		}
	}
	return c.direct.Complete(c.signed(o), records.Inline(data))
}
