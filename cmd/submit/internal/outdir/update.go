package outdir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// Update writes a whole sweep's folder from the results that are there, and a run of the other jobs.
type Update struct {
	// Missing lists the jobs that have to run, upwards. The run numbers them from 0.
	Missing []int64

	sweep  *sweep.Sweep
	layout *Layout
	old    *earlier
	from   []int64 // for each job, the earlier one whose results it keeps, or -1
}

// PlanUpdate finds the jobs of a sweep whose results a folder lacks.
func PlanUpdate(dir string, s *sweep.Sweep, l *Layout) (*Update, error) {
	u := &Update{sweep: s, layout: l, old: readEarlier(dir, l)}
	var err error
	u.from, err = s.Match(u.old.Sweep)
	if err != nil {
		return nil, refuse("the run is too large for --update: %v", err)
	}
	for job, from := range u.from {
		if from < 0 || !u.old.has(from) {
			u.from[job], u.Missing = -1, append(u.Missing, int64(job))
		}
	}
	return u, nil
}

// Fetch is the package's Fetch for the run of the missing jobs, which is nil if there are none.
// The report's failures have the numbers of that run.
func (u *Update) Fetch(ctx context.Context, run *jobs.Run, t Target, seen func(*jobs.Outcome)) (_ Report, err error) {
	values, err := u.values()
	if err != nil {
		return Report{}, err
	}
	reader := jobinfo.NewReader(run)
	given := func(ctx context.Context, job int64) (jobinfo.Values, error) { return reader.Of(ctx, u.inRun(job)) }
	// The files are not the run's, or a get of its few jobs could replace the whole tables.
	t.Owners = []string{"update"}
	w, err := NewWriter(ctx, t, u.layout, values, given)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	if err := u.keepAll(w); err != nil {
		return Report{}, err
	}
	if run == nil {
		return w.Commit(ctx)
	}
	report, err := w.follow(ctx, run, func(o *jobs.Outcome) error {
		seen(o)
		return u.renumber(o, w.Take)
	})
	for i, f := range report.Failures {
		report.Failures[i].Job, report.Failures[i].Last = u.inRun(f.Job), u.inRun(f.Last)
	}
	return report, err
}

// inRun is the run's number for a job that was missing.
func (u *Update) inRun(job int64) int64 {
	nth, _ := slices.BinarySearch(u.Missing, job)
	return int64(nth)
}

// values reads the whole sweep's params.
func (u *Update) values() (Values, error) {
	of := map[string]func(int64) graph.Value{}
	for _, p := range u.layout.params {
		var err error
		of[p.Name], err = u.sweep.Values(p.Name)
		if err != nil {
			return nil, err
		}
	}
	return func(_ context.Context, param string, first int64, count int) ([]graph.Value, error) {
		values := make([]graph.Value, count)
		for i := range values {
			values[i] = of[param](first + int64(i))
		}
		return values, nil
	}, nil
}

// renumber cuts an outcome of the run where its jobs are not neighbours in the whole sweep.
func (u *Update) renumber(o *jobs.Outcome, take func(*jobs.Outcome) error) error {
	if o.First+o.Count > int64(len(u.Missing)) {
		return fmt.Errorf("the stored result of job %d does not fit the run", o.First)
	}
	numbers := u.Missing[o.First:][:o.Count]
	for nth := int64(0); nth < o.Count; {
		part := *o
		part.First, part.Count, part.Outputs = numbers[nth], rising(numbers[nth:]), nil
		for _, out := range o.Outputs {
			part.Outputs = append(part.Outputs, out.Jobs(nth, part.Count))
		}
		if err := take(&part); err != nil {
			return err
		}
		nth += part.Count
	}
	return nil
}

// rising counts the numbers at the start of a list that go up by one.
func rising(numbers []int64) int64 {
	n := 1
	for n < len(numbers) && numbers[n] == numbers[n-1]+1 {
		n++
	}
	return int64(n)
}

func (u *Update) keepAll(w *Writer) (err error) {
	if u.layout.tabled != nil {
		u.old.spill, err = os.Open(u.old.spillPath())
		if err != nil {
			return err
		}
		defer u.old.spill.Close()
	}
	for job := int64(0); job < u.layout.jobs; {
		if u.from[job] < 0 {
			job++
			continue
		}
		count := rising(u.from[job:])
		if err := w.keep(u.old, u.from[job], job, count); err != nil {
			return err
		}
		job += count
	}
	if u.layout.tabled != nil {
		return checkStamp(u.old.spillPath(), u.old.Stamp)
	}
	return nil
}
