package executor

import (
	"errors"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A piece is jobs that are on the device together, numbered from 0. A runner uses
// one value for all its pieces, one after another.
//
// The jobs go through the steps side by side. A step takes the list of those that
// have come to it, so one that has failed or left a loop is simply not in that.
type piece struct {
	device   *opencl.Info
	request  *Request
	queues   *queues.Set
	compiler compiler
	recorder *recorder

	family    *family
	workspace *memory.Workspace // nil if the jobs are only checked
	spans     []span
	jobs      []graph.Job
	groups    []*group    // by job
	all       []int       // 0, 1, 2 and so on
	plan      *graph.Plan // of env
	env       *graph.Env
	starts    []memory.Start // by array
	peeks     peeks

	failures []failedJobs
	failed   []bool // by job
	launches int64
	fused    bool

	launcher launcher
	// These only save allocations.
	extents []extent
	moves   []memory.Move
	strips  []memory.Strip
	pixels  []memory.Pixels
}

// sparePieces keep their lists, which for tiny jobs cost more to allocate than to fill.
var sparePieces = sync.Pool{New: func() any { return new(piece) }}

// newPiece returns a piece for a run, which must be released.
func newPiece(r *run, set *queues.Set) *piece {
	p := sparePieces.Get().(*piece)
	p.device, p.request, p.queues = &r.executor.info, r.req, set
	p.compiler, p.recorder = r.compiler, r.recorder
	return p
}

func (p *piece) release() {
	p.family, p.peeks = nil, peeks{}
	sparePieces.Put(p)
}

// begin starts a lot's jobs.
func (p *piece) begin(l lot, workspace *memory.Workspace) {
	if plan := l.family.program.plan; p.plan != plan {
		p.plan, p.env = plan, plan.NewEnv()
	}
	if p.family == nil || p.family.program != l.family.program {
		p.launcher.piece = p
		p.launcher.steps = make([]stepState, len(l.family.program.calls))
	}
	p.family, p.workspace, p.spans = l.family, workspace, l.spans
	p.jobs, p.groups = resized(p.jobs, l.count), resized(p.groups, l.count)
	job := 0
	for _, s := range l.spans {
		g := &s.group.checked
		for i := range s.count {
			p.jobs[job], p.groups[job] = graph.Job{Group: g, Index: g.First + s.first + i}, s.group
			job++
		}
	}
	p.all = resized(p.all, l.count)
	for job := range p.all {
		p.all[job] = job
	}
	p.env.Bind(p.jobs)
	p.env.Read = nil
	if workspace != nil {
		p.env.Read = p.peek
	}
	p.peeks.err = nil
	p.failures = nil
	p.failed = zeroed(p.failed, l.count)
	p.launches, p.fused = 0, false
}

// zeroed returns n zero values, in the memory of old if that has room.
func zeroed[T bool | byte](old []T, n int) []T {
	values := resized(old, n)
	clear(values)
	return values
}

// resized is zeroed for a caller that sets each value before it reads it.
func resized[S ~[]T, T any](old S, n int) S { return slices.Grow(old[:0], n)[:n] }

func (p *piece) fusedJobs() int {
	if p.fused {
		return len(p.jobs)
	}
	return 0
}

// storage returns the array in whose place a job's array of some name lies now.
func (p *piece) storage(job, array int) int {
	return p.family.schedule.Arrays[p.env.Storage(job, array)].Owner
}

func (p *piece) place(job, array int) memory.Place {
	return p.workspace.Places(p.storage(job, array))[job]
}

// array returns the type and shape of a job's array.
func (p *piece) array(job, array int) *graph.Array { return &p.jobs[job].Group.Arrays[array] }

// evaluate calls f for each of some jobs, with the Env on it, and returns those
// for which it has succeeded. The others have failed at the step n, or depend on a
// value that is not known. Unless the jobs vary, f is called for the first alone.
//
// f is called again for a job if it wanted data from the device.
func (p *piece) evaluate(q *queues.Queue, n *graph.Node, jobs []int, vary bool, f func(job int) error) ([]int, error) {
	todo := jobs
	if !vary {
		todo = jobs[:min(len(jobs), 1)]
	}
	var dropped []int
	for len(todo) > 0 {
		var waiting []int
		p.peeks.queue, p.peeks.last = q, todo[len(todo)-1]
		for _, job := range todo {
			p.env.Focus(job)
			p.peeks.job = job
			err := f(job)
			if err == nil {
				continue
			}
			switch {
			case errors.Is(err, errNotFetched):
				waiting = append(waiting, job)
			case vary:
				dropped = append(dropped, job)
				p.fail(n, err, job)
			default:
				p.fail(n, err, jobs...)
				return nil, nil
			}
		}
		if err := p.fetch(); err != nil {
			return nil, err
		}
		todo = waiting
	}
	return without(jobs, dropped), nil
}

// without returns the jobs, which ascend, but for some of them. It changes only dropped.
func without(jobs, dropped []int) []int {
	if len(dropped) == 0 {
		return jobs
	}
	slices.Sort(dropped)
	left := make([]int, 0, len(jobs))
	for _, job := range jobs {
		if len(dropped) > 0 && dropped[0] == job {
			dropped = dropped[1:]
		} else {
			left = append(left, job)
		}
	}
	return left
}

// fail ends jobs at a step, unless all that is wrong is that a check cannot know some value.
func (p *piece) fail(n *graph.Node, err error, jobs ...int) {
	if errors.Is(err, graph.ErrUnknown) {
		return
	}
	failure := failureOf(err)
	for _, job := range jobs {
		p.failed[job] = true
		p.failures = append(p.failures, failedJobs{span: p.spanOf(job), failure: failure, step: n})
	}
}

func (p *piece) spanOf(job int) span {
	j := p.jobs[job]
	return span{p.groups[job], j.Index - j.Group.First, 1}
}

// alive returns the jobs that have not failed.
func (p *piece) alive(jobs []int) []int {
	hasFailed := func(job int) bool { return p.failed[job] }
	if len(p.failures) == 0 || !slices.ContainsFunc(jobs, hasFailed) {
		return jobs
	}
	return slices.DeleteFunc(slices.Clone(jobs), hasFailed)
}
