package executor

import (
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
)

// This file is the device's side of reductions. A device that works in the host's memory leaves them to the host.

// stage finds, for each of Plan.Reduced, the total that takes the window's jobs, or nil.
func (r *run) stage(s *resultLayout) {
	plan, e := r.req.Plan, r.executor
	r.staged = make([]*totals.Total, len(plan.Reduced()))
	crowded := func(l sizeGroup) bool { return l.layout.Footprint > e.limit/2 }
	if r.req.totals.Request == 0 || !memory.IsDevice(r.memoryBackend) || slices.ContainsFunc(r.todo, crowded) {
		return
	}
	for index, reduced := range plan.Reduced() {
		like := r.todo[0].jobRanges[0].group.checked.Arrays[reduced.Array]
		unlike := func(g shapeGroup) bool {
			return g.checked.Err == nil && !slices.Equal(g.checked.Arrays[reduced.Array].Shape, like.Shape)
		}
		if plan.Arrays()[reduced.Array].Image == 0 && !slices.ContainsFunc(s.groups, unlike) {
			r.staged[index] = e.totals.Stage(&r.req.totals, plan, index, like, int64(s.jobs))
		}
	}
}

// unloadStaged enqueues the copies of an array of the chunk's jobs to where it is staged.
func (p *chunk) unloadStaged(array int, to *totals.Total) error {
	p.moves = p.moves[:0]
	for job, j := range p.jobs {
		size := p.array(job, array).Size()
		at := int64(p.groups[job].job+j.Index-j.Group.First) * size
		p.moves = append(p.moves, memory.Move{To: memory.Place{Buffer: to.Staged, At: at}, From: p.place(job, array), Size: size})
	}
	return p.workspace.Move(p.queues.Main(), nil, p.moves)
}

// addStaged adds the jobs that have succeeded to their totals. What those decline goes to the block of results.
func (r *run) addStaged(s *resultLayout, failed []Part) error {
	if !slices.ContainsFunc(r.staged, func(t *totals.Total) bool { return t != nil }) {
		return nil
	}
	succeeded, _, err := s.succeeded(failed)
	if err != nil || len(succeeded) == 0 {
		return err
	}
	runs := make([]totals.Run, len(succeeded))
	for i, some := range succeeded {
		runs[i] = totals.Run{Staged: int64(some.group.job + some.first), Count: int64(some.count), Job: some.number(r.req.totals.Firsts)}
	}
	return r.withQueue(func(set *queues.Set) error {
		for index, t := range r.staged {
			if t == nil {
				continue
			}
			err := t.Add(set, runs)
			if errors.Is(err, totals.ErrDeclined) {
				err = r.unstage(set.Main(), index, succeeded)
			} else {
				r.taken = append(r.taken, index)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *run) unstage(q *queues.Queue, index int, jobs []jobRange) error {
	array := r.req.Plan.Reduced()[index].Array
	for _, s := range jobs {
		if r.req.isGiven(s.group, array) {
			continue
		}
		at := int64(s.group.job+s.first) * s.group.checked.Arrays[array].Size()
		if err := q.Read(r.staged[index].Staged, at, s.reduced(r.results, index, array)); err != nil {
			return err
		}
	}
	return nil
}

// fetch puts digits in the block of results.
func (r *run) fetch(f *totals.Fetch) error {
	t := r.executor.totals.Find(r.req.totals.Request, f.Reduced)
	if t == nil {
		return nil // Held says so
	}
	r.executor.store.Device().Share(r.results)
	return r.withQueue(func(set *queues.Set) error { return t.Fetch(set.Main(), f, r.results) })
}

func (r *run) withQueue(use func(*queues.Set) error) error {
	lease, err := r.executor.pool.Acquire(r.ctx, r.queues.Properties)
	if err != nil {
		return err
	}
	set := queues.New(r.ctx, r.queues, lease)
	defer set.Close()
	return set.FinishAfter(use(set))
}

// held describes the request's totals.
func (r *run) held() (held []totals.Held) {
	for index := range r.req.Plan.Reduced() {
		held = append(held, r.executor.totals.Find(r.req.totals.Request, index).Held())
		held[index].Took = slices.Contains(r.taken, index)
	}
	return held
}

// isGiven reports whether an array of a group ends as the request has it, so that the host needs no copy.
func (r *Request) isGiven(g *shapeGroup, array int) bool {
	info := &r.Plan.Arrays()[array]
	return info.Input && len(r.Plan.Nodes()) == 0 && r.Batches[g.batch].Inputs[info.Name].Packed == 0
}
