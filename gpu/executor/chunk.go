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

// A chunk is jobs that are on the device together, numbered from 0. A runner uses
// one value for all its chunks, one after another.
//
// The jobs go through the steps side by side. A step takes the list of those that
// have come to it, so one that has failed or left a loop is simply not in that.
type chunk struct {
	device   *opencl.Info
	request  *Request
	queues   *queues.Set
	compiler compiler
	recorder *recorder

	programGroup *programGroup
	workspace    *memory.Workspace // nil if the jobs are only checked
	jobRanges    []jobRange
	jobs         []graph.Job
	groups       []*shapeGroup // by job
	all          []int         // 0, 1, 2 and so on
	plan         *graph.Plan   // of env
	env          *graph.Env
	starts       []memory.Start // by array
	scalarReads  scalarReads

	failures []failedJobs
	failed   []bool // by job
	launches int64
	fused    bool

	launcher launcher
	// These only save allocations.
	extents []extent
	moves   []memory.Move
	ranges  []memory.Range
	pixels  []memory.Pixels
}

// spareChunks keep their lists, which for tiny jobs cost more to allocate than to fill.
var spareChunks = sync.Pool{New: func() any { return new(chunk) }}

// newChunk returns a chunk for a run, which must be released.
func newChunk(r *run, set *queues.Set) *chunk {
	p := spareChunks.Get().(*chunk)
	p.device, p.request, p.queues = &r.executor.info, r.req, set
	p.compiler, p.recorder = r.compiler, r.recorder
	return p
}

func (p *chunk) release() {
	p.programGroup, p.scalarReads = nil, scalarReads{}
	spareChunks.Put(p)
}

// begin starts a size group's jobs.
func (p *chunk) begin(l sizeGroup, workspace *memory.Workspace) {
	if plan := l.programGroup.program.plan; p.plan != plan {
		p.plan, p.env = plan, plan.NewEnv()
	}
	if p.programGroup == nil || p.programGroup.program != l.programGroup.program {
		p.launcher.chunk = p
		p.launcher.steps = make([]stepState, len(l.programGroup.program.calls))
	}
	p.programGroup, p.workspace, p.jobRanges = l.programGroup, workspace, l.jobRanges
	p.jobs, p.groups = resized(p.jobs, l.count), resized(p.groups, l.count)
	job := 0
	for _, s := range l.jobRanges {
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
		p.env.Read = p.readScalar
	}
	p.scalarReads.err = nil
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

func (p *chunk) fusedJobs() int {
	if p.fused {
		return len(p.jobs)
	}
	return 0
}

// storage returns the array in whose place a job's array of some name lies now.
func (p *chunk) storage(job, array int) int {
	return p.programGroup.schedule.Arrays[p.env.Storage(job, array)].Owner
}

func (p *chunk) place(job, array int) memory.Place {
	return p.workspace.Places(p.storage(job, array))[job]
}

// array returns the type and shape of a job's array.
func (p *chunk) array(job, array int) *graph.Array { return &p.jobs[job].Group.Arrays[array] }

// evaluate calls f for each of some jobs, with the Env on it, and returns those
// for which it has succeeded. The others have failed at the step n, or depend on a
// value that is not known. Unless the jobs vary, f is called for the first alone.
//
// f is called again for a job if it wanted data from the device.
func (p *chunk) evaluate(q *queues.Queue, n *graph.Node, jobs []int, vary bool, f func(job int) error) ([]int, error) {
	todo := jobs
	if !vary {
		todo = jobs[:min(len(jobs), 1)]
	}
	var dropped []int
	for len(todo) > 0 {
		var waiting []int
		p.scalarReads.queue, p.scalarReads.last = q, todo[len(todo)-1]
		for _, job := range todo {
			p.env.Focus(job)
			p.scalarReads.job = job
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
func (p *chunk) fail(n *graph.Node, err error, jobs ...int) {
	if errors.Is(err, graph.ErrUnknown) {
		return
	}
	failure := failureOf(err)
	for _, job := range jobs {
		p.failed[job] = true
		p.failures = append(p.failures, failedJobs{jobRange: p.rangeOf(job), failure: failure, step: n})
	}
}

func (p *chunk) rangeOf(job int) jobRange {
	j := p.jobs[job]
	return jobRange{p.groups[job], j.Index - j.Group.First, 1}
}

// alive returns the jobs that have not failed.
func (p *chunk) alive(jobs []int) []int {
	hasFailed := func(job int) bool { return p.failed[job] }
	if len(p.failures) == 0 || !slices.ContainsFunc(jobs, hasFailed) {
		return jobs
	}
	return slices.DeleteFunc(slices.Clone(jobs), hasFailed)
}
