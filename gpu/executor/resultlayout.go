package executor

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A resultLayout cuts a request into groups and gives each output its place in one
// block of memory. A Process and its child make the same layout of a request, so
// only failures need to travel back.
type resultLayout struct {
	req    *Request
	groups []shapeGroup
	jobs   int
	bytes  int64 // of the block
	// These are of all jobs.
	outputBytes, reducedBytes int64
}

// A shapeGroup is consecutive jobs whose arrays have the same shapes.
type shapeGroup struct {
	checked graph.Group
	batch   int // in the request
	job     int // the request's number for its first job

	// These say where in the block things start.
	outputs []int64 // by output
	lengths []int64 // by output, for those that have a range
	reduced []int64 // as in Plan.Reduced
}

// A jobRange is consecutive jobs of a group.
type jobRange struct {
	group        *shapeGroup
	first, count int // in the group
}

func (g *shapeGroup) whole() jobRange { return jobRange{g, 0, g.checked.Count} }

var errNoPlan = errors.New("the request has no plan")

// layOutResults gives no room to a job whose arrays pass the device's memory.
func layOutResults(req *Request, deviceMemory int64) (resultLayout, error) {
	s := resultLayout{req: req}
	if req.Plan == nil {
		return s, errNoPlan
	}
	for i, batch := range req.Batches {
		if batch.Count < 0 {
			return s, fmt.Errorf("a batch cannot have %d jobs", batch.Count)
		}
		for checked := range req.Plan.Groups(batch) {
			g := shapeGroup{checked: checked, batch: i, job: s.jobs + checked.First}
			if checked.Err == nil && max(checked.OutputBytes, checked.ReducedBytes) > deviceMemory {
				g.checked.Err = tooLarge(checked.DeviceBytes, deviceMemory)
			}
			if g.checked.Err == nil && !req.CheckOnly {
				s.place(&g)
			}
			s.groups = append(s.groups, g)
		}
		s.jobs += batch.Count
	}
	return s, nil
}

// place puts the outputs of small groups close together, so that they can cross the bus in one copy.
func (s *resultLayout) place(g *shapeGroup) {
	count := int64(g.checked.Count)
	s.outputBytes += count * g.checked.OutputBytes
	s.reducedBytes += count * g.checked.ReducedBytes
	g.outputs = make([]int64, len(g.checked.Outputs))
	for i, out := range s.req.Plan.Outputs() {
		g.outputs[i] = s.take(count * g.checked.Outputs[i].Size())
		if out.Range != nil {
			g.lengths = append(g.lengths, make([]int64, i+1-len(g.lengths))...)
			g.lengths[i] = s.take(8 * count)
		}
	}
	for _, r := range s.req.Plan.Reduced() {
		size := count * g.checked.Arrays[r.Array].Size()
		if s.req.isGiven(g, r.Array) {
			size = 0
		}
		g.reduced = append(g.reduced, s.take(size))
	}
}

// take returns the offset of room in the block.
func (s *resultLayout) take(size int64) int64 {
	align := int64(16)
	if size >= threshold.OwnFileBytes { // so that it can be written around the system's cache
		align = int64(os.Getpagesize())
	}
	offset := (s.bytes + align - 1) / align * align
	s.bytes = offset + size
	return offset
}

// output returns one output of the jobs. What a range keeps is at the start of each job's array.
func (s jobRange) output(block []byte, output int) []byte {
	return s.slice(block, s.group.outputs[output], s.group.checked.Outputs[output].Size())
}

// slice returns the bytes of the jobs, of which each has size, in a column that starts at an offset.
func (s jobRange) slice(block []byte, offset, size int64) []byte {
	start := offset + int64(s.first)*size
	end := start + int64(s.count)*size
	return block[start:end:end]
}

// lengths returns how many items an output's range has kept, for each of the jobs.
func (s jobRange) lengths(block []byte, output int) []int64 {
	return longs(s.slice(block, s.group.lengths[output], 8))
}

// reduced returns one of Plan.Reduced of the jobs.
func (s jobRange) reduced(block []byte, index, array int) []byte {
	return s.slice(block, s.group.reduced[index], s.group.checked.Arrays[array].Size())
}

// number returns the run's for the first of the jobs, given that for the first of each batch.
func (s jobRange) number(firsts []int64) int64 {
	return firsts[s.group.batch] + int64(s.group.checked.First+s.first)
}

func longs(aligned []byte) []int64 {
	return unsafe.Slice((*int64)(unsafe.Pointer(unsafe.SliceData(aligned))), len(aligned)/8)
}
