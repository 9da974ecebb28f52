package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// A run is one request in progress. Runners, each with a queue, take chunks of
// it until none is left. Only the first waits for its queue; all further queues
// are taken only if they are free, so no pool is too small.
type run struct {
	executor      *Executor
	req           *Request
	number        uint64
	results       []byte // the block of the outputs
	recorder      *recorder
	compiler      compiler
	queues        queues.Config
	memoryBackend memory.Backend // set once a program has compiled
	programs      map[string]*refcache.Ref[*program]
	staged        []*totals.Total // as in Plan.Reduced; nil where the host reduces
	taken         []int           // the indexes of those that have taken the jobs
	printed       printout.Text

	ctx    context.Context
	abort  context.CancelCauseFunc
	others sync.WaitGroup // runners

	mu      sync.Mutex  // guards the rest
	todo    []sizeGroup // last first
	runners int
	failed  []failedJobs
}

// run runs one window. Blocks lists the shared memory
// that holds the request's inputs.
func (e *Executor) run(ctx context.Context, req *Request, s *resultLayout, outputs []byte, blocks [][]byte) (*windowReply, error) {
	if req.totals.Drop {
		e.totals.Drop(req.totals.Request)
		return &windowReply{}, nil
	}
	if err := e.enter(ctx, 1); err != nil {
		return nil, err
	}
	defer e.gate.Release(1)
	req.Alone = req.Alone || e.reports != nil
	r := e.newRun(ctx, req, outputs)
	defer r.close()

	if err := r.prepare(s); err != nil {
		return nil, r.explain(err)
	}
	var schedule *graph.Schedule // if any job has run
	switch {
	case req.totals.Fetch != nil:
		if err := r.fetch(req.totals.Fetch); err != nil {
			return nil, r.explain(err)
		}
	case req.CheckOnly:
		if err := r.check(); err != nil {
			return nil, r.explain(err)
		}
		r.recorder.clock.start()
	case len(r.todo) == 0:
		r.recorder.clock.start()
	default:
		schedule = r.todo[0].programGroup.schedule
		r.memoryBackend.Share(append(blocks, outputs)...)
		r.stage(s)
		if err := r.drive(); err != nil {
			return nil, r.explain(err)
		}
	}
	r.recorder.result.Parts = failedParts(req.Plan, r.failed)
	if schedule != nil {
		if err := r.addStaged(s, r.recorder.result.Parts); err != nil {
			return nil, r.explain(err)
		}
		r.recorder.report(e, s.jobs, schedule)
	}
	return &windowReply{&r.recorder.result, r.held(), r.printed}, nil
}

func (e *Executor) newRun(ctx context.Context, req *Request, outputs []byte) *run {
	properties := e.pool.Properties()
	properties.Profiling = properties.Profiling || req.Profile
	r := &run{executor: e, req: req, number: e.requests.Add(1), results: outputs, programs: map[string]*refcache.Ref[*program]{}}
	r.ctx, r.abort = context.WithCancelCause(ctx)
	r.recorder = newRecorder(req, properties.Profiling)
	r.compiler = compiler{r.ctx, e, r.recorder}
	r.queues = queues.Config{Pool: e.pool, Properties: properties, Observer: r.recorder}
	return r
}

func (r *run) close() {
	r.abort(nil)
	for _, t := range r.staged {
		if t != nil {
			t.Unstage()
		}
	}
	r.executor.store.Forget(r.number)
	for _, ref := range r.programs {
		ref.Release()
	}
}

// explain returns the request's error, for one that no job is known to be to blame for.
func (r *run) explain(err error) error {
	switch {
	case errors.Is(err, ErrCrashed):
		return err
	case errors.Is(err, queues.ErrFault), errors.Is(err, opencl.ErrPoisoned):
		return fmt.Errorf("%w: %w", ErrCrashed, err)
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	default:
		return err
	}
}

// prepare compiles all that the request needs, and lists the jobs that can run.
func (r *run) prepare(s *resultLayout) error {
	sorter := sorter{req: r.req, request: r.number, jobs: s.jobs, byKey: map[programGroupKey]*programGroup{}, common: map[string]bool{}}
	for i := range s.groups {
		g := &s.groups[i]
		if g.checked.Err != nil {
			r.fail(failedJobs{jobRange: g.whole(), failure: failureOf(g.checked.Err)})
			continue
		}
		p, err := r.program(g.checked.Options)
		if err != nil {
			return err
		}
		if p.failure != nil {
			r.fail(failedJobs{jobRange: g.whole(), failure: new(*p.failure), static: true})
			continue
		}
		sorter.memoryBackend = r.memoryBackend
		if err := sorter.add(g, p); err != nil {
			r.fail(failedJobs{jobRange: g.whole(), failure: failureOf(err)})
		}
	}
	planner := planner{executor: r.executor, memoryBackend: r.memoryBackend, alone: r.req.Alone}
	for _, f := range sorter.programGroups {
		planner.add(f)
	}
	r.fail(planner.failed...)
	r.todo = planner.sizeGroups
	slices.Reverse(r.todo)
	return nil
}

// program returns the plan's program for some options, which the run holds until it ends.
func (r *run) program(options string) (*program, error) {
	if ref := r.programs[options]; ref != nil {
		return ref.Value(), nil
	}
	ref, err := r.executor.programs.Get(r.ctx, programKey{r.req.Plan.Hash(), options}, 0, func() (*program, error) {
		return r.compiler.compile(r.req.Plan, options)
	})
	if err != nil {
		return nil, err
	}
	r.programs[options] = ref
	p := ref.Value()
	for _, note := range p.notes {
		r.recorder.note(note)
	}
	if p.failure == nil && r.memoryBackend == nil {
		r.memoryBackend, err = r.executor.findMemoryBackend(r.ctx)
	}
	return p, err
}

func (r *run) drive() error {
	asked := time.Now()
	prints := slices.ContainsFunc(r.todo, func(l sizeGroup) bool { return l.programGroup.program.prints })
	if capture := r.executor.printout; prints && capture != nil {
		if err := capture.Begin(r.ctx, r.req.Owner); err != nil {
			return err
		}
		defer func() { r.printed = capture.End() }()
	}
	lease, err := r.executor.pool.Acquire(r.ctx, r.queues.Properties)
	if err != nil {
		return err
	}
	r.recorder.leased(asked)
	r.runners = 1
	r.work(lease)
	r.others.Wait()
	return context.Cause(r.ctx)
}

func (r *run) work(lease streams.Lease) {
	if err := newChunkRunner(r, lease).work(); err != nil {
		r.abort(r.explain(err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runners--
}

// take cuts off the next chunk, and starts another runner if more are left.
func (r *run) take() (chunk sizeGroup, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.todo) == 0 {
		return chunk, false
	}
	next := &r.todo[len(r.todo)-1]
	chunk = next.cutChunk()
	if next.count == 0 {
		r.todo = r.todo[:len(r.todo)-1]
	}
	if len(r.todo) > 0 && r.runners < chunk.layout.Streams {
		if lease, err := r.executor.pool.TryAcquire(r.queues.Properties); err == nil {
			r.runners++
			r.others.Go(func() { r.work(lease) })
		}
	}
	return chunk, true
}

// drained reports whether no chunk is left to take.
func (r *run) drained() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.todo) == 0
}

// putBack has jobs taken again.
func (r *run) putBack(l sizeGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.todo = append(r.todo, l)
}

func (r *run) fail(jobs ...failedJobs) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = append(r.failed, jobs...)
}
