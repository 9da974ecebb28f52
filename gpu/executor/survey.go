package executor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
)

// largeOutput is the size from which an output keeps its guards in the result's
// memory, so that a CPU device can compute it in place.
const largeOutput = 1 << 20

// A survey cuts a request into groups and gives each output its place in one
// block of memory. A Process and its child make the same survey of a request, so
// only failures need to travel back.
type survey struct {
	groups []group
	bytes  int64 // of the block
}

type group struct {
	graph.Group
	batch   graph.Batch
	job     int // the request's number for its first job
	outputs []output

	// The rest is set as the group is prepared to run.
	program  *program
	schedule *graph.Schedule
	uses     []use      // by array
	most     int        // jobs in a piece
	wrappers []*wrapper // by node
	mixed    bool       // some kernel is known to need a launch a job
	helpers  helperKernels
}

type output struct {
	at int64 // in the block
	slab.Layout
}

// surveyOf gives no room to a job whose arrays pass the device's memory.
func surveyOf(req *Request, deviceMemory int64) (survey, error) {
	var s survey
	if req.Plan == nil {
		return s, errors.New("the request has no plan")
	}
	job := 0
	for _, batch := range req.Batches {
		if batch.Count < 0 {
			return s, fmt.Errorf("a batch cannot have %d jobs", batch.Count)
		}
		for g := range req.Plan.Groups(batch) {
			placed := group{Group: g, batch: batch, job: job + g.First}
			if g.Err == nil && g.OutputBytes > deviceMemory {
				placed.Err = tooLarge(g.DeviceBytes, deviceMemory)
			}
			if placed.Err == nil && !req.CheckOnly {
				placed.outputs = s.place(g)
			}
			s.groups = append(s.groups, placed)
		}
		job += batch.Count
	}
	return s, nil
}

func (s *survey) place(g graph.Group) []output {
	outputs := make([]output, len(g.Outputs))
	for i, a := range g.Outputs {
		layout := slab.Layout{Count: g.Count, Size: a.Size(), Stride: a.Size()}
		if a.Size() >= largeOutput {
			layout = slab.New(g.Count, a.Size(), 4096, true)
			// Neighbouring pieces run at once, so each job has a leading guard of its own.
			layout.Stride += layout.Lead
		}
		outputs[i] = output{slab.RoundUp(s.bytes, max(layout.Lead, 64)), layout}
		s.bytes = outputs[i].at + layout.Bytes()
	}
	return outputs
}

// of returns count jobs' outputs from job first of the group. They must be dense.
func (o output) of(block []byte, first, count int) []byte {
	start, size := o.at+o.Offset(first), int64(count)*o.Size
	return block[start : start+size : start+size]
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
		for next, end := g.job, g.job+g.Count; next < end; next += parts[len(parts)-1].Count {
			until := end
			if len(failed) > 0 {
				until = min(end, failed[0].First)
			}
			switch {
			case until > next && g.Err == nil:
				parts = append(parts, g.part(block, next, until-next))
			case until == next && failed[0].Failure != nil && failed[0].Count > 0 && failed[0].Count <= end-next:
				parts, failed = append(parts, failed[0]), failed[1:]
			default:
				return nil, fmt.Errorf("the executor's account of job %d makes no sense", next)
			}
		}
	}
	return parts, nil
}

// part returns as many of count jobs as have their outputs back to back.
func (g *group) part(block []byte, job, count int) Part {
	if slices.ContainsFunc(g.outputs, output.Guarded) {
		count = 1
	}
	p := Part{First: job, Count: count, Outputs: slices.Clone(g.Outputs)}
	for i, o := range g.outputs {
		p.Outputs[i].Data = o.of(block, job-g.job, count)
	}
	return p
}
