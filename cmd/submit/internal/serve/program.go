package serve

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// program is a job file, and the values that all of its calls share.
type program struct {
	plan   *graph.Plan
	shared []sweep.Held
	notes  tell.Notes
}

func (r *request) load() (reply, error) {
	p := &program{}
	if err := r.inFolder(func() error { return invalid(r.read(p)) }); err != nil {
		return reply{}, err
	}
	var done reply
	for _, in := range p.plan.Inputs() {
		done.Inputs = append(done.Inputs, in.Name)
	}
	for _, param := range p.plan.Params() {
		done.Params = append(done.Params, param.Name)
	}
	done.Text = p.plan.Graph().Name
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	if r.ctx.Err() == nil { // else nobody would free it
		r.server.programs[r.order.ID] = p
	}
	return done, r.ctx.Err()
}

func (r *request) read(p *program) (err error) {
	var g *graph.Graph
	if r.order.Path != nil {
		g, err = jobfile.Load(string(r.order.Path))
	} else {
		g, err = jobfile.Parse("job", []byte(r.order.Job), ".")
	}
	if err != nil {
		return err
	}
	p.plan, err = graph.Compile(g)
	if err != nil {
		return err
	}
	assignments, err := r.assignments()
	if err != nil {
		return err
	}
	shared, err := sweep.Parse(p.plan, assignments)
	if err != nil {
		return err
	}
	r.say(p.notes.New(shared.Notes...))
	p.shared, err = shared.Snapshot()
	return err
}

// sharedWith returns the shared values that a call's own do not replace.
func (p *program) sharedWith(own []value) []sweep.Held {
	return slices.DeleteFunc(slices.Clone(p.shared), func(h sweep.Held) bool {
		return slices.ContainsFunc(own, func(v value) bool { return v.Name == h.Name })
	})
}

// parse returns the jobs of some assignments, which may be none, with shared values.
func (p *program) parse(shared []sweep.Held, own []sweep.Assignment, o jobs.Options) (*sweep.Sweep, error) {
	if len(shared) > 0 {
		own = append([]sweep.Assignment{{Mode: sweep.Set, Held: shared}}, own...)
	}
	s, err := sweep.Parse(p.plan, own)
	if err != nil {
		return nil, invalid(err)
	}
	o.Meta = s.Spec.Meta
	s.Spec.Options = o
	return s, nil
}

// sweep returns the jobs of a call. It must run in Python's folder.
func (r *request) sweep() (*sweep.Sweep, error) {
	if r.program == nil {
		return nil, errors.New("the program has been freed")
	}
	o, err := r.order.Options.ofRun(r.order.Op != "submit")
	if err != nil {
		return nil, invalid(err)
	}
	own, err := r.assignments()
	if err != nil {
		return nil, err
	}
	s, err := r.program.parse(r.program.sharedWith(r.order.Values), own, o)
	if err == nil {
		r.say(r.program.notes.New(s.Notes...))
	}
	return s, err
}

// ofRun returns the options of a run. Only a caller that waits can be sure that somebody reaches its files.
func (o options) ofRun(waits bool) (jobs.Options, error) {
	run := jobs.Options{
		ID: o.ID, Queue: o.Queue, Priority: jobs.Priority(o.Priority), Profile: o.Profile, Alone: o.Alone, Transient: o.Transient,
		Timeout: time.Duration(math.Ceil(min(o.Timeout*float64(time.Second), 1<<62))), Folder: string(o.Out),
	}
	switch {
	case o.InPlace != nil && *o.InPlace:
		run.Placement = jobs.InPlace
	case o.Out != nil:
		return run, errors.New("out is where a run in place has its results, so it needs in_place=True; Run.save writes those of any run")
	case o.InPlace == nil && waits:
		run.Placement = jobs.InPlaceIfLarge
	}
	if o.Sanitize && o.Queue != "" {
		return run, errors.New("sanitize runs on this machine, so leave out queue")
	}
	if o.Sanitize {
		run.Queue = local.SanitizeQueue
	}
	return run, nil
}
