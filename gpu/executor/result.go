package executor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
)

// assemble completes a reply's result with what the window has left in the block. It trusts nothing there.
func (s *resultLayout) assemble(reply *windowReply, block []byte, reducer *reducer) error {
	result := reply.Result
	succeeded, failed, err := s.succeeded(result.Parts)
	if err != nil {
		return err
	}
	parts := append(make([]Part, 0, len(failed)+len(succeeded)), failed...)
	for _, some := range succeeded {
		if parts, err = s.appendParts(parts, block, some); err != nil {
			return err
		}
	}
	if result.Parts = parts; len(failed) > 0 {
		slices.SortFunc(parts, byFirstJob)
	}
	if reducer == nil || s.req.CheckOnly {
		return nil
	}
	start := time.Now()
	err = reducer.add(s.req, block, succeeded, reply.Held)
	result.Busy += time.Since(start)
	return err
}

func byFirstJob(a, b Part) int { return cmp.Compare(a.First, b.First) }

func senseless(job int) error {
	return fmt.Errorf("the executor's account of job %d makes no sense", job)
}

// succeeded returns the jobs between the parts that have failed, and those of the parts that belong to any group.
func (s *resultLayout) succeeded(parts []Part) (succeeded []jobRange, failed []Part, err error) {
	slices.SortFunc(parts, byFirstJob)
	left := parts
	for i := range s.groups {
		g := &s.groups[i]
		end := g.job + g.checked.Count
		for next := g.job; next < end; {
			until := end
			if len(left) > 0 {
				until = min(end, left[0].First)
			}
			switch {
			case until > next && g.checked.Err == nil:
				succeeded = append(succeeded, jobRange{g, next - g.job, until - next})
				next = until
			case until == next && left[0].Failure != nil && left[0].Count > 0 && left[0].Count <= end-next:
				next += left[0].Count
				left = left[1:]
			default:
				return nil, nil, senseless(next)
			}
		}
	}
	return succeeded, parts[:len(parts)-len(left)], nil
}

// appendParts adds jobs that have succeeded, cut where the lengths of their ranges change.
func (s *resultLayout) appendParts(parts []Part, block []byte, all jobRange) ([]Part, error) {
	outputs := s.req.Plan.Outputs()
	for all.count > 0 {
		some := all
		for output := range all.group.lengths {
			if outputs[output].Range != nil {
				some.count = leadingEqual(some.lengths(block, output))
			}
		}
		p := Part{First: some.group.job + some.first, Count: some.count, Outputs: slices.Clone(some.group.checked.Outputs)}
		for i := range some.group.outputs {
			p.Outputs[i].Data = some.output(block, i)
			if outputs[i].Range != nil && !shorten(&p.Outputs[i], some.count, some.lengths(block, i)[0]) {
				return nil, senseless(p.First)
			}
			if outputs[i].Cut != nil {
				start, shape := s.req.Plan.Inner(&some.group.checked, i)
				crop(&p.Outputs[i], some.count, start, shape)
			}
		}
		parts = append(parts, p)
		all.first, all.count = all.first+some.count, all.count-some.count
	}
	return parts, nil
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
