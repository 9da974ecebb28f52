package dashboard

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/jobs"
)

const (
	shownFailures = 1000 // ranges that are read, and jobs that are listed
	shownMessage  = 64 << 10
)

// failure is the jobs that failed with one message.
type failure struct {
	jobs.Failure
	Count  int64       `json:"count"`
	Ranges [][2]int64  `json:"ranges"` // first and last
	Jobs   []failedJob `json:"jobs"`   // the first ones; none of those that were cancelled
}

type failedJob struct {
	Job    int64  `json:"job"`
	Values string `json:"values"`
	Worker string `json:"worker"`
	Device string `json:"device"`
}

func readFailures(ctx context.Context, run *jobs.Run) ([]failure, error) {
	outcomes, err := run.Failures(ctx, shownFailures)
	if err != nil {
		return nil, err
	}
	space, err := run.Space(ctx)
	if err != nil {
		return nil, err
	}
	failures := group(outcomes)
	for _, f := range failures {
		for i, job := range f.Jobs {
			values, err := space.Job(ctx, job.Job)
			if err != nil {
				return nil, err
			}
			f.Jobs[i].Values = values.Swept().String()
			if space.Tiles != nil {
				f.Jobs[i].Values = strings.TrimSuffix("the tile "+space.Tiles.Name(job.Job)+", "+f.Jobs[i].Values, ", ")
			}
		}
	}
	return failures, nil
}

// group gives each message once, in the order of its first job.
func group(outcomes []*jobs.Outcome) (failures []failure) {
	slices.SortFunc(outcomes, func(a, b *jobs.Outcome) int { return cmp.Compare(a.First, b.First) })
	listed := 0
	for _, o := range outcomes {
		cause := *o.Failure
		if len(cause.Message) > shownMessage {
			cause.Message = cause.Message[:shownMessage] + "\n… `submit get` writes the rest to failed.jsonl"
		}
		i := slices.IndexFunc(failures, func(f failure) bool { return f.Failure == cause })
		if i < 0 {
			i = len(failures)
			failures = append(failures, failure{Failure: cause})
		}
		f, last := &failures[i], o.First+o.Count-1
		f.Count += o.Count
		if n := len(f.Ranges); n > 0 && f.Ranges[n-1][1]+1 == o.First {
			f.Ranges[n-1][1] = last
		} else {
			f.Ranges = append(f.Ranges, [2]int64{o.First, last})
		}
		for job := o.First; job <= last && cause.Code != executor.Cancelled && (listed < shownFailures || f.Jobs == nil); job++ {
			f.Jobs = append(f.Jobs, failedJob{Job: job, Worker: o.Worker, Device: o.Device})
			listed++
		}
	}
	return failures
}
