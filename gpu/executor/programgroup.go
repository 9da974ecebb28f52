package executor

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A programGroup is the jobs of a request that can go to the device together: they have
// one program, and share the same inputs.
type programGroup struct {
	program  *program
	schedule *graph.Schedule
	arrays   []memory.Array // without their Room
	names    []memory.Name  // by array, of the inputs that all jobs share
	groups   []*shapeGroup
	ragged   bool // the jobs differ in the sizes of their arrays
	uneven   bool // in those, or in their launches or passes
}

// A sorter puts the groups of a request into program groups.
type sorter struct {
	req           *Request
	request       uint64 // its number
	jobs          int
	memoryBackend memory.Backend

	programGroups []*programGroup
	byKey         map[programGroupKey]*programGroup
	last          *programGroup
	common        map[string]bool // the answers of everywhere
}

type programGroupKey struct {
	program *program
	arrays  string
}

// add puts a group in its program group. An error is the fault of its jobs.
func (s *sorter) add(g *shapeGroup, p *program) error {
	if err := p.checkArrays(g.checked.Arrays); err != nil {
		return err
	}
	f := s.last
	if f == nil || f.program != p || f.groups[len(f.groups)-1].batch != g.batch {
		var err error
		if f, err = s.newProgramGroup(g, p); err != nil {
			return err
		}
		f = s.known(f)
	}
	f.groups = append(f.groups, g)
	first := &f.groups[0].checked
	f.ragged = f.ragged || g.checked.DeviceBytes != first.DeviceBytes
	f.uneven = f.uneven || f.ragged || g.checked.Work != nil || g.checked.Items != first.Items
	s.last = f
	return nil
}

// known returns the program group that equals f, which is f itself if it is the first.
func (s *sorter) known(f *programGroup) *programGroup {
	if last := s.last; last != nil && last.program == f.program && slices.Equal(last.arrays, f.arrays) && slices.Equal(last.names, f.names) {
		return last
	}
	key := programGroupKey{f.program, fmt.Sprintf("%v %#v", f.arrays, f.names)}
	if other := s.byKey[key]; other != nil {
		return other
	}
	s.byKey[key] = f
	s.programGroups = append(s.programGroups, f)
	return f
}

func (s *sorter) newProgramGroup(g *shapeGroup, p *program) (*programGroup, error) {
	f := &programGroup{program: p, schedule: p.reusing()}
	if s.req.Alone {
		f.schedule = p.separate()
	}
	infos := p.plan.Arrays()
	f.arrays, f.names = make([]memory.Array, len(infos)), make([]memory.Name, len(infos))
	for array, place := range f.schedule.Arrays {
		switch {
		case !place.Used || place.Owner != array:
		case infos[array].Image != 0:
			f.arrays[array].Kind = memory.Image
		default:
			f.arrays[array].Kind = memory.Slotted
		}
	}
	for _, in := range p.plan.Inputs() {
		if err := s.placeInput(f, g, in); err != nil {
			return nil, err
		}
	}
	f.markConstants()
	return f, nil
}

// placeInput finds whether an input needs a copy for each job.
func (s *sorter) placeInput(f *programGroup, g *shapeGroup, in graph.InputInfo) error {
	batch, size := s.req.Batches[g.batch], g.checked.Arrays[in.Array].Size()
	given := batch.Inputs[in.Name]
	length := int64(len(given.Data))
	one := length == size || s.req.CheckOnly && length == 0
	if !one && (size == 0 || length%size != 0 || length/size != int64(batch.Count)) {
		return fmt.Errorf("the input %s has %d bytes, which is neither one array of %d bytes nor one for each of %d jobs", in.Name, length, size, batch.Count)
	}
	kind := &f.arrays[in.Array].Kind
	if *kind == memory.Unused {
		return nil
	}
	if given.Packed != 0 {
		return s.placePacked(f, in, given.Packed)
	}
	worthApart := (given.Key != "" || batch.Count > 1 || s.req.CheckOnly) && (size >= threshold.SharedInputBytes || in.Image != 0)
	shared := one && size > 0 && (worthApart || s.everywhere(in.Name))
	switch {
	case shared && given.Key != "":
		f.names[in.Array] = memory.Name{Key: given.Key, Shape: fmt.Sprint(given.Shape)}
	case shared:
		f.names[in.Array] = memory.Name{Request: s.request, Address: shm.Address(given.Data), Shape: fmt.Sprint(given.Shape)}
	}
	switch {
	case f.schedule.Arrays[in.Array].Written:
	case in.Image != 0 && shared:
		*kind = memory.SharedImage
	case in.Image != 0 || !s.memoryBackend.ReadsInPlace(given.Data, size):
	case shared:
		*kind = memory.Shared
	default:
		*kind = memory.ReadOnly
	}
	return nil
}

// placePacked gives each job an array of its own to decode an input into.
func (s *sorter) placePacked(f *programGroup, in graph.InputInfo, packed graph.Type) error {
	if in.Image != 0 || !packed.UnpacksTo(in.Type) {
		return beyondDevice(memory.ErrPacked)
	}
	a := &f.arrays[in.Array]
	a.Packed = packed
	if !f.schedule.Arrays[in.Array].Written && memory.IsDevice(s.memoryBackend) { // which can unpack without a slot
		a.Kind = memory.ReadOnly
	}
	return nil
}

// everywhere reports whether there are several jobs, and all batches have the same memory for an input.
func (s *sorter) everywhere(input string) bool {
	if known, seen := s.common[input]; seen {
		return known
	}
	first := s.req.Batches[0].Inputs[input].Data
	same := s.jobs > 1 && !slices.ContainsFunc(s.req.Batches, func(b graph.Batch) bool {
		data := b.Inputs[input].Data
		return len(data) != len(first) || shm.Address(data) != shm.Address(first)
	})
	s.common[input] = same
	return same
}

// markConstants finds the storage that a kernel may take as constant memory.
func (f *programGroup) markConstants() {
	var swapped []int
	visit(f.schedule.Tasks, func(n *graph.Node) {
		switch n.Kind {
		case graph.StepSwap:
			swapped = append(swapped, n.Dst.Array, n.Src.Array)
		case graph.StepKernel:
			for _, a := range f.program.calls[n.Index].args {
				if a.role == asPointer && a.param.Space == opencl.SpaceConstant {
					f.arrays[f.schedule.Arrays[a.given.Array].Owner].Constant = true
				}
			}
		default:
		}
	})
	if slices.ContainsFunc(swapped, func(array int) bool { return f.arrays[array].Constant }) {
		for _, array := range swapped {
			f.arrays[array].Constant = true
		}
	}
}

// fusionBlocker says where and why a program group's jobs cannot share the launches of a call, or is empty.
func (f *programGroup) fusionBlocker(c *call) string {
	if c.fusionBlocker != "" {
		return c.fusionBlocker
	}
	for i := range c.args {
		if a := &c.args[i]; a.role == asImage && f.arrays[a.given.Array].Kind != memory.SharedImage {
			return fmt.Sprintf("%s: each job has its own image %s, and a launch can take only one", a.given.Pos, a.given.Text)
		}
	}
	return ""
}

// launchesEach reports whether some kernel needs a launch for each job.
func (f *programGroup) launchesEach() (each bool) {
	visit(f.schedule.Tasks, func(n *graph.Node) {
		each = each || n.Kind == graph.StepKernel && f.fusionBlocker(f.program.calls[n.Index]) != ""
	})
	return each
}

// visit calls f for every node of a schedule, in loops too.
func visit(tasks []graph.Task, f func(*graph.Node)) {
	for i := range tasks {
		if t := &tasks[i]; t.Node != nil {
			f(t.Node)
			visit(t.Body, f)
		}
	}
}
