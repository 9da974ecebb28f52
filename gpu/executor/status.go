package executor

import (
	"runtime"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// Status is a snapshot of an executor and its device.
type Status struct {
	Info opencl.Info `json:"info"`
	// Health includes the buffer pool's and compile cache's counters, and the live handles.
	Health     opencl.Health  `json:"health"`
	Sensors    opencl.Sensors `json:"sensors"`
	Pool       streams.Stats  `json:"pool"`
	Statistics Statistics     `json:"statistics"`
	// Landlock is the version of the kernel's interface that confines a Process,
	// or 0 where nothing does.
	Landlock int `json:"landlock"`
	// Goroutines counts those of the executor's whole process.
	Goroutines int `json:"goroutines"`
}

// Statistics are always kept, from the executor's start.
type Statistics struct {
	Requests int64 `json:"requests"`
	Jobs     int64 `json:"jobs"`
	Launches int64 `json:"launches"`
	// FusedJobs counts the jobs that shared a launch.
	FusedJobs int64 `json:"fused_jobs"`
	// Memory is the bytes that the jobs in flight have reserved, of MemoryLimit.
	Memory      int64 `json:"memory"`
	MemoryLimit int64 `json:"memory_limit"`
	// Resident describes the shared inputs that are kept on the device.
	Resident ResidentStats `json:"resident"`
	// Profile has every request's latency and the objectives. It has the commands
	// of profiled requests only, or of all if the pool's queues are profiling.
	Profile opencl.Profile `json:"profile"`
}

// ResidentStats describes the shared inputs on a device.
type ResidentStats struct {
	Arrays  int   `json:"arrays"`
	Bytes   int64 `json:"bytes"`
	Hits    int64 `json:"hits"`
	Uploads int64 `json:"uploads"`
}

// Status waits for no kernel and no compiler.
func (e *Executor) Status() Status {
	s := Status{Info: e.info, Health: e.acc.Health(), Sensors: e.acc.Sensors(), Pool: e.pool.Stats(), Goroutines: runtime.NumGoroutine()}
	e.withStatistics(func(stats *Statistics) {
		s.Statistics = *stats
		s.Statistics.Profile = *stats.Profile.Clone()
	})
	s.Statistics.Memory, s.Statistics.MemoryLimit = e.store.Reserved(), e.limit
	kept := e.store.CachedInputs()
	s.Statistics.Resident = ResidentStats{Arrays: kept.Entries, Bytes: kept.Bytes, Hits: kept.Hits, Uploads: kept.Misses}
	return s
}

func (e *Executor) withStatistics(use func(*Statistics)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	use(&e.stats)
}
