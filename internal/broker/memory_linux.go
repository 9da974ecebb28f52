package broker

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// memory shrinks the broker once it has nothing to do.
type memory struct {
	allocated uint64 // in all, at the last tick
	trimmedAt uint64 // allocated, at the last trim
	lastBusy  time.Time
}

// tend is called every tick. An idle program may not collect for minutes.
func (m *memory) tend() {
	const (
		busyPerTick = 256 << 10
		worthATrim  = 8 << 20
		idleFor     = 3 * time.Second
	)
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	before := m.allocated
	m.allocated = sample[0].Value.Uint64()
	switch {
	case m.allocated-before > busyPerTick:
		m.lastBusy = time.Now()
	case m.allocated-m.trimmedAt > worthATrim && time.Since(m.lastBusy) > idleFor:
		runtime.GC() // Pools are emptied by the second collection.
		debug.FreeOSMemory()
		m.trimmedAt = m.allocated
	}
}
