package dashboard

import (
	"context"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
)

// detail is what the page shows of the run that is open, but for what it made.
type detail struct {
	Status    jobs.Status `json:"status"`
	Params    []string    `json:"params"`
	Failures  []failure   `json:"failures"`
	Waterfall waterfall   `json:"waterfall"`

	fingerprint string
}

func newDetails(serving context.Context, fleet *poller) *cache[string, detail] {
	read := func(ctx context.Context, id string, _ detail) (detail, error) {
		return readDetail(ctx, fleet.client, id)
	}
	return newCache(serving, 32, read, fleet.listed)
}

func readDetail(ctx context.Context, client *jobs.Client, id string) (d detail, err error) {
	run, err := client.Run(ctx, id)
	if err != nil {
		return d, err
	}
	d.fingerprint = run.Fingerprint()
	d.Status, err = run.Status(ctx)
	if err != nil {
		return d, err
	}
	d.Params = tell.Params(ctx, run)
	if d.Status.Failed+d.Status.Cancelled > 0 {
		d.Failures, err = readFailures(ctx, run)
		if err != nil {
			return d, err
		}
	}
	d.Waterfall, err = readWaterfall(ctx, run)
	return d, err
}
