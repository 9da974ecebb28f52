package executor

import (
	"cmp"

	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// walk enqueues a block of tasks for all jobs of the piece.
func (p *piece) walk(tasks []graph.Task) error {
	for i := range tasks {
		t := &tasks[i]
		l := p.lane(t.Queue)
		if err := cmp.Or(p.pace(), p.wait(l, t.Waits)); err != nil {
			return err
		}
		for _, array := range t.Clear {
			s := &p.stores[p.storage(array)]
			if err := p.set(l, nil, s, 0, s.Size, []byte{0}); err != nil {
				return err
			}
		}
		if p.current = l; t.Node != nil {
			if err := p.step(l, t); err != nil {
				return err
			}
		}
		if t.Signal {
			if err := p.signal(l, t.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *piece) step(l *lane, t *graph.Task) error {
	switch n := t.Node; n.Kind {
	case graph.StepKernel:
		return p.launch(l, p.program.calls[n.Index])
	case graph.StepFill:
		return p.fill(l, n)
	case graph.StepCopy, graph.StepWrite, graph.StepRead:
		return p.copy(l, n)
	case graph.StepSwap:
		p.env.Swap(n)
	case graph.StepLet:
		err := p.env.Let(n)
		if err != nil && p.env.Varies(n.Value) {
			return blame(p.count, err, func(job int) error { _, err := p.env.Eval(n.Value, job); return err })
		}
		return err
	case graph.StepFor:
		return p.loop(l, t)
	case graph.StepBarrier, graph.StepMarker: // their waits and signals are all
	}
	return nil
}

func (p *piece) loop(l *lane, t *graph.Task) error {
	n := t.Node
	loop, err := p.env.Loop(n)
	if err != nil {
		return err
	}
	for pass := range loop.Passes {
		p.env.Pass(n, loop, pass)
		if err := cmp.Or(p.pace(), p.walk(t.Body)); err != nil {
			return err
		}
		p.current = l
		if done, err := p.env.Until(n); done || err != nil {
			return err
		}
	}
	if n.Until != nil {
		p.note("%s: the loop ran out after %d passes, before %s held", n.Pos, loop.Passes, n.Until)
	}
	return nil
}

// peek answers buffer[i]. A plan that has one runs a job to a piece.
func (p *piece) peek(array int, index int64) (graph.Value, error) {
	t := p.Arrays[array].Type
	element, err := p.fetch(&p.stores[p.schedule.Arrays[array].Owner], index*int64(t.Size()), int64(t.Size()))
	if err != nil {
		return graph.Value{}, err
	}
	return t.Get(element), nil
}

// fetch returns bytes of a lone job's array once the current lane has got that far.
func (p *piece) fetch(s *store, offset, size int64) (data []byte, err error) {
	// A driver may spin in a read that has to wait, so the wait comes first.
	l := p.current
	switch err = l.finish(); {
	case err != nil:
		return nil, err
	case s.host != nil && p.inHost:
		return s.Job(s.host, 0)[offset:][:size], nil
	case s.image != nil:
		data = make([]byte, s.Size)
		data, err = data[offset:][:size], l.readImage(s.image, data)
	default:
		data = make([]byte, size)
		err = l.read(s.buffer, s.at(0)+offset, data)
	}
	return data, cmp.Or(err, l.finish())
}

// staging is the most that the host prepares for one command of a fill.
const staging = 1 << 20

func (p *piece) fill(l *lane, n *graph.Node) error {
	first, count, err := p.env.Range(n.Dst)
	if err != nil || count == 0 {
		return err
	}
	s, unit := &p.stores[p.storage(n.Dst.Array)], int64(p.Arrays[n.Dst.Array].ElementSize())
	varies := p.env.Varies(n.Value)
	values := func(job int, at int64, dst []byte) error {
		own := dst
		if !n.Indexed {
			own = dst[:unit]
		}
		err := p.env.Fill(n, job, first+at/unit, own)
		if err != nil && varies {
			return blame(p.count, err, func(job int) error { return p.env.Fill(n, job, first+at/unit, own) })
		}
		slab.Repeat(dst, len(own))
		return err
	}
	if !n.Indexed && !varies && s.image == nil {
		var element [8]byte
		if err := values(0, 0, element[:unit]); err != nil {
			return err
		}
		return p.set(l, n, s, first*unit, count*unit, element[:unit])
	}
	return p.stage(l, n, s, first*unit, count*unit, varies, values)
}

// set gives a range of every job's array one value.
func (p *piece) set(l *lane, n *graph.Node, s *store, offset, size int64, element []byte) error {
	if p.count > 1 && size < ownCommand/8 {
		return p.stage(l, n, s, offset, size, false, func(_ int, _ int64, dst []byte) error {
			slab.Repeat(dst, copy(dst, element))
			return nil
		})
	}
	buffer, err := p.whole(s)
	for job := 0; job < p.count && err == nil; job++ {
		err = l.fill(n, buffer, element, s.at(job)+offset, size)
	}
	return err
}

// stage writes a range of every job's array from the host. Values gives one
// job's bytes from a place in that range; unless they vary it is asked for one job only.
func (p *piece) stage(l *lane, n *graph.Node, s *store, offset, size int64, varies bool, values func(job int, at int64, dst []byte) error) error {
	if s.image != nil {
		data, _, err := p.borrow(size)
		if err != nil {
			return err
		}
		if err := values(0, 0, data); err != nil {
			return err
		}
		return l.writeImage(n, s.image, data)
	}
	buffer, err := p.whole(s)
	if err != nil {
		return err
	}
	for at := int64(0); at < size; at += staging {
		width := min(size-at, staging)
		for job := 0; job < p.count; job += int(staging / width) {
			rect := opencl.Rect{Width: width, Rows: min(staging/width, int64(p.count-job)), SrcPitch: width, DstOffset: s.at(job) + offset + at, DstPitch: s.Stride}
			data, from, err := p.borrow(width * rect.Rows)
			for row := int64(0); row < rect.Rows && err == nil && (row == 0 || varies); row++ {
				err = values(job+int(row), at, data[row*width:][:width])
			}
			if err != nil {
				return err
			}
			if !varies {
				slab.Repeat(data, int(width))
			}
			if rect.SrcOffset = from; rect.Rows == 1 {
				err = l.write(n, buffer, rect.DstOffset, data)
			} else if err = p.publish(l, data, from); err == nil {
				err = p.copyRows(l, n, buffer, p.scratch.mirror, rect)
			}
			if err = cmp.Or(err, p.pace()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *piece) copy(l *lane, n *graph.Node) error {
	to, from, count, err := p.env.Copy(n)
	if err != nil || count == 0 {
		return err
	}
	dst, src := &p.stores[p.storage(n.Dst.Array)], &p.stores[p.storage(n.Src.Array)]
	unit := int64(p.Arrays[n.Dst.Array].ElementSize())
	rect := opencl.Rect{
		Width: count * unit, Rows: int64(p.count),
		SrcOffset: src.at(0) + from*unit, SrcPitch: src.Stride, DstOffset: dst.at(0) + to*unit, DstPitch: dst.Stride,
	}
	var buffers [2]*opencl.Buffer
	for i, s := range []*store{dst, src} {
		if s.image != nil {
			continue
		}
		if buffers[i], err = p.whole(s); err != nil {
			return err
		}
	}
	if dst.image != nil || src.image != nil {
		return p.copyImage(l, n, dst, src, rect)
	}
	if p.inHost && src.Stride == 0 && p.count > 1 && rect.Width < ownCommand {
		// OpenCL cannot repeat a row, but the host has this input.
		shared := p.source(p.storage(n.Src.Array))[from*unit:]
		return p.stage(l, n, dst, to*unit, rect.Width, false, func(_ int, at int64, data []byte) error {
			copy(data, shared[at:])
			return nil
		})
	}
	return p.copyRows(l, n, buffers[0], buffers[1], rect)
}

// copyRows copies by whichever command is quickest for the rows' length.
func (p *piece) copyRows(l *lane, n *graph.Node, dst, src *opencl.Buffer, r opencl.Rect) (err error) {
	switch {
	case r.Rows == 1 || r.Width >= ownCommand:
		for row := int64(0); row < r.Rows && err == nil; row++ {
			err = l.copy(n, dst, src, opencl.Rect{Width: r.Width, Rows: 1, SrcOffset: r.SrcOffset + row*r.SrcPitch, DstOffset: r.DstOffset + row*r.DstPitch})
		}
		return err
	case p.inHost:
		return l.copy(n, dst, src, r)
	default:
		return p.move(l, n, dst, src, r)
	}
}

func (p *piece) copyImage(l *lane, n *graph.Node, dst, src *store, r opencl.Rect) error {
	if dst.image != nil && src.image != nil && dst.image.Desc() != src.image.Desc() {
		return n.Pos.Errorf("%s: the two images differ in shape", n.Text)
	}
	return l.do(command{node: n, direction: opencl.OnDevice, bytes: r.Width}, func(q *opencl.Queue, sync opencl.Sync) error {
		switch {
		case src.image == nil:
			return q.CopyToImage(dst.image, src.buffer, r.SrcOffset, sync)
		case dst.image == nil:
			return q.CopyFromImage(dst.buffer, r.DstOffset, src.image, sync)
		default:
			return q.CopyImage(dst.image, src.image, sync)
		}
	})
}
