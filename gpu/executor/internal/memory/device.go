package memory

import "github.com/clfleet/clfleet/internal/threshold"

const (
	// An arena is read whole at each inspection, so it is small unless the device
	// needs more jobs at once to be busy.
	usualArena   = 640 << 20
	largestArena = 4 << 30
	// itemsPerUnit is about how many work-items a compute unit can have under way.
	itemsPerUnit = 2048

	// Jobs lie apart times an array's size apart, within these bounds.
	apart                 = 256
	leastGuard, mostGuard = 8 << 10, 64 << 20
	// The arrays of one job are this much closer, unless it is alone.
	closer = 16
	// margin is the least guard at both ends of a buffer, where memory allows. An
	// overrun of a small array ends there, and not in another request's memory.
	margin = 256 << 10
)

// device is the backend of a device with memory of its own. Slots are spread over
// a large buffer, and the guards between them are checked by a kernel.
type device struct{ store *Store }

// Device returns the backend for the device's own memory, which any device can use.
func (s *Store) Device() Backend { return &device{s} }

// IsDevice reports whether a backend is one of those.
func IsDevice(b Backend) bool {
	_, is := b.(*device)
	return is
}

func (d *device) ReadsInPlace(_ []byte, size int64) bool { return size > 0 }

func (d *device) Share(blocks ...[]byte) { d.store.pins.add(blocks...) }

func (d *device) plan(demand Demand, limit int64) Layout {
	info := d.store.acc.Info()
	l := Layout{Arrays: demand.Arrays, reach: mostGuard}
	shared := bytesOf(l.Arrays, Shared, SharedImage)
	own := max(bytesOf(l.Arrays, Slotted, ReadOnly, Image), 1)
	filling := int64(info.ComputeUnits*itemsPerUnit/max(demand.Items, 1) + 1) // jobs

	stride := l.jobBytes(info.Alignment)
	arena := min(max(usualArena, filling*stride), largestArena, limit/4, info.MaxAlloc/2)
	most := min(threshold.DeviceChunkBytes/own, arena/stride, (limit/2-shared)/(stride+2*own))
	for _, a := range l.Arrays {
		if a.Constant && a.Kind != Shared {
			most = min(most, info.ConstantMemory/denseStride(a.Room))
		}
	}
	l.Jobs = max(min(int(most), demand.Jobs, threshold.DeviceChunkJobs), 1)
	// A further arena has to be checked too, which pays if its copies can overlap with much.
	l.Streams = int(filling/int64(l.Jobs)+min(int64(demand.Total)*own/(2*threshold.DeviceChunkBytes), 2)) + 1
	if l.Jobs > 1 {
		l.Footprint = shared + int64(l.Jobs)*(stride+2*own) + 2*l.edge()
		return l
	}
	for {
		l.Footprint = shared + bytesOf(l.Arrays, ReadOnly, Image) + l.jobBytes(info.Alignment)
		guards := l.Footprint - shared - own
		if l.reach <= leastGuard/2 || !demand.Tight && guards <= limit/4 && l.Footprint <= limit {
			return l
		}
		l.reach /= 2
	}
}

// denseStride is the distance between the arrays of jobs that lie close together.
func denseStride(room int64) int64 { return roundUp(max(room, 1), alignment(room)) }

// guardOf is the distance that the slots of an array keep from other jobs'.
func (l *Layout) guardOf(a Array) int64 {
	if l.exact() {
		return min(max(apart*a.Room, margin), l.reach)
	}
	return min(max(apart*a.Room, leastGuard), l.reach)
}

// jobGuard is the distance between jobs.
func (l *Layout) jobGuard() (guard int64) {
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			guard = max(guard, l.guardOf(a))
		}
	}
	return guard
}

// edge is the distance from the ends of a buffer to the jobs in it.
func (l *Layout) edge() int64 { return max(l.jobGuard(), margin) }

// sideOf is what a slot has on each side, within its job's part of a buffer.
func (l *Layout) sideOf(a Array, align int64) int64 {
	if l.exact() {
		return roundUp(l.guardOf(a), align)
	}
	return roundUp(max(l.guardOf(a)/closer, leastGuard)/2, align)
}

// slotBytes is what the slots of one job take, with their sides.
func (l *Layout) slotBytes(align int64) (total int64) {
	for _, a := range l.Arrays {
		if a.Kind == Slotted {
			total += roundUp(a.Room, align) + 2*l.sideOf(a, align)
		}
	}
	return total
}

// jobBytes is at least what one job takes of a buffer.
func (l *Layout) jobBytes(align int64) int64 {
	if l.exact() {
		return l.slotBytes(align)
	}
	return max(l.slotBytes(align)+l.jobGuard()+l.jobGuard()/closer, 1)
}
