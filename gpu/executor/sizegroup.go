package executor

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A sizeGroup is jobs of a program group that are alike enough in size to have one layout.
type sizeGroup struct {
	programGroup *programGroup
	demand       memory.Demand
	layout       memory.Layout
	jobRanges    []jobRange
	count        int  // jobs in jobRanges
	each         bool // some kernel needs a launch for each job
	// exclusive is set after a job has failed for lack of memory: it then gets all.
	exclusive bool
}

// with returns a size group like l of other jobs.
func (l sizeGroup) with(jobRanges []jobRange) sizeGroup {
	l.jobRanges, l.count = jobRanges, 0
	for _, s := range jobRanges {
		l.count += s.count
	}
	return l
}

// cut takes the first count jobs out of l.
func (l *sizeGroup) cut(count int) sizeGroup {
	var jobRanges []jobRange
	for left := count; left > 0; {
		next := &l.jobRanges[0]
		taken := min(next.count, left)
		jobRanges = append(jobRanges, jobRange{next.group, next.first, taken})
		left -= taken
		next.first += taken
		next.count -= taken
		if next.count == 0 {
			l.jobRanges = l.jobRanges[1:]
		}
	}
	l.count -= count
	return l.with(jobRanges)
}

// cutChunk takes the next chunk out of l, so that all of them come to the same size.
func (l *sizeGroup) cutChunk() sizeGroup {
	chunks := (l.count + l.layout.Jobs - 1) / l.layout.Jobs
	return l.cut((l.count + chunks - 1) / chunks)
}

// largestFirst sorts job ranges. Equal jobs then stand together, wherever they stood in
// the request, and a launch covers little more than they need.
func largestFirst(jobRanges []jobRange, size func(jobRange) float32) {
	slices.SortFunc(jobRanges, func(a, b jobRange) int { return cmp.Compare(size(b), size(a)) })
}

// sortByWork puts jobs of like launches and passes in the same chunks. Within a
// chunk they find each other anyway, so that is worth its cost only for small ones.
func (l *sizeGroup) sortByWork() {
	if f := l.programGroup; !f.uneven || f.ragged || l.layout.Jobs >= min(l.count, threshold.SortedChunkJobs) || l.layout.Jobs == 1 {
		return
	}
	jobs := make([]jobRange, 0, l.count)
	for _, s := range l.jobRanges {
		if s.group.checked.Work == nil {
			jobs = append(jobs, s)
		}
		for job := range s.group.checked.Work {
			jobs = append(jobs, jobRange{s.group, job, 1})
		}
	}
	l.jobRanges = jobs
	largestFirst(jobs, func(s jobRange) float32 {
		if g := &s.group.checked; g.Work != nil {
			return g.Work[s.first]
		}
		return float32(s.group.checked.Items)
	})
}

// A planner cuts program groups into size groups that fit a device.
type planner struct {
	executor      *Executor
	memoryBackend memory.Backend
	alone         bool

	sizeGroups []sizeGroup
	failed     []failedJobs // those that are too large
}

func (p *planner) add(f *programGroup) {
	jobRanges := make([]jobRange, len(f.groups))
	for i, g := range f.groups {
		jobRanges[i] = g.whole()
	}
	if f.ragged {
		largestFirst(jobRanges, func(s jobRange) float32 { return float32(s.group.checked.DeviceBytes) })
	}
	for len(jobRanges) > 0 {
		candidates := jobRanges
		if p.alone { // its arrays get no room for another's
			candidates = jobRanges[:1]
		}
		arrays, count := f.alike(candidates)
		p.plan(f, arrays, jobRanges[:count:count])
		jobRanges = jobRanges[count:]
	}
}

// alike counts the job ranges, from the first, that fill a good part of the room that
// all of them need, and returns that room.
func (f *programGroup) alike(jobRanges []jobRange) (arrays []memory.Array, count int) {
	arrays = slices.Clone(f.arrays)
	var room int64
	for ; count < len(jobRanges); count++ {
		g := jobRanges[count].group
		if room > max(2*g.checked.DeviceBytes, threshold.SmallJobBytes) {
			break
		}
		room = 0
		for array := range arrays {
			a, size := &arrays[array], g.checked.Arrays[array].Size()
			if count > 0 && size != a.Room && size < threshold.SmallJobBytes {
				size = 1 << bits.Len64(uint64(size)) // so that the next batch finds the same layout
			}
			a.Room = max(a.Room, size)
			room += a.Room
		}
	}
	return arrays, count
}

func (p *planner) plan(f *programGroup, arrays []memory.Array, jobRanges []jobRange) {
	e := p.executor
	l := sizeGroup{programGroup: f, each: f.launchesEach()}.with(jobRanges)
	l.demand = memory.Demand{Arrays: arrays, Total: l.count, Jobs: l.count, Items: jobRanges[0].group.checked.Items, Widest: f.program.widest}
	l.demand.Serial = l.count > 1 && l.serial(arrays)
	ownImages := slices.ContainsFunc(arrays, func(a memory.Array) bool { return a.Kind == memory.Image })
	if ownImages || l.each && e.info.Type != opencl.TypeCPU {
		l.demand.Jobs = min(l.demand.Jobs, threshold.OwnObjectJobs)
	}
	if p.alone {
		l.demand.Jobs = 1
	}
	l.layout = e.store.Plan(p.memoryBackend, l.demand)
	failure := p.whyTooLarge(&l)
	switch {
	case failure == nil:
		l.sortByWork()
		p.sizeGroups = append(p.sizeGroups, l)
	case len(jobRanges) == 1:
		p.failed = append(p.failed, failedJobs{jobRange: jobRanges[0], failure: failure})
	default:
		// Each may still fit by itself.
		for i := range jobRanges {
			own, _ := f.alike(jobRanges[i : i+1])
			p.plan(f, own, jobRanges[i:i+1:i+1])
		}
	}
}

func (p *planner) whyTooLarge(l *sizeGroup) *Failure {
	e := p.executor
	if l.layout.Footprint > e.limit {
		return tooLarge(l.layout.Footprint, e.limit)
	}
	for array, a := range l.demand.Arrays {
		if a.Kind != memory.Unused && a.Room > e.info.MaxAlloc {
			return outOfMemory(fmt.Sprintf("%s needs %s, and one array on the device can have at most %s",
				l.programGroup.program.plan.Arrays()[array].Name, formatBytes(a.Room), formatBytes(e.info.MaxAlloc)))
		}
	}
	return nil
}
