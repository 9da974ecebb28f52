package executor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/reduce"
	"github.com/clfleet/clfleet/internal/panics"
)

// An assembler makes a Result of what a run has left in the block. It trusts nothing there.
type assembler struct {
	req     *Request
	block   []byte
	parts   []Part
	partial *reduce.Partial // nil until a job adds to it
}

// complete gives a result, which has the failed parts, all others and their memory.
func (s *resultLayout) complete(result *Result, outputs *shm.Segment, err error) (*Result, error) {
	if err == nil {
		result.memory = outputs
		a := assembler{req: s.req, block: outputs.Bytes(), parts: make([]Part, 0, len(s.groups)+len(result.Parts))}
		err = panics.Catch(func() error { return a.assemble(s.groups, result) })
	}
	if err != nil {
		outputs.Release()
		return nil, err
	}
	return result, nil
}

func (a *assembler) assemble(groups []shapeGroup, result *Result) (err error) {
	failed := result.Parts
	slices.SortFunc(failed, func(a, b Part) int { return cmp.Compare(a.First, b.First) })
	for i := range groups {
		if failed, err = a.addGroup(&groups[i], failed); err != nil {
			return err
		}
	}
	result.Parts, result.Reduced = a.parts, nil
	if a.partial != nil {
		result.Reduced = a.partial.Bytes()
	}
	return nil
}

func senseless(job int) error {
	return fmt.Errorf("the executor's account of job %d makes no sense", job)
}

// addGroup puts the jobs that have not failed between those that have, and returns the later failures.
func (a *assembler) addGroup(g *shapeGroup, failed []Part) ([]Part, error) {
	var succeeded []jobRange
	end := g.job + g.checked.Count
	for next := g.job; next < end; {
		until := end
		if len(failed) > 0 {
			until = min(end, failed[0].First)
		}
		switch {
		case until > next && g.checked.Err == nil:
			s := jobRange{g, next - g.job, until - next}
			if err := a.addParts(s); err != nil {
				return nil, err
			}
			if g.reduced != nil {
				succeeded = append(succeeded, s)
			}
			next = until
		case until == next && failed[0].Failure != nil && failed[0].Count > 0 && failed[0].Count <= end-next:
			a.parts = append(a.parts, failed[0])
			next += failed[0].Count
			failed = failed[1:]
		default:
			return nil, senseless(next)
		}
	}
	return failed, a.reduce(g, succeeded)
}

// addParts adds jobs that have succeeded, cut where the lengths of their ranges change.
func (a *assembler) addParts(all jobRange) error {
	for all.count > 0 {
		s := all
		for output := range all.group.lengths {
			if a.req.Plan.Outputs()[output].Range != nil {
				s.count = leadingEqual(s.lengths(a.block, output))
			}
		}
		p := Part{First: s.group.job + s.first, Count: s.count, Outputs: slices.Clone(s.group.checked.Outputs)}
		for i := range s.group.outputs {
			p.Outputs[i].Data = s.output(a.block, i)
			if a.req.Plan.Outputs()[i].Range != nil && !shorten(&p.Outputs[i], s.count, s.lengths(a.block, i)[0]) {
				return senseless(p.First)
			}
		}
		a.parts = append(a.parts, p)
		all.first, all.count = all.first+s.count, all.count-s.count
	}
	return nil
}

func leadingEqual(values []int64) int {
	n := 1
	for n < len(values) && values[n] == values[0] {
		n++
	}
	return n
}

// shorten leaves the first items of each job's array, back to back, and reports whether it has so many.
func shorten(a *graph.Array, jobs int, items int64) bool {
	if items < 0 || items > int64(a.Shape[0]) {
		return false
	}
	whole := a.Size()
	a.Shape = slices.Concat([]int{int(items)}, a.Shape[1:])
	kept := a.Size()
	for job := range int64(jobs) {
		copy(a.Data[job*kept:][:kept], a.Data[job*whole:])
	}
	a.Data = slices.Clip(a.Data[:int64(jobs)*kept])
	return true
}

// reduce adds those of a group's jobs that have succeeded to the reductions.
func (a *assembler) reduce(g *shapeGroup, succeeded []jobRange) (err error) {
	if succeeded == nil {
		return nil
	}
	if a.partial == nil {
		if a.partial, err = reduce.New(a.req.Plan, a.req.Axes); err != nil {
			return err
		}
	}
	first, jobs := a.req.First+int64(g.job), int64(0)
	if a.req.Firsts != nil {
		first = a.req.Firsts[g.batch] + int64(g.checked.First)
	}
	for _, s := range succeeded {
		jobs += int64(s.count)
	}
	for index, r := range a.req.Plan.Reduced() {
		array := g.checked.Arrays[r.Array]
		for _, reduction := range r.Reductions {
			if r.Summed(&g.checked) {
				a.partial.AddSums(reduction, first, jobs, array.Shape, g.sums(a.block, index, r.Array))
				continue
			}
			for _, s := range succeeded {
				array.Data = s.reduced(a.block, index, r.Array)
				a.partial.Add(reduction, first+int64(s.first), int64(s.count), array)
			}
		}
	}
	return nil
}
