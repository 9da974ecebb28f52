package dashboard

import (
	"context"
	"errors"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

const shownRows = 500

// detail is what the page shows of the run that is open, but for what it made.
type detail struct {
	Status    jobs.Status `json:"status"`
	Params    []string    `json:"params"`
	Failures  []failure   `json:"failures"`
	Waterfall waterfall   `json:"waterfall"`

	listed time.Time // see store
}

type waterfall struct {
	// Absent says why there is none.
	Absent   string            `json:"absent,omitempty"`
	Trace    string            `json:"trace"`
	Duration time.Duration     `json:"duration_ns"`
	Rows     []telemetry.Row   `json:"rows"`
	MoreRows int               `json:"more_rows"`
	Phases   []telemetry.Phase `json:"phases"`
	Note     string            `json:"note"`
}

func newDetails(serving context.Context, fleet *poller) *cache[string, detail] {
	read := func(ctx context.Context, id string, _ detail) (detail, error) {
		listed := fleet.lastStore().listed
		d, err := readDetail(ctx, fleet.client, id)
		d.listed = listed
		return d, err
	}
	return newCache(serving, 32, read, func(d detail) bool { return fleet.unchangedSince(d.listed) })
}

func readDetail(ctx context.Context, client *jobs.Client, id string) (d detail, err error) {
	run, err := client.Run(ctx, id)
	if err != nil {
		return d, err
	}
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

func readWaterfall(ctx context.Context, run *jobs.Run) (waterfall, error) {
	trace, err := telemetry.Read(ctx, run.Client().Conn(), run.TraceID())
	if errors.Is(err, jobs.ErrUnavailable) {
		return waterfall{}, err
	}
	if err != nil {
		return waterfall{Absent: err.Error()}, nil //nolint:nilerr // the rest of the run can be shown
	}
	tree := trace.Tree()
	rows, totals := tree.Rows(), tree.Totals()
	return waterfall{
		Trace: tree.Trace, Duration: tree.Duration, Rows: rows[:min(len(rows), shownRows)], MoreRows: max(len(rows)-shownRows, 0),
		Phases: totals.Phases, Note: totals.Note(),
	}, nil
}
