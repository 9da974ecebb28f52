// Package guardpages hands out zones of address space that can be read but not
// written, except for the windows that their holder opens.
//
// A zone is so large that no 32-bit index leads from one window to another's job.
// A write outside a window faults. The zone records it and lets it go into fresh
// memory, so that the kernel ends and the process lives.
package guardpages

import (
	"slices"
	"sync"
)

const (
	// An out-of-bounds write opens a patch around it. One that needs more than maxPatches is
	// taken for a kernel that would go on until it left its zone.
	patchSize  = 256 << 10
	maxPatches = 256
)

// The space is the process's, and so is shared by all of its executors.
var space struct {
	bytes []byte // set once, by Start

	mu    sync.Mutex
	zones []*Zone // by address
}

// A Zone is a part of the space.
type Zone struct {
	at, size int64

	// Guarded by space.mu.
	faults  []int64
	runaway func()
}

// Size returns the bytes that the space has in all, or 0 unless Start has succeeded.
func Size() int64 { return int64(len(space.bytes)) }

// Reserve returns a zone of at least least bytes and, if the space has ample
// room, of most. It returns nil if there is no room.
func Reserve(least, most int64) *Zone {
	space.mu.Lock()
	defer space.mu.Unlock()
	var best Zone // the largest hole
	index, from := 0, int64(0)
	for i, next := range append(slices.Clip(space.zones), &Zone{at: Size()}) {
		if next.at-from > best.size {
			best = Zone{at: from, size: next.at - from}
			index = i
		}
		from = next.at + next.size
	}
	size := roundUp(max(least, min(most, best.size/2)), patchSize)
	if size > best.size {
		return nil
	}
	z := &Zone{at: best.at, size: size}
	space.zones = slices.Insert(space.zones, index, z)
	return z
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// Bytes returns the zone, which reads as zeros.
func (z *Zone) Bytes() []byte { return space.bytes[z.at:][:z.size:z.size] }

// Open lets whole pages of the zone be written.
func (z *Zone) Open(at, size int64) error { return open(z.Bytes()[at:][:size]) }

// Faults returns where writes outside the windows went.
func (z *Zone) Faults() []int64 {
	space.mu.Lock()
	defer space.mu.Unlock()
	return slices.Clone(z.faults)
}

// OnRunaway has f, which may be nil, called when out-of-bounds writes do not stop. If it
// returns, the process ends as with any wild pointer.
func (z *Zone) OnRunaway(f func()) {
	space.mu.Lock()
	defer space.mu.Unlock()
	z.runaway = f
}

// Release frees the zone's memory and gives it back. Nothing may still use it.
func (z *Zone) Release() {
	if wipe(z.Bytes()) != nil {
		return // it stays taken, as its windows may still be open
	}
	space.mu.Lock()
	defer space.mu.Unlock()
	space.zones = slices.DeleteFunc(space.zones, func(other *Zone) bool { return other == z })
}

// absorb records a write that faulted at an offset in the space, and reports
// whether it can now succeed.
func absorb(at int64) bool {
	space.mu.Lock()
	i := slices.IndexFunc(space.zones, func(z *Zone) bool { return z.at <= at && at < z.at+z.size })
	if i < 0 {
		space.mu.Unlock()
		return false
	}
	z := space.zones[i]
	z.faults = append(z.faults, at-z.at)
	patches, runaway := len(z.faults), z.runaway
	space.mu.Unlock()

	if patches <= maxPatches && open(space.bytes[at-at%patchSize:][:patchSize]) == nil {
		return true
	}
	if runaway != nil {
		runaway()
	}
	return false
}
