package serve

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

var errFreed = errors.New("the program has been freed")

// program is a job file, and the values that all of its calls share.
type program struct {
	plan   *graph.Plan
	shared []sweep.Held
	notes  tell.Notes

	mu       sync.Mutex
	variants map[string]*jobs.Program // by the shared names that calls leave alone, and their options
}

func (r *request) load() (reply, error) {
	p := &program{variants: map[string]*jobs.Program{}}
	read := r.read
	if r.order.Pickled {
		read = r.unpickle
	}
	if err := read(p); err != nil {
		return reply{}, invalid(err)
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
		g, err = jobfile.LoadIn(string(r.order.Folder), string(r.order.Path))
	} else {
		g, err = jobfile.ParseJSON("job", []byte(r.order.Job), cmp.Or(string(r.order.Folder), "."))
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
	shared, err := sweep.ParseIn(string(r.order.Folder), p.plan, assignments)
	if err != nil {
		return err
	}
	r.say(p.notes.New(shared.Notes...))
	if slices.ContainsFunc(r.order.Values, isLarge) {
		// Little else is allocated, so the values of freed programs would stay. The one before this is mostly freed next.
		debug.FreeOSMemory()
		time.AfterFunc(pullPoolIdle, debug.FreeOSMemory)
	}
	p.shared, err = shared.Snapshot()
	return err
}

func isLarge(v value) bool { return v.Array != nil && v.Array.Size > hostmemory.Limit()/64 }

// given returns an order's options and values, which start with the program's shared ones. Its own replace those of the same name.
func (r *request) given() (_ jobs.Options, _ []sweep.Assignment, shared []sweep.Held, _ error) {
	if r.program == nil {
		return jobs.Options{}, nil, nil, errFreed
	}
	options, err := r.order.Options.ofRun(r.order.Op)
	if err != nil {
		return options, nil, nil, invalid(err)
	}
	assignments, err := r.assignments()
	shared = slices.DeleteFunc(slices.Clone(r.program.shared), func(h sweep.Held) bool {
		return slices.ContainsFunc(r.order.Values, func(v value) bool { return v.Name == h.Name })
	})
	if len(shared) > 0 { // they may give a raw file its shape
		assignments = slices.Insert(assignments, 0, sweep.Assignment{Mode: sweep.Set, Held: shared})
	}
	return options, assignments, shared, err
}

// jobs returns the program of an order, and the jobs of its own values.
func (r *request) jobs() (*jobs.Program, *sweep.Sweep, error) {
	p := r.program
	options, assignments, shared, err := r.given()
	if err != nil {
		return nil, nil, err
	}
	s, err := sweep.ParseIn(string(r.order.Folder), p.plan, assignments)
	if err != nil {
		return nil, nil, invalid(err)
	}
	r.say(p.notes.New(s.Notes...))
	spec := jobs.Spec{Graph: s.Spec.Graph, Set: slices.Clone(s.Spec.Set[:len(shared)]), Options: options}
	s.Spec.Set = s.Spec.Set[len(shared):]

	names := make([]string, len(shared))
	for i, h := range shared {
		names[i] = h.Name
	}
	key := fmt.Sprint(options, names)
	p.mu.Lock()
	defer p.mu.Unlock()
	variant := p.variants[key]
	if variant == nil {
		variant = r.server.client.Program(spec)
		variant.Attend = r.server.wait(0).Attend
	}
	if options.ID == "" { // else no other call has it
		p.variants[key] = variant
	}
	return variant, s, nil
}

// ofRun returns the options of an order's run. Only a caller that waits can be sure that somebody reaches its files.
func (o options) ofRun(op string) (jobs.Options, error) {
	waits := op != "submit"
	// Nothing is left of a call, so it stays in memory unless it names its run or a folder.
	transient := waits && op != "update" && op != "watch" && o.ID == "" && o.Out == nil
	if o.Transient != nil {
		transient = *o.Transient
	}
	run := jobs.Options{
		ID: o.ID, Queue: o.Queue, Priority: jobs.Priority(o.Priority), Profile: o.Profile, Alone: o.Alone, Transient: transient,
		Timeout: o.Timeout.duration(), Folder: string(o.Out), Tile: o.Tile,
	}
	switch {
	case o.InPlace != nil && *o.InPlace:
		run.Placement = jobs.InPlace
	case o.Out != nil:
		return run, errors.New("out is where a run in place has its results, so it needs in_place=True; Run.save writes those of any run")
	case o.InPlace == nil && waits && transient:
		run.Placement = jobs.InPlaceIfReached
	case o.InPlace == nil && waits:
		run.Placement = jobs.InPlaceIfLarge
	}
	if o.Sanitize && o.Queue != "" {
		return run, errors.New("sanitize runs on this machine, so leave out queue")
	}
	if o.Sanitize {
		run.Queue = jobs.SanitizeQueue
	}
	return run, nil
}
