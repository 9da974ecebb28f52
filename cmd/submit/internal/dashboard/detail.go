package dashboard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry"
)

const (
	shownFailures = 100 // ranges of jobs
	shownMessage  = 64 << 10
	shownRows     = 500
	keptDetails   = 32
)

// detail is what the page shows of the run that is open.
type detail struct {
	Status   jobs.Status `json:"status"`
	Failures []failure   `json:"failures"`
	// NoTrace says why there is no waterfall.
	NoTrace  string          `json:"no_trace,omitempty"`
	Trace    string          `json:"trace,omitempty"`
	Duration time.Duration   `json:"duration_ns"`
	Rows     []telemetry.Row `json:"rows"`
	MoreRows int             `json:"more_rows"`
}

// failure is the jobs that failed with one message.
type failure struct {
	jobs.Failure
	Count  int64      `json:"count"`
	Ranges [][2]int64 `json:"ranges"` // first and last
	Worker string     `json:"worker"`
	Device string     `json:"device"`
	Values string     `json:"values"` // these three are of the first job
}

// details reads a run once for all the browsers that have it open.
type details struct {
	serving context.Context // a browser that leaves must not fail the others
	client  *jobs.Client
	entries *lru.Cache[string, *entry]
}

type entry struct {
	sync.Mutex // held while reading
	expires    time.Time
	detail     detail
	err        error
}

func newDetails(serving context.Context, client *jobs.Client) (*details, error) {
	entries, err := lru.New[string, *entry](keptDetails)
	return &details{serving, client, entries}, err
}

func (d *details) get(id string) (detail, error) {
	if err := jobs.ValidID(id); err != nil {
		return detail{}, err
	}
	e := &entry{}
	if earlier, found, _ := d.entries.PeekOrAdd(id, e); found {
		e = earlier
	}
	e.Lock()
	defer e.Unlock()
	if start := time.Now(); start.After(e.expires) {
		ctx, cancel := context.WithTimeout(d.serving, readTimeout)
		defer cancel()
		e.detail, e.err = d.read(ctx, id)
		e.expires = time.Now().Add(rest(0))
		if e.err == nil {
			e.expires = time.Now().Add(rest(time.Since(start)))
		}
	}
	return e.detail, e.err
}

func (d *details) read(ctx context.Context, id string) (out detail, err error) {
	run, err := d.client.Run(ctx, id)
	if err != nil {
		return out, err
	}
	out.Status, err = run.Status(ctx)
	if err != nil {
		return out, err
	}
	if out.Status.Failed+out.Status.Cancelled > 0 {
		outcomes, err := run.Failures(ctx, shownFailures)
		if err != nil {
			return out, err
		}
		out.Failures = group(outcomes)
		given := jobinfo.NewReader(run)
		for i, f := range out.Failures {
			values, err := given.Of(ctx, f.Ranges[0][0])
			if err != nil {
				return out, err
			}
			out.Failures[i].Values = values.Swept().String()
		}
	}
	trace, err := telemetry.Read(ctx, d.client.Conn(), run.TraceID())
	switch {
	case errors.Is(err, jobs.ErrUnavailable):
		return out, err
	case err != nil:
		out.NoTrace = err.Error()
	default:
		tree := trace.Tree()
		rows := tree.Rows()
		out.Trace, out.Duration = tree.Trace, tree.Duration
		out.Rows, out.MoreRows = rows[:min(len(rows), shownRows)], max(len(rows)-shownRows, 0)
	}
	return out, nil
}

// group gives each message once, in the order of its first job.
func group(outcomes []*jobs.Outcome) (failures []failure) {
	slices.SortFunc(outcomes, func(a, b *jobs.Outcome) int { return cmp.Compare(a.First, b.First) })
	for _, o := range outcomes {
		cause := *o.Failure
		if len(cause.Message) > shownMessage {
			cause.Message = cause.Message[:shownMessage] + "\n… `submit get` writes the rest to failed.jsonl"
		}
		i := slices.IndexFunc(failures, func(f failure) bool { return f.Failure == cause })
		if i < 0 {
			i, failures = len(failures), append(failures, failure{Failure: cause, Worker: o.Worker, Device: o.Device})
		}
		f, last := &failures[i], o.First+o.Count-1
		f.Count += o.Count
		if n := len(f.Ranges); n > 0 && f.Ranges[n-1][1]+1 == o.First {
			f.Ranges[n-1][1] = last
		} else {
			f.Ranges = append(f.Ranges, [2]int64{o.First, last})
		}
	}
	return failures
}
