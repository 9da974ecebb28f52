package executor

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
)

// walk enqueues a block of tasks for some jobs.
func (p *chunk) walk(tasks []graph.Task, jobs []int) error {
	for i := range tasks {
		t := &tasks[i]
		q := p.queues.At(t.Queue)
		if err := p.queues.Pace(); err != nil {
			return err
		}
		if err := p.queues.Wait(q, t.Waits); err != nil {
			return err
		}
		jobs = p.alive(jobs)
		if len(jobs) > 0 {
			if err := p.task(q, t, jobs); err != nil {
				return err
			}
		}
		if t.Signal {
			if err := p.queues.Signal(q, t.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *chunk) task(q *queues.Queue, t *graph.Task, jobs []int) error {
	if err := p.clear(q, t.Clear, jobs); err != nil || t.Node == nil {
		return err
	}
	p.scalarReads.forget()
	jobs, err := p.running(q, t.Node, jobs)
	if err != nil || len(jobs) == 0 {
		return err
	}
	switch n := t.Node; n.Kind {
	case graph.StepKernel:
		return p.launcher.launch(q, p.programGroup.program.calls[n.Index], jobs)
	case graph.StepFill:
		return p.fill(q, n, jobs)
	case graph.StepCopy, graph.StepWrite, graph.StepRead:
		return p.copy(q, n, jobs)
	case graph.StepSwap:
		return p.swap(q, n, jobs)
	case graph.StepLet:
		return p.let(q, n, jobs)
	case graph.StepFor:
		return p.loop(q, t, jobs)
	case graph.StepBarrier, graph.StepMarker: // their waits and signals are all
	}
	return nil
}

// running returns the jobs for which a step's condition holds. The others keep their arrays as they are.
func (p *chunk) running(q *queues.Queue, n *graph.Node, jobs []int) ([]int, error) {
	if n.If == nil {
		return jobs, nil
	}
	return p.those(q, n, jobs, n.If, true)
}

// those returns the jobs for which a condition of a step is as wanted.
func (p *chunk) those(q *queues.Queue, n *graph.Node, jobs []int, condition *graph.Expr, wanted bool) ([]int, error) {
	var others []int
	vary := p.env.Varies(condition)
	jobs, err := p.evaluate(q, n, jobs, vary, func(job int) error {
		holds, err := p.env.Holds(condition)
		if err != nil {
			return err
		}
		if holds != wanted {
			others = append(others, job)
		}
		return nil
	})
	if !vary && others != nil {
		return nil, err
	}
	return without(jobs, others), err
}

// swap checks the shapes itself, since no earlier check sees past a condition or a range that the device gives.
func (p *chunk) swap(q *queues.Queue, n *graph.Node, jobs []int) error {
	jobs, err := p.evaluate(q, n, jobs, p.env.SizesVary(n), func(int) error { return p.env.CheckSwap(n) })
	for _, job := range jobs {
		p.env.Swap(job, n)
	}
	return err
}

func (p *chunk) let(q *queues.Queue, n *graph.Node, jobs []int) error {
	_, err := p.evaluate(q, n, jobs, p.env.Varies(n.Value), func(int) error { return p.env.Let(n) })
	return err
}

// loops are the evaluated ranges of a loop: one for all jobs, or one for each.
type loops []graph.Loop

func (r loops) of(job int) graph.Loop { return r[min(job, len(r)-1)] }

// loopsOf evaluates a loop's range, and returns the jobs for which that has worked.
func (p *chunk) loopsOf(q *queues.Queue, n *graph.Node, jobs []int) (loops, []int, error) {
	vary := p.env.SizesVary(n)
	r := make(loops, 1)
	if vary {
		r = make(loops, len(p.jobs))
	}
	jobs, err := p.evaluate(q, n, jobs, vary, func(job int) (err error) {
		r[min(job, len(r)-1)], err = p.env.Loop(n)
		return err
	})
	return r, jobs, err
}

// loop runs passes for as long as any job has one to make. A job that is through
// takes no part in them, and so keeps its arrays as they were.
func (p *chunk) loop(q *queues.Queue, t *graph.Task, jobs []int) error {
	n := t.Node
	r, jobs, err := p.loopsOf(q, n, jobs)
	if err != nil {
		return err
	}
	for pass := int64(0); ; pass++ {
		jobs = p.beginPass(n, r, pass, p.alive(jobs))
		if len(jobs) == 0 {
			return nil
		}
		if err := p.queues.Pace(); err != nil {
			return err
		}
		if err := p.walk(t.Body, jobs); err != nil {
			return err
		}
		if jobs, err = p.goingOn(q, n, p.alive(jobs)); err != nil {
			return err
		}
	}
}

// beginPass returns the jobs that make a pass, and sets their loop's variable.
func (p *chunk) beginPass(n *graph.Node, r loops, pass int64, jobs []int) []int {
	begin := func(job int) bool {
		loop := r.of(job)
		if pass == loop.Passes {
			p.ranOut(n, loop)
			return false
		}
		p.env.Focus(job)
		p.env.Pass(n, loop, pass)
		return true
	}
	if len(r) == 1 {
		if len(jobs) > 0 && begin(jobs[0]) {
			return jobs
		}
		return nil
	}
	var through []int
	for _, job := range jobs {
		if !begin(job) {
			through = append(through, job)
		}
	}
	return without(jobs, through)
}

func (p *chunk) ranOut(n *graph.Node, loop graph.Loop) {
	if n.Until != nil {
		p.recorder.notef("%s: the loop ran out after %d passes, before %s held", n.Pos, loop.Passes, n.Until)
	}
}

// goingOn returns the jobs for which a loop's until is false.
func (p *chunk) goingOn(q *queues.Queue, n *graph.Node, jobs []int) ([]int, error) {
	if n.Until == nil {
		return jobs, nil
	}
	p.scalarReads.forget()
	return p.those(q, n, jobs, n.Until, false)
}
