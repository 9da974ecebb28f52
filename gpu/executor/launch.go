package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A launcher turns the kernel steps of a chunk into launches.
type launcher struct {
	chunk *chunk
	steps []stepState // by node

	// These are of the step in hand.
	sizes         []graph.Launch // by job, if they vary
	fusedLaunches []fusedLaunch
	operands      []operand // by argument

	// These only save allocations.
	args   []opencl.Arg
	table  []byte
	places []memory.Place
}

func (l *launcher) launch(q *queues.Queue, c *call, jobs []int) error {
	if err := l.prepare(q, c, jobs); err != nil {
		return err
	}
	for _, s := range l.fusedLaunches {
		s.jobs = l.chunk.alive(s.jobs)
		if len(s.jobs) == 0 {
			continue
		}
		if err := l.launchJobs(q, c, s); err != nil {
			return err
		}
	}
	return nil
}

func (l *launcher) launchJobs(q *queues.Queue, c *call, s fusedLaunch) error {
	c, err := l.suitLaunch(c, s)
	if c == nil || err != nil {
		return err
	}
	fused, err := l.launchFused(q, c, s)
	switch {
	case fused || err != nil:
		return err
	case l.chunk.workspace.ScratchSlots() > 0:
		return errNoScratchSlots
	default:
		return l.launchEach(q, c, s)
	}
}

// prepare evaluates and checks all of a step that the host can.
func (l *launcher) prepare(q *queues.Queue, c *call, jobs []int) error {
	jobs, err := l.divide(q, c, jobs)
	if err != nil || len(jobs) == 0 {
		return err
	}
	return l.evaluateOperands(q, c, jobs)
}

// launchEach gives each job a launch of the user's own kernel, spread over the queues.
func (l *launcher) launchEach(q *queues.Queue, c *call, s fusedLaunch) error {
	set := l.chunk.queues
	if c.takesTurns {
		return l.launchInTurn(q, c, s)
	}
	if len(s.jobs) == 1 {
		return l.launchJob(q, c, s, s.jobs[0])
	}
	if err := set.Fork(q); err != nil {
		return err
	}
	for i, job := range s.jobs {
		next := set.At(i)
		next.Unordered = i >= set.Len() // its first launch has followed what came before
		err := l.launchJob(next, c, s, job)
		next.Unordered = false
		if err != nil {
			return err
		}
		if err := set.Pace(); err != nil {
			return err
		}
	}
	return set.Join(q)
}

// launchInTurn runs jobs one after another, and beside no other such launch of any request.
func (l *launcher) launchInTurn(q *queues.Queue, c *call, s fusedLaunch) error {
	if err := q.Finish(); err != nil {
		return err
	}
	ctx, turn := l.chunk.queues.Context(), l.chunk.compiler.executor.turn
	if turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer turn.Release(1)
	for _, job := range s.jobs {
		if err := l.launchJob(q, c, s, job); err != nil {
			return q.FinishAfter(err)
		}
		if err := l.chunk.queues.Pace(); err != nil {
			return q.FinishAfter(err)
		}
	}
	return q.Finish()
}

func (l *launcher) launchJob(q *queues.Queue, c *call, s fusedLaunch, job int) error {
	p := l.chunk
	if c.hasTails { // a wrapper can point anywhere, and a buffer cannot
		q.Unordered = false // it follows its table
		if wrapped, err := l.launchFused(q, c, fusedLaunch{s.cover, p.all[job : job+1], s.uneven}); wrapped || err != nil {
			return err
		}
	}
	sizes := s.cover
	if s.uneven {
		sizes = l.sizes[job]
	}
	if sizes.Local[0] == 0 {
		sizes.Local = l.localSize(c, sizes)
	}
	l.args = l.args[:0]
	for i := range c.args {
		switch a := &c.args[i]; a.role {
		case asPointer:
			offset := l.offsetOf(c, i, job)
			if offset%p.device.Alignment != 0 {
				why := cmp.Or(c.fusionBlocker, "the driver has refused it")
				p.fail(c.node, beyondDevice(c.errorf(a, "%s must start at a multiple of %d bytes, since the kernel cannot have a wrapper: %s", a.given.Text, p.device.Alignment, why)), job)
				return nil
			}
			view, err := p.workspace.View(q, p.storage(job, a.given.Array), job, offset, p.array(job, a.given.Array).Size())
			if err != nil {
				return err
			}
			l.args = append(l.args, view.Arg())
		case asNumbers, asStruct:
			l.args = append(l.args, opencl.Bytes(l.operands[i].of(job)))
		default:
			l.args = append(l.args, l.direct(c, i, p.all[job:job+1]))
		}
	}
	r := opencl.Range{Dims: sizes.Dims, Global: sizes.Global, Local: sizes.Local, Offset: sizes.Offset}
	err := q.Launch(queues.Command{Node: c.node, Jobs: 1}, c.kernel, r, l.args)
	if l.refused(err) {
		p.fail(c.node, beyondDevice(fmt.Errorf("%s: %w", c.node.Pos, err)), job)
		return nil
	}
	p.launches++
	return err
}

// refused reports whether a launch failed for what it asked, and left the device as it was.
func (l *launcher) refused(err error) bool {
	return err != nil && l.chunk.queues.Context().Err() == nil &&
		!errors.Is(err, queues.ErrFault) && !errors.Is(err, opencl.ErrPoisoned) && !errors.Is(err, opencl.ErrOutOfMemory)
}

// direct returns an argument that is the same for all jobs of a launch.
func (l *launcher) direct(c *call, arg int, jobs []int) opencl.Arg {
	switch a := &c.args[arg]; a.role {
	case asImage:
		return l.chunk.image(jobs[0], a.given.Array).Arg()
	case asSampler:
		return a.sampler.Arg()
	case asLocal:
		return opencl.Local(l.operands[arg].localBytes(jobs))
	default:
		return opencl.Arg{}
	}
}
