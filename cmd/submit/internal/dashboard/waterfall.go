package dashboard

import (
	"context"
	"errors"
	"time"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

const shownRows = 500

type waterfall struct {
	// Absent says why there is none.
	Absent   string            `json:"absent,omitempty"`
	Trace    string            `json:"trace"`
	Duration time.Duration     `json:"duration_ns"`
	Rows     []telemetry.Row   `json:"rows"`
	MoreRows int               `json:"more_rows"`
	Phases   []telemetry.Phase `json:"phases"` // which add up to the Duration
	// These are the batches that were sampled and ran, and their jobs.
	Batches int   `json:"batches"`
	Jobs    int64 `json:"jobs"`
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
		Phases: totals.Phases, Batches: totals.Batches, Jobs: totals.Jobs,
	}, nil
}
