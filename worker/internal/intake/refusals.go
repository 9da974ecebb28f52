package intake

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// Refusals returns why the device would not run jobs of the last few runs that had such, newest first.
func (in *Intake) Refusals() []jobs.Refusal {
	refusals := in.refusals.Values()
	slices.Reverse(refusals)
	return refusals
}

func (c *Claim) noteRefusal(reason string) {
	reason, _, _ = strings.Cut(reason, "\n")
	run := c.batch.Ticket.Run
	c.intake.refusals.Add(run, jobs.Refusal{Run: run, Reason: fmt.Sprintf("%.300s", reason), Time: time.Now()})
}
