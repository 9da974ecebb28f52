package executor

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A lot is jobs of a family that are alike enough in size to have one layout.
type lot struct {
	family *family
	demand memory.Demand
	layout memory.Layout
	spans  []span
	count  int  // jobs in spans
	each   bool // some kernel needs a launch for each job
	// exclusive is set after a job has failed for lack of memory: it then gets all.
	exclusive bool
}

// with returns a lot like l of other jobs.
func (l lot) with(spans []span) lot {
	l.spans, l.count = spans, 0
	for _, s := range spans {
		l.count += s.count
	}
	return l
}

// cut takes the first count jobs out of l.
func (l *lot) cut(count int) lot {
	var spans []span
	for left := count; left > 0; {
		next := &l.spans[0]
		taken := min(next.count, left)
		spans = append(spans, span{next.group, next.first, taken})
		left -= taken
		next.first += taken
		next.count -= taken
		if next.count == 0 {
			l.spans = l.spans[1:]
		}
	}
	l.count -= count
	return l.with(spans)
}

// cutPiece takes the next piece out of l, so that all of them come to the same size.
func (l *lot) cutPiece() lot {
	pieces := (l.count + l.layout.Jobs - 1) / l.layout.Jobs
	return l.cut((l.count + pieces - 1) / pieces)
}

// largestFirst sorts spans. Equal jobs then stand together, wherever they stood in
// the request, and a launch covers little more than they need.
func largestFirst(spans []span, size func(span) float32) []span {
	// A key has a size above the number of its span. The bits of a float sort as it does.
	keys := make([]uint64, len(spans))
	for i, s := range spans {
		keys[i] = uint64(^math.Float32bits(size(s)))<<32 | uint64(i)
	}
	slices.Sort(keys)
	sorted := make([]span, len(spans))
	for i, key := range keys {
		sorted[i] = spans[uint32(key)]
	}
	return sorted
}

// sortByWork puts jobs of like launches and passes in the same pieces. Within a
// piece they find each other anyway, so that is worth its cost only for small ones.
func (l *lot) sortByWork() {
	if f := l.family; !f.uneven || f.ragged || l.layout.Jobs >= min(l.count, threshold.SortedChunkJobs) || l.layout.Jobs == 1 {
		return
	}
	jobs := make([]span, 0, l.count)
	for _, s := range l.spans {
		if s.group.checked.Work == nil {
			jobs = append(jobs, s)
		}
		for job := range s.group.checked.Work {
			jobs = append(jobs, span{s.group, job, 1})
		}
	}
	l.spans = largestFirst(jobs, func(s span) float32 {
		if g := &s.group.checked; g.Work != nil {
			return g.Work[s.first]
		}
		return float32(s.group.checked.Items)
	})
}

// A planner cuts families into lots that fit a device.
type planner struct {
	executor *Executor
	medium   memory.Medium
	alone    bool

	lots   []lot
	failed []failedJobs // those that are too large
}

func (p *planner) add(f *family) {
	spans := make([]span, len(f.groups))
	for i, g := range f.groups {
		spans[i] = g.whole()
	}
	if f.ragged {
		spans = largestFirst(spans, func(s span) float32 { return float32(s.group.checked.DeviceBytes) })
	}
	for len(spans) > 0 {
		candidates := spans
		if p.alone { // its arrays get no room for another's
			candidates = spans[:1]
		}
		arrays, count := f.alike(candidates)
		p.plan(f, arrays, spans[:count:count])
		spans = spans[count:]
	}
}

// alike counts the spans, from the first, that fill a good part of the room that
// all of them need, and returns that room.
func (f *family) alike(spans []span) (arrays []memory.Array, count int) {
	arrays = slices.Clone(f.arrays)
	var room int64
	var previous *group
	for ; count < len(spans); count++ {
		g := spans[count].group
		if g == previous {
			continue
		}
		if room > max(2*g.checked.DeviceBytes, threshold.SmallJobBytes) {
			break
		}
		previous, room = g, 0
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

func (p *planner) plan(f *family, arrays []memory.Array, spans []span) {
	e := p.executor
	l := lot{family: f, each: f.launchesEach()}.with(spans)
	l.demand = memory.Demand{Arrays: arrays, Total: l.count, Jobs: l.count, Exact: p.alone, Items: spans[0].group.checked.Items, Widest: f.program.widest}
	l.demand.Serial = l.count > 1 && l.serial(arrays)
	ownImages := slices.ContainsFunc(arrays, func(a memory.Array) bool { return a.Kind == memory.Image })
	if ownImages || l.each && e.info.Type != opencl.TypeCPU {
		l.demand.Jobs = min(l.demand.Jobs, threshold.OwnObjectJobs)
	}
	if p.alone {
		l.demand.Jobs = 1
	}
	l.layout = e.store.Plan(p.medium, l.demand)
	failure := p.whyTooLarge(&l)
	switch {
	case failure == nil:
		l.sortByWork()
		p.lots = append(p.lots, l)
	case len(spans) == 1:
		p.failed = append(p.failed, failedJobs{span: spans[0], failure: failure})
	default:
		// Each may still fit by itself.
		for i := range spans {
			own, _ := f.alike(spans[i : i+1])
			p.plan(f, own, spans[i:i+1:i+1])
		}
	}
}

func (p *planner) whyTooLarge(l *lot) *Failure {
	e := p.executor
	if l.layout.Footprint > e.limit {
		return tooLarge(l.layout.Footprint, e.limit)
	}
	for array, a := range l.demand.Arrays {
		if a.Kind != memory.Unused && a.Room > e.info.MaxAlloc {
			return outOfMemory(fmt.Sprintf("%s needs %s, and one array on the device can have at most %s",
				l.family.program.plan.Arrays()[array].Name, formatBytes(a.Room), formatBytes(e.info.MaxAlloc)))
		}
	}
	return nil
}
