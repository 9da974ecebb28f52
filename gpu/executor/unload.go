package executor

import (
	"cmp"
	"iter"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// unload enqueues the copies of the outputs, and of what reductions need, to the block of results.
func (p *chunk) unload(results []byte, sums pendingSums) error {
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
	for index, r := range plan.Reduced() { // after the ranges, at which jobs may fail
		job := 0
		for _, s := range p.jobRanges {
			if !r.Summed(&s.group.checked) {
				p.unloadWhole(s, job, r.Array, s.reduced(results, index, r.Array))
			} else if err := p.sum(job, s.count, r.Array, sums.of(s.group, index, r.Array)); err != nil {
				return err
			}
			job += s.count
		}
	}
	return cmp.Or(p.workspace.Read(p.queues.Main(), p.ranges), p.workspace.ReadImages(p.queues.Main(), p.pixels))
}

// unloadWhole adds an array of a range of jobs, the first of which has the number job.
func (p *chunk) unloadWhole(s jobRange, job, array int, data []byte) {
	size := len(data) / s.count
	switch {
	case size == 0:
	case p.untouched(array):
		memory.Repeat(data, copy(data, p.source(s, array)))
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
			copy(data, p.source(s, array)[first*itemSize:])
		default:
			p.ranges = append(p.ranges, memory.Range{Array: p.storage(job, array), Job: job, Count: 1, Offset: first * itemSize, Size: int64(len(data)), Data: data})
		}
		return nil
	})
	return err
}

// sum has the device add up an array of those of some jobs that have not failed.
func (p *chunk) sum(first, count, array int, sums []int64) error {
	t := p.array(first, array).Type
	for jobs := p.alive(p.all[first : first+count]); len(jobs) > 0; {
		together := 1
		for together < len(jobs) && jobs[together] == jobs[0]+together {
			together++
		}
		for arrayRange := range p.rangesOf(array, jobs[:together]) {
			if err := p.workspace.Sum(p.queues.Main(), arrayRange, t, sums); err != nil {
				return err
			}
		}
		jobs = jobs[together:]
	}
	return nil
}

// pendingSums are those of jobs whose results do not count yet.
type pendingSums map[sumKey][]int64

type sumKey struct {
	group        *shapeGroup
	index, array int // in Plan.Reduced and Plan.Arrays
}

func (p pendingSums) of(g *shapeGroup, index, array int) []int64 {
	key := sumKey{g, index, array}
	if p[key] == nil {
		p[key] = make([]int64, g.checked.Arrays[array].Len())
	}
	return p[key]
}

// addTo adds the sums to those in the block of results.
func (p pendingSums) addTo(results []byte) {
	for key, sums := range p {
		totals := key.group.sums(results, key.index, key.array)
		for i, sum := range sums {
			totals[i] += sum
		}
	}
}

// clearSums readies a group's part of the block of results.
func (g *shapeGroup) clearSums(results []byte, plan *graph.Plan) {
	for index := range g.reduced {
		if r := plan.Reduced()[index]; r.Summed(&g.checked) {
			clear(g.sums(results, index, r.Array))
		}
	}
}

func (p *chunk) image(job, array int) *opencl.Image {
	return p.workspace.Image(p.storage(job, array), job)
}
