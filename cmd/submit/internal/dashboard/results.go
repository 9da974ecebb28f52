package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/telemetry"
)

const (
	shownJobs     = 4
	shownPictures = 12
	// largestPicture bounds what is read to draw one.
	largestPicture = 256 << 20
	// readingAtOnce is how long a reading goes on before it shows what it has.
	readingAtOnce = 3 * time.Second
	// picturePatience is how long a picture may take, as when its file is out of reach.
	picturePatience = 10 * time.Second
)

// made is what a run has made so far.
type made struct {
	Pictures   []figure `json:"pictures"`
	Reductions []figure `json:"reductions"`
	// These are for a run with a profile.
	Steps      []telemetry.Phase `json:"steps"`
	Bottleneck string            `json:"bottleneck,omitempty"`

	reader *reader
}

// A reader goes through a run's outcomes once, however often it is asked.
type reader struct {
	run      *jobs.Run
	bookmark jobs.Bookmark
	reducer  *jobs.Reducer
	profile  opencl.Profile
	looked   int64 // jobs whose outputs were looked at
	pictures []figure
}

func newResults(serving context.Context, client *jobs.Client) *cache[string, made] {
	read := func(ctx context.Context, id string, earlier made) (made, error) {
		run, err := client.Run(ctx, id)
		if err != nil || run.Options().Transient { // its results are its submitter's alone
			return made{}, err
		}
		if earlier.reader == nil || earlier.reader.run.Fingerprint() != run.Fingerprint() {
			reducer, err := run.NewReducer()
			if err != nil {
				return made{}, err
			}
			earlier = made{reader: &reader{run: run, reducer: reducer}}
		}
		if news, err := earlier.reader.catchUp(ctx); !news || err != nil {
			return earlier, err
		}
		return earlier.reader.made(), nil
	}
	// Few are kept, as a reducer can be large. Reading one again costs little.
	return newCache(serving, 4, read, func(made) bool { return false })
}

// wantsMore reports whether another outcome could add to what is shown.
func (r *reader) wantsMore() bool {
	return r.looked < shownJobs || len(r.run.Plan().Reductions()) > 0 || r.run.Options().Profile
}

// catchUp reads on for a while, and reports whether there was anything new.
func (r *reader) catchUp(ctx context.Context) (news bool, err error) {
	if !r.wantsMore() {
		return false, nil
	}
	start := time.Now()
	var takeErr error
	err = r.run.OutcomesSince(ctx, &r.bookmark, func(batch []*jobs.Outcome) bool {
		news = true
		for _, o := range batch {
			r.profile.Merge(o.Profile)
			takeErr = cmp.Or(takeErr, r.reducer.Add(ctx, o), r.drawFirstJobs(ctx, o))
		}
		return takeErr == nil && r.wantsMore() && time.Since(start) < readingAtOnce
	})
	return news, cmp.Or(takeErr, err)
}

func (r *reader) drawFirstJobs(ctx context.Context, o *jobs.Outcome) error {
	for nth := int64(0); o.Failure == nil && nth < o.Count && r.looked < shownJobs; nth++ {
		r.looked++
		values, err := r.run.Given(ctx, o.First+nth, 1)
		if err != nil {
			return err
		}
		for i, output := range o.Outputs {
			shape := layoutOf(output.Array, r.run.Plan().Outputs()[i].Format)
			if !shape.isPicture() || len(r.pictures) == shownPictures {
				continue
			}
			f, err := drawOutput(ctx, output.Jobs(nth, 1), shape)
			if err != nil {
				f.Text, r.looked = err.Error(), shownJobs // other jobs would fare no better
			}
			f.job, f.Name, f.Of = o.First+nth, output.Name, fmt.Sprintf("job %d %s", o.First+nth, jobs.Values(values[0]).Swept())
			r.pictures = append(r.pictures, f)
		}
	}
	return nil
}

func drawOutput(ctx context.Context, output jobs.Output, shape layout) (figure, error) {
	if output.Size() > largestPicture {
		return figure{}, fmt.Errorf("it is not drawn, as it has over %s", humanize.IBytes(largestPicture))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, picturePatience, fmt.Errorf("it could not be read within %v", picturePatience))
	defer cancel()
	data := output.Open(ctx)
	defer data.Close()
	return shape.draw(data)
}

func (r *reader) made() made {
	m := made{Pictures: slices.Clone(r.pictures), reader: r}
	slices.SortStableFunc(m.Pictures, func(a, b figure) int { return cmp.Compare(a.job, b.job) })

	reductions, fault := r.reducer.Reductions()
	for i, reduction := range reductions {
		if reduction.Jobs == 0 && fault == nil {
			continue
		}
		f, err := figure{}, fault
		if reduction.Data != nil {
			f, err = layoutOf(reduction.Array, r.run.Plan().Reductions()[i].Format).draw(bytes.NewReader(reduction.Data))
		}
		if err != nil {
			f.Text = err.Error()
		}
		f.Name, f.Of = r.run.Plan().Reductions()[i].Name, results.Count(reduction.Jobs, "job")
		if info := r.run.Plan().Reductions()[i]; info.By != nil {
			f.Of += " in " + results.Count(reduction.Axis.Rows, "group") + ", " + info.Key()
		}
		m.Reductions = append(m.Reductions, f)
	}

	for name, stat := range r.profile.Steps {
		m.Steps = append(m.Steps, telemetry.Phase{Name: name, Count: stat.Count, Total: stat.Total})
	}
	slices.SortFunc(m.Steps, telemetry.LongestFirst)
	if r.profile.Profiled > 0 {
		m.Bottleneck = r.profile.Bottleneck()
	}
	return m
}
