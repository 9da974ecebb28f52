package executor

import (
	"encoding/binary"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
)

// An operand is the value of an argument: one for all jobs, or one for each job of the chunk.
type operand struct {
	values []byte
	size   int // of one value
	varies bool
}

func (o *operand) of(job int) []byte {
	if !o.varies {
		return o.values
	}
	return o.values[job*o.size:][:o.size]
}

// evaluateOperands works out a call's values and local memory, for as many jobs as it can.
func (l *launcher) evaluateOperands(q *queues.Queue, c *call, jobs []int) (err error) {
	l.operands = resized(l.operands, len(c.args))
	for i := range c.args {
		switch a := &c.args[i]; a.role {
		case asNumbers:
			jobs, err = l.evaluateNumbers(q, c, a, &l.operands[i], jobs)
		case asStruct:
			jobs, err = l.evaluateStruct(q, c, a, &l.operands[i], jobs)
		default:
			if a.isTail() {
				jobs, err = l.evaluateTail(q, c, a, &l.operands[i], jobs)
			}
		}
		if err != nil || len(jobs) == 0 {
			return err
		}
	}
	if !slices.ContainsFunc(c.args, func(a argument) bool { return a.role == asLocal }) {
		return nil
	}
	return l.evaluateLocals(q, c, jobs)
}

func (o *operand) reset(size int, varies bool, jobs int) {
	o.size, o.varies = size, varies
	if !varies {
		jobs = 1
	}
	o.values = zeroed(o.values, size*jobs)
}

func (l *launcher) evaluateNumbers(q *queues.Queue, c *call, a *argument, o *operand, jobs []int) ([]int, error) {
	p := l.chunk
	o.reset(a.ctype.Size, slices.ContainsFunc(a.given.Values, p.env.Varies), len(p.jobs))
	t := a.ctype.Element
	if a.given.Kind == graph.ArgVector {
		t = a.given.Type
	}
	laneSize := t.Size()
	if o.varies && len(a.given.Values) == 1 && p.env.Column(a.given.Values[0], t, jobs, o.values, o.size) {
		return jobs, nil
	}
	return p.evaluate(q, c.node, jobs, o.varies, func(job int) error {
		value := o.of(job)
		for lane, x := range a.given.Values {
			v, err := p.env.Eval(x)
			if err != nil {
				return err
			}
			if err := t.Put(value[lane*laneSize:], v); err != nil {
				return c.errorf(a, "%v", err)
			}
		}
		return nil
	})
}

// evaluateStruct takes the bytes that an array has at this step.
func (l *launcher) evaluateStruct(q *queues.Queue, c *call, a *argument, o *operand, jobs []int) ([]int, error) {
	p := l.chunk
	if p.workspace == nil {
		return jobs, nil
	}
	size := p.array(jobs[0], a.given.Array).Size()
	o.reset(int(size), p.programGroup.arrays[a.given.Array].Kind != memory.Shared, len(p.jobs))
	return p.evaluate(q, c.node, jobs, o.varies, func(job int) error {
		data, err := p.excerpt(job, p.storage(job, a.given.Array), 0, min(size, p.array(job, a.given.Array).Size()))
		copy(o.of(job), data)
		return err
	})
}

// evaluateTail gives x[a:] its offset in bytes, as a long.
func (l *launcher) evaluateTail(q *queues.Queue, c *call, a *argument, o *operand, jobs []int) ([]int, error) {
	p := l.chunk
	o.reset(8, p.env.SizesVary(c.node) || len(p.jobRanges) > 1, len(p.jobs))
	return p.evaluate(q, c.node, jobs, o.varies, func(job int) error {
		first, _, err := p.env.Range(a.given.Tail())
		if err != nil {
			return err
		}
		offset := first * int64(p.array(job, a.given.Array).ElementSize())
		if size := int64(a.ctype.Size); size > 0 && offset%size != 0 {
			return c.errorf(a, "%s starts at byte %d, which is not a multiple of the type's %d", a.given.Text, offset, size)
		}
		binary.LittleEndian.PutUint64(o.of(job), uint64(offset))
		return nil
	})
}

// offsetOf returns the bytes from the start of a job's array to where an argument points.
func (l *launcher) offsetOf(c *call, arg, job int) int64 {
	if !c.args[arg].isTail() {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(l.operands[arg].of(job)))
}

// evaluateLocals gives each local argument its size, as a uint.
func (l *launcher) evaluateLocals(q *queues.Queue, c *call, jobs []int) error {
	p := l.chunk
	vary := p.env.SizesVary(c.node)
	for i := range c.args {
		if c.args[i].role == asLocal {
			l.operands[i].reset(4, vary, len(p.jobs))
		}
	}
	_, err := p.evaluate(q, c.node, jobs, vary, func(job int) error {
		total := c.kernel.Kernel.LocalMemory
		for i := range c.args {
			a := &c.args[i]
			if a.role != asLocal {
				continue
			}
			size, err := p.env.LocalBytes(a.given)
			if err != nil {
				return err
			}
			total += size
			if total > p.device.LocalMemory {
				return beyondDevice(c.errorf(a, "with %s the kernel needs %d bytes of local memory, and the device has %d", a.given.Text, total, p.device.LocalMemory))
			}
			binary.LittleEndian.PutUint32(l.operands[i].of(job), uint32(size))
		}
		return nil
	})
	return err
}

// localBytes returns the most local memory that any of some jobs wants. No kernel can tell that it has more.
func (o *operand) localBytes(jobs []int) (most int) {
	if !o.varies {
		jobs = jobs[:1]
	}
	for _, job := range jobs {
		most = max(most, int(binary.LittleEndian.Uint32(o.of(job))))
	}
	return most
}
