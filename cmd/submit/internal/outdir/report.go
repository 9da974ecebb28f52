package outdir

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
)

// Report is how a run ended.
type Report struct {
	Jobs, Done, Failed, Cancelled int64
	Failures                      []Failure // in job order
	Files                         []string  // the outputs, relative to the folder; y/*.npy for one per job
	// NoIndex means that jobs.csv and the swept params were left out, because
	// more than MaxUnrun jobs were cancelled.
	NoIndex bool
}

// Failure is a range of jobs that failed alike, and a line of failed.jsonl.
type Failure struct {
	Job     int64  `json:"job"`
	Last    int64  `json:"last"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Add counts jobs that have no result.
func (r *Report) Add(first, count int64, f jobs.Failure) {
	code, message := string(f.Code), f.Message
	if f.Code == executor.Cancelled {
		r.Cancelled += count
	} else {
		r.Failed += count
	}
	// A long build log may come with every outcome. Keep one copy.
	if n := len(r.Failures); n > 0 && r.Failures[n-1].Message == message {
		message = r.Failures[n-1].Message
	}
	r.Failures = append(r.Failures, Failure{first, first + count - 1, code, message})
}

// Merge sorts the failures and joins neighbouring ranges, so that they do not show how jobs were batched.
func (r *Report) Merge() {
	slices.SortFunc(r.Failures, func(a, b Failure) int { return cmp.Compare(a.Job, b.Job) })
	merged := r.Failures[:0]
	for _, f := range r.Failures {
		if n := len(merged) - 1; n >= 0 && merged[n].Last+1 == f.Job && merged[n].Code == f.Code && merged[n].Message == f.Message {
			merged[n].Last = f.Last
		} else {
			merged = append(merged, f)
		}
	}
	r.Failures = merged
}

func (r *Report) writeFailures(w io.Writer) error {
	lines := json.NewEncoder(w)
	lines.SetEscapeHTML(false)
	for _, f := range r.Failures {
		if err := lines.Encode(f); err != nil {
			return err
		}
	}
	return nil
}
