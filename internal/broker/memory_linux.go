package broker

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// memory bounds the broker's growth while it moves bulk data, and shrinks it
// once that is over. Fresh pages are the largest cost of a write, above all in
// a virtual machine, so both the heap and the page cache reuse their own.
type memory struct {
	ballast   []byte
	allocated uint64 // in all, at the last tick
	trimmedAt uint64 // allocated, at the last trim
	lastBusy  time.Time
	evicted   map[string]int // by folder, the number of the last block dropped from the page cache
}

// steady makes the collector run after 64 MiB of garbage, or a quarter of the
// heap. The file store holds ten seconds of traffic, so the percentage must be
// small; the ballast, which is never touched and takes no memory, sets the floor.
func (m *memory) steady() {
	m.evicted = map[string]int{}
	if os.Getenv("GOGC") == "" {
		m.ballast = make([]byte, 256<<20)
		debug.SetGCPercent(25)
	}
}

// evictOld drops all but each stream's newest blocks from the page cache. They
// are synced, and most are never read again.
func (m *memory) evictOld() {
	const kept = 8                                            // of 8 MiB
	folders, _ := filepath.Glob("jetstream/*/streams/*/msgs") // the pattern is valid
	for _, folder := range folders {
		block := func(n int) string { return filepath.Join(folder, strconv.Itoa(n)+".blk") }
		last := lastBlock(folder)
		done, known := m.evicted[folder]
		for ; known && done < last-kept; done++ {
			if f, err := os.Open(block(done + 1)); err == nil { // else it was purged
				_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
				_ = f.Close()
			}
		}
		m.evicted[folder] = max(done, last-kept)
	}
}

func lastBlock(folder string) (last int) {
	entries, _ := os.ReadDir(folder) // a stream may be deleted at any time
	for _, e := range entries {
		n, _ := strconv.Atoi(strings.TrimSuffix(e.Name(), ".blk"))
		last = max(last, n)
	}
	return last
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
		if m.allocated-before > worthATrim {
			m.evictOld()
		}
	case m.allocated-m.trimmedAt > worthATrim && time.Since(m.lastBusy) > idleFor:
		runtime.GC() // Pools are emptied by the second collection.
		debug.FreeOSMemory()
		m.trimmedAt = m.allocated
	}
}
