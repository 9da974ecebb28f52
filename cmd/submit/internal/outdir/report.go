package outdir

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
)

// Report is how a run ended.
type Report struct {
	Jobs, Done, Failed, Cancelled int64
	Unfinished                    int64     // when the run is still going
	Kept                          int64     // of Done, those that an update found in the folder
	Failures                      []Failure // in job order
	Files                         []string  // the outputs, relative to the folder; y/*.npy for one per job
	// NoIndex means that jobs.csv and the swept params were left out, because
	// more than MaxUnrun jobs were cancelled.
	NoIndex bool
	// Unreduced says why some reductions have no file.
	Unreduced error
}

// Unfinished is the code, in failed.jsonl, of the jobs that a run has yet to do.
const Unfinished executor.Code = "unfinished"

// Failure is a range of jobs that failed alike, and a line of failed.jsonl.
type Failure struct {
	Job     int64  `json:"job"`
	Last    int64  `json:"last"`
	Code    string `json:"code"`
	Message string `json:"message"`
	Worker  string `json:"worker,omitempty"`
	Device  string `json:"device,omitempty"`
	// Values are the swept ones of Job. They are read only for a failure that is shown.
	Values jobinfo.Values `json:"values,omitempty"`
}

// Given reads what a job was given.
type Given func(ctx context.Context, job int64) (jobinfo.Values, error)

// Name fills in the values.
func (f *Failure) Name(ctx context.Context, given Given) error {
	values, err := given(ctx, f.Job)
	f.Values = values.Swept()
	return err
}

// Add counts jobs that have no result.
func (r *Report) Add(o *jobs.Outcome) {
	f := Failure{Job: o.First, Last: o.First + o.Count - 1, Code: string(o.Failure.Code), Message: o.Failure.Message}
	switch o.Failure.Code {
	case executor.Cancelled:
		r.Cancelled += o.Count
	case Unfinished:
		r.Unfinished += o.Count
	default:
		r.Failed += o.Count
		f.Worker, f.Device = o.Worker, o.Device
	}
	// A long build log may come with every outcome. Keep one copy.
	if n := len(r.Failures); n > 0 && r.Failures[n-1].Message == f.Message {
		f.Message = r.Failures[n-1].Message
	}
	r.Failures = append(r.Failures, f)
}

// Merge sorts the failures and joins neighbouring ranges, so that they do not show how jobs were batched.
func (r *Report) Merge() {
	slices.SortFunc(r.Failures, func(a, b Failure) int { return cmp.Compare(a.Job, b.Job) })
	merged := r.Failures[:0]
	for _, f := range r.Failures {
		if n := len(merged) - 1; n >= 0 && merged[n].continuedBy(f) {
			merged[n].Last = f.Last
			if merged[n].Worker == "" {
				merged[n].Worker, merged[n].Device = f.Worker, f.Device
			}
		} else {
			merged = append(merged, f)
		}
	}
	r.Failures = merged
}

func (f *Failure) continuedBy(next Failure) bool {
	samePlace := f.Worker == next.Worker && f.Device == next.Device
	return f.Last+1 == next.Job && f.Code == next.Code && f.Message == next.Message && (samePlace || !f.ownFault())
}

// ownFault tells a failure of single jobs from one that all jobs with its program, or of its run, have.
func (f *Failure) ownFault() bool {
	return !slices.Contains([]executor.Code{executor.Cancelled, executor.Build, Unfinished}, executor.Code(f.Code))
}

// namedFailures is how many lines of failed.jsonl have their job's values.
const namedFailures = 10_000

// writeFailures gives the first jobs that failed by a fault of their own a line each.
func (r *Report) writeFailures(ctx context.Context, w io.Writer, given Given) error {
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	named := 0
	for _, rest := range r.Failures {
		for rest.Job <= rest.Last {
			line := rest
			if named < namedFailures {
				named++
				if line.ownFault() {
					line.Last = line.Job
				}
				if err := line.Name(ctx, given); err != nil {
					return err
				}
			}
			if err := lines.Encode(line); err != nil {
				return err
			}
			rest.Job = line.Last + 1
		}
	}
	return nil
}
