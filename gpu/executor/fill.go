package executor

import (
	"cmp"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// An extent is the bytes that a fill or a copy of one job covers.
type extent struct {
	to, from, size int64
	pattern        memory.Pattern
}

// varies reports whether jobs may differ in a fill or a copy.
func (p *chunk) varies(n *graph.Node) bool { return p.env.SizesVary(n) || p.env.Varies(n.Value) }

// sideBySide reports whether jobs are consecutive, and have an array in the same storage.
func (p *chunk) sideBySide(jobs []int, array int) bool {
	return jobs[len(jobs)-1]-jobs[0] < len(jobs) && p.env.SameStorage(jobs, array) == len(jobs)
}

// extentsOf sets the extents of jobs, and returns those for which f has succeeded.
func (p *chunk) extentsOf(q *queues.Queue, n *graph.Node, jobs []int, f func(job int, unit int64) (extent, error)) ([]int, error) {
	vary := p.varies(n)
	p.extents = resized(p.extents, len(p.jobs))
	jobs, err := p.evaluate(q, n, jobs, vary, func(job int) (err error) {
		p.extents[job], err = f(job, int64(p.array(job, n.Dst.Array).ElementSize()))
		return err
	})
	if !vary {
		for _, job := range jobs {
			p.extents[job] = p.extents[jobs[0]]
		}
	}
	return jobs, err
}

// clear zeroes arrays that take over the storage of others.
func (p *chunk) clear(q *queues.Queue, arrays, jobs []int) error {
	if len(arrays) == 0 {
		return nil
	}
	p.moves = p.moves[:0]
	for _, array := range arrays {
		for _, job := range jobs {
			p.moves = append(p.moves, memory.Fill(p.place(job, array), p.array(job, array).Size(), 0))
		}
	}
	return p.workspace.Move(q, nil, p.moves)
}

func (p *chunk) isImage(array int) bool {
	return p.programGroup.program.plan.Arrays()[array].Image != 0
}

func (p *chunk) fill(q *queues.Queue, n *graph.Node, jobs []int) error {
	computed := n.Indexed || p.isImage(n.Dst.Array)
	var element [8]byte
	jobs, err := p.extentsOf(q, n, jobs, func(_ int, unit int64) (extent, error) {
		first, count, err := p.env.Range(n.Dst)
		if err != nil {
			return extent{}, err
		}
		if count > 0 && !computed {
			err = p.env.Fill(n, first, element[:unit])
		}
		return extent{to: first * unit, size: count * unit, pattern: memory.PatternOf(element[:unit])}, err
	})
	switch {
	case err != nil || len(jobs) == 0:
		return err
	case computed:
		return p.fillFromHost(q, n, jobs)
	}
	if e := p.extents[jobs[0]]; !p.varies(n) && p.sideBySide(jobs, n.Dst.Array) {
		arrayRange := memory.Range{Array: p.storage(jobs[0], n.Dst.Array), Job: jobs[0], Count: len(jobs), Offset: e.to, Size: e.size}
		return p.workspace.Fill(q, n, arrayRange, e.pattern)
	}
	p.moves = p.moves[:0]
	for _, job := range jobs {
		if e := &p.extents[job]; e.size > 0 {
			p.moves = append(p.moves, memory.Fill(p.place(job, n.Dst.Array).Plus(e.to), e.size, e.pattern))
		}
	}
	return p.workspace.Move(q, n, p.moves)
}

// fillFromHost computes whole arrays on the host: an image at once, and any other a part at a time.
func (p *chunk) fillFromHost(q *queues.Queue, n *graph.Node, jobs []int) (err error) {
	if n.ReadsDst() { // later parts must not see what earlier ones have written
		if err := p.fetchWhole(q, jobs, n.Dst.Array); err != nil {
			return err
		}
	}
	vary := p.varies(n)
	unit := int64(p.array(jobs[0], n.Dst.Array).ElementSize())
	largest := p.extents[slices.MaxFunc(jobs, func(a, b int) int { return cmp.Compare(p.extents[a].size, p.extents[b].size) })].size
	step := int64(threshold.FillPartBytes)
	if p.isImage(n.Dst.Array) {
		step = largest
	}
	values := make([][]byte, len(p.jobs))
	for at := int64(0); at < largest && len(jobs) > 0; at += step {
		jobs, err = p.evaluate(q, n, jobs, vary, func(job int) error {
			values[job] = resized(values[job], int(min(max(p.extents[job].size-at, 0), step)))
			return p.env.Fill(n, at/unit, values[job])
		})
		if err != nil {
			return err
		}
		if !vary {
			for _, job := range jobs {
				values[job] = values[jobs[0]]
			}
		}
		if err := p.write(q, n, jobs, at, values); err != nil {
			return err
		}
		if err := p.queues.Pace(); err != nil {
			return err
		}
	}
	return nil
}

// write puts each job's values in a step's array, from a byte on.
func (p *chunk) write(q *queues.Queue, n *graph.Node, jobs []int, at int64, values [][]byte) error {
	if p.isImage(n.Dst.Array) {
		for _, job := range jobs {
			if err := p.workspace.WriteImage(q, n, p.image(job, n.Dst.Array), values[job]); err != nil {
				return err
			}
		}
		return nil
	}
	p.ranges = p.ranges[:0]
	for _, job := range jobs {
		p.ranges = append(p.ranges, memory.Range{Array: p.storage(job, n.Dst.Array), Job: job, Count: 1, Offset: at, Size: int64(len(values[job])), Data: values[job]})
	}
	return p.workspace.Write(q, n, p.ranges)
}

func (p *chunk) copy(q *queues.Queue, n *graph.Node, jobs []int) error {
	toImage, fromImage := p.isImage(n.Dst.Array), p.isImage(n.Src.Array)
	jobs, err := p.extentsOf(q, n, jobs, func(job int, unit int64) (extent, error) {
		to, from, count, err := p.env.Copy(n)
		if err != nil {
			return extent{}, err
		}
		if toImage && fromImage && p.image(job, n.Dst.Array).Desc() != p.image(job, n.Src.Array).Desc() {
			return extent{}, n.Pos.Errorf("%s: the two images differ in shape", n.Text)
		}
		return extent{to: to * unit, from: from * unit, size: count * unit}, nil
	})
	if err != nil {
		return err
	}
	p.moves = p.moves[:0]
	for _, job := range jobs {
		switch e := &p.extents[job]; {
		case e.size == 0:
		case toImage || fromImage:
			if err := p.copyImage(q, n, job); err != nil {
				return err
			}
		default:
			p.moves = append(p.moves, memory.Move{To: p.place(job, n.Dst.Array).Plus(e.to), From: p.place(job, n.Src.Array).Plus(e.from), Size: e.size})
		}
	}
	return p.workspace.Move(q, n, p.moves)
}

func (p *chunk) copyImage(q *queues.Queue, n *graph.Node, job int) error {
	var images [2]*opencl.Image
	var place memory.Place
	offsets := [2]int64{p.extents[job].to, p.extents[job].from}
	for side, array := range [2]int{n.Dst.Array, n.Src.Array} {
		if p.isImage(array) {
			images[side] = p.image(job, array)
		} else {
			place = p.place(job, array).Plus(offsets[side])
		}
	}
	return p.workspace.CopyImage(q, n, images[0], images[1], place)
}
