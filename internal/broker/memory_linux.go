package broker

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// memory lets the broker's heap grow while it moves bulk data, and gives it back
// once that is over. The file store keeps its blocks in pools and weak caches, so
// every collection makes it allocate and read them again.
type memory struct {
	allocated uint64 // in all, at the last tick
	trimmedAt uint64 // allocated, at the last trim
	lastBusy  time.Time
}

func collectRarely() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}

// trimIfIdle is called every tick. An idle program may not collect for minutes.
func (m *memory) trimIfIdle() {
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
