package executor

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/fuse"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// stepState is what a runner remembers of a kernel step between its launches.
type stepState struct {
	global, chosen [3]int // the last global size without a local one, and the choice for it
	operands       []operand
	table          []byte // in scratch memory, during its round
	tableAt        int64
	round          int
	warm           variant
}

// An operand is where an argument's value is.
type operand struct {
	at, size int  // in values, or of job 0 in table; for local memory just its size
	varies   bool // it is in table
}

func (p *piece) launch(l *lane, c *kernelCall) error {
	sizes, err := p.env.Launch(c.node)
	if err != nil || sizes.Empty() {
		return err
	}
	r := p.rangeOf(c, sizes)
	var w *wrapper
	if p.count > 1 && !p.unfused {
		w = p.wrappers[c.node.Index]
	}
	if w == nil || w.kernel == nil || !w.shape.Fits(fuse.Range(r), p.count) {
		if p.count > 1 && !p.separate() {
			return errUnfusable
		}
		w = nil
	}
	if err := cmp.Or(p.checkSizes(c, r), p.evaluate(c, w)); err != nil {
		return err
	}
	if w != nil && w.shape.Order == fuse.Interleaved && p.info.Type == opencl.TypeCPU &&
		!sizes.HasLocal && c.kernel.RequiredLocal[0] == 0 && !c.cooperates && !p.program.traits.Grouped {
		// Nothing in the program can tell the size of its groups.
		r.Local = fuse.Range(r).Narrow(p.sharedBytes(c) / cacheable)
	}
	if w != nil {
		return p.launchFused(l, c, w, r)
	}
	return p.launchEach(l, c, r)
}

// checkLaunch is launch up to the point where it needs the device.
func (p *piece) checkLaunch(c *kernelCall, sizes graph.Launch) error {
	return cmp.Or(p.checkSizes(c, p.rangeOf(c, sizes)), p.evaluate(c, nil))
}

// rangeOf always gives a local size, and takes it from the user's kernel and not
// from a wrapper: a reduction's last bits depend on it.
func (p *piece) rangeOf(c *kernelCall, sizes graph.Launch) opencl.Range {
	r := opencl.Range{Dims: sizes.Dims, Global: sizes.Global, Local: sizes.Local, Offset: sizes.Offset}
	if sizes.HasLocal {
		return r
	}
	state := &p.steps[c.node.Index]
	if state.global != r.Global {
		state.global, state.chosen = r.Global, c.kernel.LocalSize(r.Global[:]...)
		if c.seesGroups && c.kernel.RequiredLocal[0] == 0 {
			p.note("%s: %s uses local or group ids and has no local size; chose %s for the global size %s",
				c.node.Pos, c.node.Kernel, formatSizes(state.chosen, r.Dims), formatSizes(r.Global, r.Dims))
		}
	}
	r.Local = state.chosen
	return r
}

func formatSizes(sizes [3]int, dims int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes[:dims]), "[]"), " ", ", ")
}

// checkSizes applies the rules of a lone launch, which a wrapper would escape.
func (p *piece) checkSizes(c *kernelCall, r opencl.Range) error {
	n, required := c.node, c.kernel.RequiredLocal
	if required[0] != 0 && r.Local != required {
		return n.Pos.Errorf("%s requires the local size %s, not %s", n.Kernel, formatSizes(required, 3), formatSizes(r.Local, 3))
	}
	for d, local := range r.Local {
		if r.Global[d]%local != 0 {
			return n.Pos.Errorf("the global size %d is not a multiple of the local size %d that %s requires; use roundup if the kernel checks its bounds", r.Global[d], local, n.Kernel)
		}
		if most := p.info.MaxWorkItemSizes[d]; local > most {
			return beyondDevice(n.Pos.Errorf("the local size %d is over the device's limit of %d in dimension %d", local, most, d))
		}
	}
	if items := r.Local[0] * r.Local[1] * r.Local[2]; items > p.info.MaxWorkGroupSize {
		return beyondDevice(n.Pos.Errorf("a work-group of %d work-items is over the device's limit of %d", items, p.info.MaxWorkGroupSize))
	}
	return nil
}

// evaluate works out the arguments that are values, for every job.
func (p *piece) evaluate(c *kernelCall, w *wrapper) error {
	state := &p.steps[c.node.Index]
	state.operands = slices.Grow(state.operands[:0], len(c.args))[:len(c.args)]
	p.values, p.table = p.values[:0], p.table[:0]
	local := c.kernel.LocalMemory
	for i := range c.args {
		a, o := &c.args[i], &state.operands[i]
		if a.role == asLocal {
			size, err := p.env.LocalBytes(a.Arg)
			if local += size; err == nil && local > p.info.LocalMemory {
				err = beyondDevice(c.errorf(a, "with %s the kernel needs %d bytes of local memory, and the device has %d", a.Text, local, p.info.LocalMemory))
			}
			if o.size = int(size); err != nil {
				return err
			}
		}
		if a.role != asNumbers && (a.role != asStruct || p.req.CheckOnly) {
			continue
		}
		o.size, o.varies = a.ctype.Size, p.count > 1 && p.varies(a, p.env)
		if w != nil {
			o.varies = w.params[i].Passing == fuse.Tabled
		}
		if a.role == asStruct {
			o.size = int(p.Arrays[a.Array].Size())
		}
		var dst []byte
		if o.varies {
			o.at, dst = extend(&p.table, o.size*p.count, 128)
		} else {
			o.at, dst = extend(&p.values, o.size, 1)
		}
		if err := p.put(c, a, dst, o); err != nil {
			return err
		}
	}
	return nil
}

// extend adds size zero bytes at a multiple of align.
func extend(buffer *[]byte, size, align int) (at int, added []byte) {
	at = int(slab.RoundUp(int64(len(*buffer)), int64(align)))
	*buffer = append(*buffer, make([]byte, at+size-len(*buffer))...)
	return at, (*buffer)[at:]
}

// put writes one value, or one for each job.
func (p *piece) put(c *kernelCall, a *argument, dst []byte, o *operand) error {
	if a.role == asStruct {
		if !p.uses[a.Array].written {
			copy(dst, p.source(a.Array))
			return nil
		}
		data, err := p.fetch(&p.stores[p.storage(a.Array)], 0, int64(o.size))
		copy(dst, data)
		return err
	}
	t := a.ctype.Element
	if a.Kind == graph.ArgVector {
		t = a.Type
	}
	for lane, x := range a.Values {
		dst := dst[lane*t.Size():]
		one := func(job int) error {
			v, err := p.env.Eval(x, job)
			if err != nil {
				return err
			}
			if err := t.Put(dst, v); err != nil {
				return c.errorf(a, "%v", err)
			}
			return nil
		}
		if !o.varies {
			if err := one(0); err != nil {
				return err
			}
		} else if err := p.env.Column(x, t, dst, o.size); err != nil {
			return blame(p.count, err, one)
		}
	}
	return nil
}

// common returns an argument that is the same for all jobs.
func (p *piece) common(a *argument, o operand) opencl.Arg {
	switch a.role {
	case asImage:
		return p.stores[p.storage(a.Array)].image.Arg()
	case asSampler:
		return a.sampler.Arg()
	case asLocal:
		return opencl.Local(o.size)
	case asNumbers, asStruct:
		return opencl.Bytes(p.values[o.at:][:o.size])
	default:
		return opencl.Arg{}
	}
}

// launchEach gives each job a launch of the user's own kernel, spread over the lanes.
func (p *piece) launchEach(l *lane, c *kernelCall, r opencl.Range) error {
	if p.count == 1 {
		return p.launchJob(l, c, r, 0)
	}
	err := p.fork(l)
	for job := 0; job < p.count && err == nil; job++ {
		next := p.lane(job)
		next.unordered = job >= len(p.all) // its first launch has followed what came before
		err = p.launchJob(next, c, r, job)
		next.unordered = false
		err = cmp.Or(err, p.pace())
	}
	return cmp.Or(err, p.join(l))
}

func (p *piece) launchJob(l *lane, c *kernelCall, r opencl.Range, job int) error {
	p.args = p.args[:0]
	for i, o := range p.steps[c.node.Index].operands {
		switch a := &c.args[i]; {
		case a.role == asPointer:
			view, err := p.view(&p.stores[p.storage(a.Array)], job)
			if err != nil {
				return err
			}
			p.args = append(p.args, view.Arg())
		case o.varies:
			p.args = append(p.args, opencl.Bytes(p.table[o.at+job*o.size:][:o.size]))
		default:
			p.args = append(p.args, p.common(a, o))
		}
	}
	if err := p.enqueue(l, c, c.kernel, r, 1); err != nil {
		return fmt.Errorf("%s: %w", c.node.Pos, err)
	}
	return nil
}

func (p *piece) launchFused(l *lane, c *kernelCall, w *wrapper, r opencl.Range) error {
	state := &p.steps[c.node.Index]
	var table *opencl.Buffer
	if len(p.table) > 0 {
		if err := p.sendTable(l, state); err != nil {
			return err
		}
		table = p.scratch.mirror
	}
	p.args = append(p.args[:0], opencl.Scalar(uint32(p.count)), table.Arg())
	_, places := extend(&p.values, 16*len(c.args), 1)
	for i, o := range state.operands {
		switch a := &c.args[i]; w.params[i].Passing {
		case fuse.Sliced:
			s, place := &p.stores[p.storage(a.Array)], places[16*i:][:16]
			buffer, err := p.whole(s)
			if err != nil {
				return err
			}
			binary.LittleEndian.PutUint64(place, uint64(s.at(0)))
			binary.LittleEndian.PutUint64(place[8:], uint64(s.Stride))
			p.args = append(p.args, buffer.Arg(), opencl.Bytes(place))
		case fuse.Tabled:
			p.args = append(p.args, opencl.Scalar(state.tableAt+int64(o.at)))
		case fuse.Direct:
			p.args = append(p.args, p.common(a, o))
		}
	}
	// Jobs share work-groups only once there are enough to keep every unit busy.
	lanes := min(64, w.kernel.MaxWorkGroupSize)
	if p.count < 2*lanes*p.info.ComputeUnits {
		lanes = 1
	}
	err := p.enqueue(l, c, w.kernel, opencl.Range(w.shape.Launch(fuse.Range(r), p.count, lanes)), p.count)
	if err != nil && p.fatal(err) == nil {
		// A wrapper may need more registers or argument space than the kernel.
		return errors.Join(errUnfusable, err)
	}
	p.fused = true
	return err
}

// sendTable puts the table where kernels can read it, unless the last pass has.
func (p *piece) sendTable(l *lane, state *stepState) (err error) {
	if state.round == p.scratch.round && bytes.Equal(state.table, p.table) {
		return nil
	}
	if state.table, state.tableAt, err = p.borrow(int64(len(p.table))); err != nil {
		return err
	}
	state.round = p.scratch.round
	copy(state.table, p.table)
	return p.publish(l, state.table, state.tableAt)
}

// A variant is what PoCL compiles a kernel for when it is first launched.
type variant struct {
	kernel       *opencl.Kernel
	local        [3]int
	offset, wide bool
}

func (p *piece) enqueue(l *lane, c *kernelCall, k *opencl.Kernel, r opencl.Range, jobs int) error {
	launch := func() error {
		return l.do(command{node: c.node, jobs: jobs}, func(q *opencl.Queue, sync opencl.Sync) error { return q.Launch(k, r, p.args, sync) })
	}
	p.launches++
	state := &p.steps[c.node.Index]
	v := variant{k, r.Local, r.Offset != [3]int{}, slices.Max(r.Global[:]) >= 65535}
	if !p.compilesLate || state.warm == v {
		return launch()
	}
	state.warm = v
	p.program.mu.Lock()
	_, warm := p.program.launched[v]
	p.program.mu.Unlock()
	if warm {
		return launch()
	}
	if err := p.launchCold(l, c, k, r, jobs); err != nil {
		return err
	}
	p.program.mu.Lock()
	defer p.program.mu.Unlock()
	p.program.launched[v] = struct{}{}
	return nil
}

// launchCold stops the request's clock until the kernel runs, which PoCL reports
// once it has compiled it.
func (p *piece) launchCold(l *lane, c *kernelCall, k *opencl.Kernel, r opencl.Range, jobs int) error {
	// The wait may also be for kernels that fill the device, so it has a bound.
	const patience = time.Minute
	if err := p.finish(); err != nil {
		return err
	}
	start := time.Now()
	p.clock.pause()
	defer p.clock.resume()
	defer p.compiled(start)
	return l.do(command{node: c.node, jobs: jobs}, func(q *opencl.Queue, sync opencl.Sync) error {
		if err := q.Launch(k, r, p.args, opencl.Sync{Event: &l.event}); err != nil {
			return err
		}
		for !l.event.Running() && time.Since(start) < patience && p.ctx.Err() == nil {
			time.Sleep(min(time.Since(start)/8, 5*time.Millisecond))
		}
		if sync.Event == nil {
			l.event.Release()
		}
		return nil
	})
}
