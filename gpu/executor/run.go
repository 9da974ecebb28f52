package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// A run is one request in progress. Runners, each with a queue, take pieces of
// it until none is left. Only the first waits for its queue; all further queues
// are taken only if they are free, so no pool is too small.
type run struct {
	*Executor
	recorder
	req     *Request
	results []byte // the block of the outputs
	props   opencl.QueueProperties

	ctx    context.Context
	abort  context.CancelCauseFunc
	others sync.WaitGroup // runners

	// Guarded by recorder.mu.
	todo    []stretch // last first
	runners int
}

// A stretch is consecutive jobs of a group.
type stretch struct {
	*group
	first, count int // in the group

	// These are set after a failed try.
	most      int  // jobs in a piece, if not 0
	unfused   bool // launch once a job
	exclusive bool // take all of the device's memory
}

func (s stretch) cut(first, count int) stretch {
	s.first, s.count = s.first+first, count
	return s
}

// run returns a result with the failed Parts only. Inputs lists blocks of shared
// memory that hold the request's data.
func (e *Executor) run(ctx context.Context, req *Request, s *survey, outputs []byte, inputs [][]byte) (*Result, error) {
	if err := e.enter(ctx, 1); err != nil {
		return nil, err
	}
	defer e.gate.Release(1)
	r := &run{Executor: e, req: req, results: outputs, props: e.pool.Properties()}
	r.props.Profiling = r.props.Profiling || req.Profile
	r.begin(req, r.props.Profiling)
	r.ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	defer e.residents.dropOwned(r)

	programs, err := r.prepare(s)
	defer e.programs.leave(programs...)
	if err != nil {
		return nil, err
	}
	if len(r.todo) == 0 {
		r.clock.start()
		return &r.result, nil
	}
	if !e.inHost {
		e.pins.add(append(inputs, outputs)...)
	}
	if err := r.drive(slices.ContainsFunc(programs, func(p *program) bool { return p.traits.Prints })); err != nil {
		return nil, err
	}
	r.report(s)
	return &r.result, nil
}

// prepare compiles all that the request needs, and lists the jobs that can run.
func (r *run) prepare(s *survey) (programs []*program, err error) {
	for i := range s.groups {
		g := &s.groups[i]
		if g.Err == nil {
			at := slices.IndexFunc(programs, func(p *program) bool { return p.options == g.Options })
			if at < 0 {
				at, programs = len(programs), append(programs, r.programs.join(r.req.Plan, g.Options))
			}
			g.program = programs[at]
			g.Err = r.prepareGroup(g)
		}
		if err := r.fatal(g.Err); err != nil {
			return programs, err
		}
		if all := (stretch{group: g, count: g.Count}); g.Err != nil {
			r.fail(all, g.Err)
		} else if !r.req.CheckOnly {
			r.todo = append(r.todo, all)
		}
	}
	slices.Reverse(r.todo)
	return programs, nil
}

func (r *run) prepareGroup(g *group) error {
	if err := r.compile(g.program); err != nil {
		return err
	}
	if err := g.program.checkArrays(g.Arrays); err != nil {
		return err
	}
	g.schedule = g.program.schedule(r.req.Alone)
	if r.req.CheckOnly {
		r.result.ReadOnly = g.program.readOnly
		return r.check(g)
	}
	if err := r.size(g); err != nil {
		return err
	}
	if !r.inHost {
		var err error
		if g.helpers, err = r.helperKernels(g.program); err != nil {
			return err
		}
	}
	if g.most > 1 {
		return r.fuse(g)
	}
	return nil
}

func (r *run) drive(prints bool) error {
	asked := time.Now()
	if prints && r.printout != nil {
		if err := r.printout.Begin(r.ctx, r.req.Owner); err != nil {
			return err
		}
		defer func() { r.result.Printf = r.printout.End() }()
	}
	lease, err := r.pool.Acquire(r.ctx, r.props)
	if err != nil {
		return err
	}
	r.leased(asked)
	r.runners = 1
	r.runner(lease)
	r.others.Wait()
	return context.Cause(r.ctx)
}

func (r *run) runner(lease streams.Lease) {
	p := newPiece(r, lease)
	defer p.close()
	for r.ctx.Err() == nil {
		s, ok := r.take()
		if !ok {
			return
		}
		if err := p.execute(s); err != nil {
			r.recover(s, err)
		}
	}
}

// take cuts off the next piece, and starts another runner if more are left.
func (r *run) take() (stretch, bool) {
	r.recorder.mu.Lock()
	defer r.recorder.mu.Unlock()
	if len(r.todo) == 0 {
		r.runners--
		return stretch{}, false
	}
	rest := &r.todo[len(r.todo)-1]
	most := rest.group.most
	if rest.most > 0 {
		most = rest.most
	}
	if !r.inHost && (rest.mixed || rest.unfused) {
		most = min(most, maxViews)
	}
	pieces := (rest.count + most - 1) / most
	s := rest.cut(0, (rest.count+pieces-1)/pieces)
	if *rest = rest.cut(s.count, rest.count-s.count); rest.count == 0 {
		r.todo = r.todo[:len(r.todo)-1]
	}
	if len(r.todo) > 0 && r.runners < r.width() {
		if lease, err := r.pool.TryAcquire(r.props); err == nil {
			r.runners++
			r.others.Go(func() { r.runner(lease) })
		}
	}
	return s, true
}

// width is how many queues can keep the device busy with unrelated work.
func (e *Executor) width() int {
	if e.info.Type == opencl.TypeCPU {
		return min(e.pool.Config().MaxQueues, e.info.ComputeUnits+1)
	}
	return e.pool.Config().MaxQueues
}

// recover decides what becomes of a piece that failed.
func (r *run) recover(s stretch, err error) {
	var some jobErrors
	switch fatal := r.fatal(err); {
	case fatal != nil:
		r.abort(fatal)
	case errors.As(err, &some):
		next := 0
		for _, bad := range some {
			r.retry(s.cut(next, bad.first-next))
			r.fail(s.cut(bad.first, bad.count), bad.explain())
			next = bad.first + bad.count
		}
		r.retry(s.cut(next, s.count-next))
	case errors.Is(err, errUnfusable):
		s.unfused = true
		r.retry(s)
	case errors.Is(err, opencl.ErrOutOfMemory) && !s.exclusive:
		r.residents.dropIdle()
		r.acc.Trim()
		s.most, s.exclusive = (s.count+1)/2, s.count == 1
		r.retry(s)
	case errors.Is(err, opencl.ErrOutOfMemory):
		r.fail(s, &Failure{Code: OutOfMemory, Scope: ScopeDevice, Message: fmt.Sprintf("the job needs %s, and the device could not give that of its %s: %v",
			formatBytes(s.DeviceBytes), formatBytes(r.limit), err)})
	default:
		r.fail(s, err)
	}
}

// fatal returns the request's error if err is not the fault of some jobs.
func (r *run) fatal(err error) error {
	var environment *environmentError
	switch {
	case err == nil || errors.Is(err, ErrCrashed):
		return err
	case errors.Is(err, opencl.ErrPoisoned):
		return fmt.Errorf("%w: %w", ErrCrashed, err)
	case errors.As(err, &environment):
		return environment.error
	default:
		return context.Cause(r.ctx)
	}
}

// An environmentError is a fault of the machine, such as a full disk.
type environmentError struct{ error }

func (r *run) retry(s stretch) {
	r.recorder.mu.Lock()
	defer r.recorder.mu.Unlock()
	if s.count > 0 {
		r.todo = append(r.todo, s)
	}
}

func (r *run) fail(s stretch, err error) {
	part := Part{First: s.job + s.first, Count: s.count}
	if !errors.As(err, &part.Failure) {
		part.Failure = &Failure{Code: Invalid, Message: err.Error()}
	}
	var static *staticError
	if errors.As(err, &static) && part.Failure.Scope == ScopeJob {
		part.Failure.Scope = ScopeProgram
	}
	if part.Static = errors.As(err, &static); part.Static {
		part.DependsOn = slices.Concat(r.req.Plan.OptionsDependOn(), static.inputs)
	}
	r.recorder.mu.Lock()
	defer r.recorder.mu.Unlock()
	r.result.Parts = append(r.result.Parts, part)
}

// A staticError follows from the compiler's options and the types of some inputs alone.
type staticError struct {
	error
	inputs []string
}

func (e *staticError) Unwrap() error { return e.error }

// jobErrors is the error of a piece in which only the listed jobs are at fault.
type jobErrors []badJobs

type badJobs struct {
	first, count int // in the piece
	err          error
}

func (s jobErrors) Error() string { return s[0].err.Error() }

func (b badJobs) explain() error {
	if b.count == 1 {
		return b.err
	}
	return fmt.Errorf("%w (the values are those of the first of %d jobs that fail here)", b.err, b.count)
}

// blame finds the jobs, of count, for which try fails. If there are none it returns err.
func blame(count int, err error, try func(job int) error) error {
	var some jobErrors
	for job := range count {
		switch err, last := try(job), len(some)-1; {
		case err == nil:
		case last >= 0 && some[last].first+some[last].count == job:
			some[last].count++
		default:
			some = append(some, badJobs{job, 1, err})
		}
	}
	if some == nil {
		return err
	}
	return some
}

func tooLarge(need, have int64) error {
	return &Failure{Code: OutOfMemory, Scope: ScopeDevice, Message: fmt.Sprintf("the job needs %s of device memory, and the device has %s for jobs", formatBytes(need), formatBytes(have))}
}

func formatBytes(n int64) string { return fmt.Sprintf("%s (%d bytes)", humanize.IBytes(uint64(n)), n) }

// visit calls f for every node of a schedule, in loops too.
func visit(tasks []graph.Task, f func(*graph.Node)) {
	for i := range tasks {
		if t := &tasks[i]; t.Node != nil {
			f(t.Node)
			visit(t.Body, f)
		}
	}
}
