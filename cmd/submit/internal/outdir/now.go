package outdir

import (
	"cmp"
	"context"
	"slices"

	"github.com/clfleet/clfleet/jobs"
)

// FetchNow writes the files of the jobs that have ended, as if the others had failed.
func FetchNow(ctx context.Context, run *jobs.Run, t Target) (Report, error) {
	if run.Options().Transient {
		return Report{}, &jobs.InvalidError{Err: jobs.ErrTransient}
	}
	return writeRun(ctx, run, t, func(w *Writer) (Report, error) { return w.takeSoFar(ctx, run) })
}

func (w *Writer) takeSoFar(ctx context.Context, run *jobs.Run) (Report, error) {
	l := w.layout
	ended := [][2]int64{{l.jobs, l.jobs}} // the first job of each range, and the one after it
	for o, err := range run.OutcomesSoFar(w.ctx) {
		if err != nil {
			return Report{}, cmp.Or(context.Cause(w.ctx), err)
		}
		if o.First+o.Count > l.jobs {
			continue // an open run has grown
		}
		ended = append(ended, [2]int64{o.First, o.First + o.Count})
		if err := w.Take(o); err != nil {
			return Report{}, err
		}
	}
	slices.SortFunc(ended, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	var next int64
	for _, some := range ended {
		if some[0] > next {
			w.Fail(&jobs.Outcome{First: next, Count: some[0] - next, Failure: &jobs.Failure{Code: Unfinished, Message: "the run is still going"}})
		}
		next = some[1]
	}
	report, err := w.Commit(ctx)
	report.Failures = slices.DeleteFunc(report.Failures, func(f Failure) bool { return f.Code == string(Unfinished) })
	return report, err
}
