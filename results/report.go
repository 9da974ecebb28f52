package results

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
)

// Report is how a run ended.
type Report struct {
	Run   *jobs.Run // nil if an update or a call needed none of its own
	Space *jobs.Space

	Jobs, Done, Failed, Cancelled int64
	Unfinished                    int64     // when the run is still going, or is an update that is fetched elsewhere
	Kept                          int64     // of Done, those that an update found in the folder
	Failures                      []Failure // in job order, for all that are not Done
	// Unreduced says why some reductions could not be made.
	Unreduced error
	Profile   *opencl.Profile // nil unless the run was asked for one

	// Files lists a folder's outputs from there on, with y/*.npy for one that each job has.
	// It is empty where the folder kept its earlier files instead.
	Files []string
}

// Unfinished is the code, in failed.jsonl, of the jobs that a run has no outcome for.
const Unfinished executor.Code = "unfinished"

// Failure is a range of jobs that failed alike, and a line of failed.jsonl.
type Failure struct {
	Job     int64         `json:"job"`
	Last    int64         `json:"last"`
	Code    executor.Code `json:"code"`
	Message string        `json:"message"`
	Worker  string        `json:"worker,omitempty"`
	Device  string        `json:"device,omitempty"`
	// Tile is the box of Job, without its halo, in a run with tiles.
	Tile string `json:"tile,omitempty"`
	// Values are the swept ones of Job. Only Report.Named fills them in, and Tile.
	Values jobs.Values `json:"values,omitempty"`
}

// FailuresSoFar returns a report of just the jobs of a run that have failed or were cancelled. It waits for none.
func FailuresSoFar(ctx context.Context, run *jobs.Run) (r Report, err error) {
	outcomes, err := run.Failures(ctx, math.MaxInt)
	if err != nil {
		return r, err
	}
	for _, o := range outcomes {
		r.add(o)
	}
	r.joinFailures()
	r.Space, err = run.Space(ctx)
	return r, err
}

// Named returns a failure with the values and the tile of its first job.
func (r *Report) Named(ctx context.Context, f Failure) (Failure, error) {
	if tiles := r.Space.Tiles; tiles != nil {
		f.Tile = tiles.Name(f.Job)
	}
	if f.Values != nil || !r.Space.Only.Has(f.Job) {
		return f, nil
	}
	values, err := r.Space.Job(ctx, f.Job)
	f.Values = append(jobs.Values{}, values.Swept()...)
	return f, err
}

func (r *Report) add(o *jobs.Outcome) {
	if o.Failure == nil {
		r.Done += o.Count
		return
	}
	f := Failure{Job: o.First, Last: o.First + o.Count - 1, Code: o.Failure.Code, Message: o.Failure.Message}
	switch f.Code {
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

// addWithout counts the jobs from first up to end, which have no outcome.
func (r *Report) addWithout(first, end int64, to Sink) {
	const stillGoing, leftOut = "the run is still going", "the run is an update, which left it out"
	unfinished := func(first, count int64, why string) {
		r.add(&jobs.Outcome{First: first, Count: count, Failure: &jobs.Failure{Code: Unfinished, Message: why}})
	}
	if r.Space.Only == nil && first < end {
		unfinished(first, end-first, stillGoing)
		return
	}
	for job := first; job < end; job++ {
		switch {
		case !r.Space.Tiles.Has(job):
		case r.Space.Only.Has(job):
			unfinished(job, 1, stillGoing)
		case to.Has(job):
			r.Done++
			r.Kept++
		default:
			unfinished(job, 1, leftOut)
		}
		if n := len(r.Failures); n > 1 && r.Failures[n-2].continuedBy(r.Failures[n-1]) {
			r.Failures[n-2].Last, r.Failures = r.Failures[n-1].Last, r.Failures[:n-1]
		}
	}
}

// joinFailures sorts the failures and joins neighbouring ranges, so that they do not show how jobs were batched.
func (r *Report) joinFailures() {
	slices.SortFunc(r.Failures, func(a, b Failure) int { return cmp.Compare(a.Job, b.Job) })
	joined := r.Failures[:0]
	for _, f := range r.Failures {
		if n := len(joined) - 1; n >= 0 && joined[n].continuedBy(f) {
			joined[n].Last = f.Last
			if joined[n].Worker == "" {
				joined[n].Worker, joined[n].Device = f.Worker, f.Device
			}
		} else {
			joined = append(joined, f)
		}
	}
	r.Failures = joined
}

func (f *Failure) continuedBy(next Failure) bool {
	samePlace := f.Worker == next.Worker && f.Device == next.Device
	return f.Last+1 == next.Job && f.Code == next.Code && f.Message == next.Message && (samePlace || !ownFault(f.Code))
}

// ownFault tells a failure of single jobs from one that all jobs with its program, or of its run, have.
func ownFault(code executor.Code) bool {
	return code != executor.Cancelled && code != executor.Build && code != Unfinished
}

// succeeded returns the jobs that are Done.
func (r *Report) succeeded() (done jobs.Subset) {
	var next int64
	existing := r.Space.Existing()
	for _, f := range append(slices.Clip(r.Failures), Failure{Job: r.Space.Jobs}) {
		for some := range existing.Within(next, f.Job) {
			done.Add(some.First, some.Count())
		}
		next = f.Last + 1
	}
	return done
}

// namedFailures is how many lines of failed.jsonl have their job's values.
const namedFailures = 10_000

// writeFailures gives the first jobs that failed by a fault of their own a line each.
func (r *Report) writeFailures(ctx context.Context, w io.Writer) (err error) {
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	named := 0
	for _, rest := range r.Failures {
		for rest.Job <= rest.Last {
			line := rest
			if named < namedFailures {
				named++
				if ownFault(line.Code) {
					line.Last = line.Job
				}
				if line, err = r.Named(ctx, line); err != nil {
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
