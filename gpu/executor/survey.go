package executor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
)

// A survey cuts a request into groups and gives each output its place in one
// block of memory. A Process and its child make the same survey of a request, so
// only failures need to travel back.
type survey struct {
	groups []group
	jobs   int
	bytes  int64 // of the block
}

// A group is consecutive jobs whose arrays have the same shapes.
type group struct {
	checked graph.Group
	batch   int     // in the request
	job     int     // the request's number for its first job
	outputs []int64 // where in the block each output's first job is
}

// A span is consecutive jobs of a group.
type span struct {
	group        *group
	first, count int // in the group
}

func (g *group) whole() span { return span{g, 0, g.checked.Count} }

// surveyOf gives no room to a job whose arrays pass the device's memory.
func surveyOf(req *Request, deviceMemory int64) (survey, error) {
	var s survey
	if req.Plan == nil {
		return s, errors.New("the request has no plan")
	}
	for i, batch := range req.Batches {
		if batch.Count < 0 {
			return s, fmt.Errorf("a batch cannot have %d jobs", batch.Count)
		}
		for checked := range req.Plan.Groups(batch) {
			g := group{checked: checked, batch: i, job: s.jobs + checked.First}
			if checked.Err == nil && checked.OutputBytes > deviceMemory {
				g.checked.Err = tooLarge(checked.DeviceBytes, deviceMemory)
			}
			if g.checked.Err == nil && !req.CheckOnly {
				g.outputs = s.place(&checked)
			}
			s.groups = append(s.groups, g)
		}
		s.jobs += batch.Count
	}
	return s, nil
}

// place puts the outputs of small groups close together, so that they can cross the bus in one copy.
func (s *survey) place(g *graph.Group) []int64 {
	outputs := make([]int64, len(g.Outputs))
	for i, a := range g.Outputs {
		const align = 16
		outputs[i] = (s.bytes + align - 1) / align * align
		s.bytes = outputs[i] + int64(g.Count)*a.Size()
	}
	return outputs
}

// output returns one output of the span's jobs.
func (s span) output(block []byte, output int) []byte {
	size := s.group.checked.Outputs[output].Size()
	start := s.group.outputs[output] + int64(s.first)*size
	end := start + int64(s.count)*size
	return block[start:end:end]
}

// complete gives a result, which has the failed parts, all others and their memory.
func (s *survey) complete(result *Result, outputs *shm.Segment, err error) (*Result, error) {
	if err == nil {
		result.memory = outputs
		result.Parts, err = s.parts(outputs.Bytes(), result.Parts)
	}
	if err != nil {
		outputs.Release()
		return nil, err
	}
	return result, nil
}

// parts puts the jobs that have not failed between those that have.
func (s *survey) parts(block []byte, failed []Part) ([]Part, error) {
	slices.SortFunc(failed, func(a, b Part) int { return cmp.Compare(a.First, b.First) })
	parts := make([]Part, 0, len(s.groups)+len(failed))
	for i := range s.groups {
		g := &s.groups[i]
		end := g.job + g.checked.Count
		for next := g.job; next < end; next += parts[len(parts)-1].Count {
			until := end
			if len(failed) > 0 {
				until = min(end, failed[0].First)
			}
			switch {
			case until > next && g.checked.Err == nil:
				parts = append(parts, span{g, next - g.job, until - next}.part(block))
			case until == next && failed[0].Failure != nil && failed[0].Count > 0 && failed[0].Count <= end-next:
				parts = append(parts, failed[0])
				failed = failed[1:]
			default:
				return nil, fmt.Errorf("the executor's account of job %d makes no sense", next)
			}
		}
	}
	return parts, nil
}

// part returns jobs that have succeeded.
func (s span) part(block []byte) Part {
	p := Part{First: s.group.job + s.first, Count: s.count, Outputs: slices.Clone(s.group.checked.Outputs)}
	for i := range s.group.outputs {
		p.Outputs[i].Data = s.output(block, i)
	}
	return p
}
