package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/telemetry"
)

const (
	// readingAtOnce is how long a reading goes on before it shows what it has.
	readingAtOnce = 3 * time.Second
	// outputPatience is how long an outcome's outputs may take, as when their file is out of reach.
	outputPatience = 10 * time.Second
)

var errOutOfReach = fmt.Errorf("it could not be read within %v", outputPatience)

// made is what a run has made so far.
type made struct {
	Files []file `json:"files"`
	// Absent says why there are none.
	Absent string `json:"absent,omitempty"`
	// Note says what they leave out.
	Note string `json:"note,omitempty"`
	// These are for a run with a profile.
	Steps      []telemetry.Phase `json:"steps"`
	Bottleneck string            `json:"bottleneck,omitempty"`

	reader *reader
}

// A file shows an output, a table or a reduction.
type file struct {
	Name    string           `json:"name"`
	About   string           `json:"about"` // its types and shapes
	Table   *results.Excerpt `json:"table,omitempty"`
	Text    string           `json:"text,omitempty"`
	Figures []figure         `json:"figures,omitempty"`
	Problem string           `json:"problem,omitempty"`
}

// picture returns the PNG of one of the figures, or nil.
func (m made) picture(key string) []byte {
	for _, file := range m.Files {
		for _, f := range file.Figures {
			if f.Key == key {
				return f.png
			}
		}
	}
	return nil
}

// A reader goes through a run's outcomes once, however often it is asked, and only as far as the page needs.
type reader struct {
	run      *jobs.Run
	space    *jobs.Space
	bookmark jobs.Bookmark
	seen     runstore.Coverage // by their places among the jobs that run
	profile  opencl.Profile
	// These are nil until a job's shapes are known.
	outputs    []*output
	reductions *reductions
}

func newResults(serving context.Context, client *jobs.Client) *cache[string, made] {
	read := func(ctx context.Context, id string, earlier made) (made, error) {
		run, err := client.Run(ctx, id)
		if err != nil {
			return made{}, err
		}
		if run.Options().Transient {
			return made{Absent: "A transient run's results go only to its submitter."}, nil
		}
		r := earlier.reader
		if r == nil || r.run.Fingerprint() != run.Fingerprint() {
			r = &reader{run: run}
		}
		news, err := r.catchUp(ctx)
		if err != nil || !news && r == earlier.reader {
			return earlier, err
		}
		return r.made(ctx), nil
	}
	// Few are kept, as a reducer can be large. Reading one again costs little.
	return newCache(serving, 4, read, time.Now)
}

// madeBy returns what the run has made whose details are shown. Results that were slow
// to read are kept for long, so they may be those of a run that has been deleted since.
func madeBy(id string, details *cache[string, detail], results *cache[string, made]) (made, error) {
	d, err := details.get(id)
	if err != nil {
		return made{}, err
	}
	m, err := results.get(id)
	if m.reader != nil && m.reader.run.Fingerprint() != d.fingerprint {
		return made{Absent: "Reading…"}, nil
	}
	return m, err
}

// catchUp reads on for a while, and reports whether there was anything new.
func (r *reader) catchUp(ctx context.Context) (news bool, err error) {
	if r.space == nil {
		if err := r.begin(ctx); err != nil {
			return false, err
		}
	}
	if !r.wantsMore() {
		return false, nil
	}
	start := time.Now()
	var takeErr error
	err = r.run.OutcomesSince(ctx, &r.bookmark, func(batch []*jobs.Outcome) bool {
		news = true
		if takeErr == nil {
			takeErr = r.take(ctx, batch)
		}
		return takeErr == nil && r.wantsMore() && time.Since(start) < readingAtOnce
	})
	if takeErr != nil {
		return news, takeErr
	}
	return news, err
}

func (r *reader) begin(ctx context.Context) (err error) {
	r.space, err = r.run.Space(ctx)
	if err != nil || r.space.Jobs == 0 {
		return err
	}
	return r.learnShapes(ctx, r.space.Only.Nth(0))
}

// learnShapes decides from one job how all are shown, unless that job fails its checks.
func (r *reader) learnShapes(ctx context.Context, job int64) error {
	shapes, err := r.space.Shapes(ctx, job)
	if err != nil || shapes.Err != nil {
		return err
	}
	r.outputs = newOutputs(ctx, r.space, job, shapes)
	r.reductions, err = newReductions(r.run, r.space, shapes)
	return err
}

// wantsMore reports whether another outcome could add to what is shown.
func (r *reader) wantsMore() bool {
	if r.reductions == nil || r.reductions.reducer != nil || r.run.Options().Profile {
		return true
	}
	return slices.ContainsFunc(r.outputs, func(o *output) bool {
		wanted := records.Range{Last: r.space.Only.Below(o.wantsBelow()) - 1}
		return len(r.seen.Gaps(wanted)) > 0
	})
}

func (r *reader) take(ctx context.Context, batch []*jobs.Outcome) error {
	for _, o := range batch {
		if err := r.prepareFor(ctx, o); err != nil {
			return err
		}
	}
	for _, o := range batch {
		first := r.space.Only.Below(o.First)
		r.seen.Add(records.Range{First: first, Last: first + o.Count - 1})
		r.profile.Merge(o.Profile)
		if err := r.takeOutputs(ctx, o); err != nil {
			return err
		}
		if r.reductions == nil { // no job has succeeded
			continue
		}
		if err := r.reductions.take(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// takeOutputs leaves an output's error with that output, unless it is the broker's, and so will pass.
func (r *reader) takeOutputs(ctx context.Context, o *jobs.Outcome) error {
	patient, cancel := context.WithTimeoutCause(ctx, outputPatience, errOutOfReach)
	defer cancel()
	for _, output := range r.outputs {
		output.take(patient, r.space, o)
		if errors.Is(output.err, jobs.ErrUnavailable) {
			return output.err
		}
	}
	return nil
}

// prepareFor follows an open run as it grows, and learns the shapes if the first job did not give them.
func (r *reader) prepareFor(ctx context.Context, o *jobs.Outcome) (err error) {
	if o.First+o.Count > r.space.Jobs {
		r.space, err = r.run.Space(ctx)
		if err != nil {
			return err
		}
	}
	if r.reductions == nil && o.Failure == nil {
		return r.learnShapes(ctx, o.First)
	}
	return nil
}

func (r *reader) made(ctx context.Context) made {
	m := made{reader: r}
	if r.reductions == nil {
		m.Absent = "No job has a result."
		return m
	}
	if sweep := r.space.Sweep(); sweep.Only.Below(sweep.Jobs) < sweep.Jobs {
		m.Note = fmt.Sprintf("This run has only %s of its command's %s. Its tables and reductions leave out the others, which its folder may have.",
			humanize.Comma(sweep.Only.Len()), results.Count(sweep.Jobs, "job"))
	}
	for _, o := range r.outputs {
		m.Files = append(m.Files, o.show(ctx, r.space))
	}
	m.Files = append(m.Files, r.reductions.show(ctx, r.space)...)

	for name, stat := range r.profile.Steps {
		m.Steps = append(m.Steps, telemetry.Phase{Name: name, Count: stat.Count, Total: stat.Total})
	}
	slices.SortFunc(m.Steps, telemetry.LongestFirst)
	if r.profile.Profiled > 0 {
		m.Bottleneck = r.profile.Bottleneck()
	}
	return m
}
