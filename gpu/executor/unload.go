package executor

import (
	"iter"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// unload enqueues the copies of the outputs, and of what reductions need, to the block of results or to their totals.
func (p *chunk) unload(results []byte, staged []*totals.Total) error {
	p.ranges, p.pixels = p.ranges[:0], nil
	plan := p.programGroup.program.plan
	for i, out := range plan.Outputs() {
		if out.Range != nil {
			if err := p.unloadRange(results, i, out.Range); err != nil {
				return err
			}
			continue
		}
		job := 0
		for _, s := range p.jobRanges {
			p.unloadWhole(s, job, out.Array, s.output(results, i))
			job += s.count
		}
	}
	for index, r := range plan.Reduced() {
		if staged[index] != nil {
			if err := p.unloadStaged(r.Array, staged[index]); err != nil {
				return err
			}
			continue
		}
		job := 0
		for _, s := range p.jobRanges {
			if !p.request.isGiven(s.group, r.Array) {
				p.unloadWhole(s, job, r.Array, s.reduced(results, index, r.Array))
			}
			job += s.count
		}
	}
	if err := p.workspace.Read(p.queues.Main(), p.ranges); err != nil {
		return err
	}
	return memory.ReadImages(p.queues.Main(), p.pixels)
}

// unloadWhole adds an array of a range of jobs, the first of which has the number job.
func (p *chunk) unloadWhole(s jobRange, job, array int, data []byte) {
	size := len(data) / s.count
	switch {
	case size == 0:
	case p.untouched(array):
		memory.Repeat(data, copy(data, p.request.source(s, array)))
	case p.isImage(array):
		for j := range s.count {
			p.pixels = append(p.pixels, memory.Pixels{Image: p.image(job+j, array), Data: data[j*size:][:size]})
		}
	default:
		for arrayRange := range p.rangesOf(array, p.all[job:job+s.count]) {
			arrayRange.Data = data[(arrayRange.Job-job)*size:][:arrayRange.Count*size]
			p.ranges = append(p.ranges, arrayRange)
		}
	}
}

// rangesOf yields an array of consecutive jobs of one group, cut where their swaps have left it in other storage.
func (p *chunk) rangesOf(array int, jobs []int) iter.Seq[memory.Range] {
	return func(yield func(memory.Range) bool) {
		for len(jobs) > 0 {
			first, count := jobs[0], p.env.SameStorage(jobs, array)
			if !yield(memory.Range{Array: p.storage(first, array), Job: first, Count: count, Size: p.array(first, array).Size()}) {
				return
			}
			jobs = jobs[count:]
		}
	}
}

// unloadRange adds what a range keeps of each job's array, so that the rest stays on the device.
func (p *chunk) unloadRange(results []byte, output int, n *graph.Node) error {
	array := n.Src.Array
	p.scalarReads.forget()
	_, err := p.evaluate(p.queues.Main(), n, p.alive(p.all), true, func(job int) error {
		first, items, err := p.env.Kept(n)
		if err != nil {
			return err
		}
		s, whole := p.rangeOf(job), p.array(job, array)
		s.lengths(results, output)[0] = items
		itemSize := whole.Size() / int64(max(whole.Shape[0], 1))
		data := s.output(results, output)[:items*itemSize]
		switch {
		case len(data) == 0:
		case p.untouched(array):
			copy(data, p.request.source(s, array)[first*itemSize:])
		default:
			p.ranges = append(p.ranges, memory.Range{Array: p.storage(job, array), Job: job, Count: 1, Offset: first * itemSize, Size: int64(len(data)), Data: data})
		}
		return nil
	})
	return err
}

func (p *chunk) image(job, array int) *opencl.Image {
	return p.workspace.Image(p.storage(job, array), job)
}
