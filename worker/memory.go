package worker

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// sharedInputs keeps the inputs that all jobs of a run share, by their hash, so
// that each crosses the network once for all devices of a worker.
type sharedInputs struct {
	limit int64 // on the bytes of those that no batch is using and of all bands, and on those of chunks
	// chunks are not among the entries, since executors do not read them, and there are thousands.
	chunks chunkCaches

	mu      sync.Mutex
	entries []*sharedInput // least recently used first
}

type sharedInput struct {
	hash   string
	size   int64
	bandOf string // the input of a band, which is of use only until its run has moved on
	users  int
	used   time.Time

	filling sync.Mutex
	memory  *executor.Memory // nil until it is filled
}

// acquire returns an entry, which must be released even if it could not be filled.
func (s *sharedInputs) acquire(hash string, size int64, bandOf string) *sharedInput {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := &sharedInput{hash: hash, size: size, bandOf: bandOf}
	if i := slices.IndexFunc(s.entries, func(e *sharedInput) bool { return e.hash == hash && e.size == size && e.bandOf == bandOf }); i >= 0 {
		e = s.entries[i]
		s.entries = slices.Delete(s.entries, i, i+1)
	}
	e.users++
	s.entries = append(s.entries, e)
	return e
}

func (s *sharedInputs) release(entries []*sharedInput) {
	s.mu.Lock()
	for _, e := range entries {
		e.users, e.used = e.users-1, time.Now()
	}
	s.mu.Unlock()
	s.trim(sharedInputAge)
}

const (
	// sharedInputAge is how long an unused input is kept.
	sharedInputAge = 10 * time.Minute
	// sharedInputGrace keeps even an input over the limit from one batch of its run to the next.
	sharedInputGrace = 5 * time.Second
	// sharedInputCount bounds the unused inputs past their grace, since each holds a file descriptor.
	sharedInputCount = 32
	// keptBands bounds the unused bands of an input. Batches come almost in order, so they go back and forth between few.
	keptBands = 4
)

// trim frees the unused entries that are too old or over the limit.
func (s *sharedInputs) trim(maxAge time.Duration) {
	s.chunks.trim(min(maxAge, sharedInputGrace))
	s.mu.Lock()
	defer s.mu.Unlock()
	kept, bands := int64(0), map[string]int{}
	for _, e := range s.entries {
		if e.users > 0 && e.bandOf != "" { // which no batch counts as its own
			kept += e.size
		}
	}
	for i, e := range slices.Backward(s.entries) {
		if e.users > 0 {
			continue
		}
		newer, age := len(s.entries)-1-i, time.Since(e.used)
		recent := age < sharedInputGrace
		fits := kept+e.size <= s.limit || recent && newer < 4
		few := newer < sharedInputCount || recent && newer < 8*sharedInputCount
		if e.bandOf != "" {
			bands[e.bandOf]++
			fits, few = kept+e.size <= s.limit, recent && bands[e.bandOf] <= keptBands
		}
		if fits && few && age < maxAge {
			kept += e.size
			continue
		}
		s.entries = slices.Delete(s.entries, i, i+1)
		e.free()
	}
}

// makeRoom comes before an entry is filled. It frees unused ones while all together pass a quarter of the process's memory, and the limit.
func (s *sharedInputs) makeRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var total int64
	for _, e := range s.entries {
		total += e.size
	}
	s.entries = slices.DeleteFunc(s.entries, func(e *sharedInput) bool {
		if e.users > 0 || total <= max(s.limit, hostmemory.Limit()/4) {
			return false
		}
		total -= e.size
		e.free()
		return true
	})
}

func (e *sharedInput) free() {
	if e.memory != nil {
		e.memory.Release()
	}
}

// batchMemory is the inputs of one batch, in memory that executors can read.
type batchMemory struct {
	inputs  *sharedInputs
	device  int64 // its memory, in bytes
	unpacks bool
	own     []*executor.Memory
	shared  []*sharedInput
	mapped  []files.Mapping
	chunks  *chunkCache
}

// Load finds this only at run time.
var _ table.Cache = (*batchMemory)(nil)

func (b *batch) newMemory() *batchMemory {
	unpacks := b.device.info.Type == opencl.TypeGPU && !b.estimate.hostDecodes.Load()
	return &batchMemory{inputs: &b.device.worker.inputs, device: b.device.info.GlobalMemory, unpacks: unpacks}
}

func (m *batchMemory) alloc(size int64) (*executor.Memory, error) {
	if size > m.device {
		return nil, lacksMemory("the job's inputs need %s, and the device has %s", size, m.device)
	}
	return executor.Alloc(size)
}

// lacksMemory leaves jobs to devices with more. The format takes the two sizes.
func lacksMemory(format string, need, have int64) error {
	message := fmt.Sprintf(format, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(have)))
	return &jobs.Failure{Code: executor.OutOfMemory, Message: message, Scope: executor.ScopeDevice}
}

// Alloc implements table.Memory.
func (m *batchMemory) Alloc(size int64) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	memory, err := m.alloc(size)
	if err != nil {
		return nil, err
	}
	m.own = append(m.own, memory)
	return memory.Bytes(), nil
}

// Shared implements table.Memory.
func (m *batchMemory) Shared(hash string, size int64, fill func([]byte) error) ([]byte, error) {
	if size == 0 {
		return nil, fill(nil)
	}
	return m.share(m.inputs.acquire(hash, size, ""), fill)
}

// BandBytes implements table.Cache. The cache has room for the band before too.
func (m *batchMemory) BandBytes() int64 { return min(m.inputs.limit/2, m.device) }

// Band implements table.Cache.
func (m *batchMemory) Band(input, key string, size int64, fill func([]byte) error) ([]byte, error) {
	e := m.inputs.acquire(key, size, input)
	m.inputs.trim(sharedInputAge) // to make room before it is filled
	return m.share(e, fill)
}

// Chunks implements table.Cache.
func (m *batchMemory) Chunks(run string, size int64) *chunks.Cache {
	if m.chunks == nil {
		m.chunks = m.inputs.chunks.acquire(run, size, m.inputs.limit)
	}
	return m.chunks.Cache
}

// share returns the data of an entry that was acquired, which it fills if nobody has.
func (m *batchMemory) share(e *sharedInput, fill func([]byte) error) ([]byte, error) {
	m.shared = append(m.shared, e)
	e.filling.Lock()
	defer e.filling.Unlock()
	if e.memory == nil {
		m.inputs.makeRoom()
		memory, err := m.alloc(e.size)
		if err != nil {
			return nil, err
		}
		if err := panics.Catch(func() error { return fill(memory.Bytes()) }); err != nil {
			memory.Release()
			return nil, err
		}
		e.memory = memory
	}
	return e.memory.Bytes(), nil
}

// Unpacks implements table.Cache. Each chunk crosses the bus by itself, which a small array is not worth.
func (m *batchMemory) Unpacks(size int64) bool { return m.unpacks && size >= threshold.OwnCommandBytes }

// Mapped implements table.Cache.
func (m *batchMemory) Mapped(mapping files.Mapping) { m.mapped = append(m.mapped, mapping) }

func (m *batchMemory) release() {
	for _, mapping := range m.mapped {
		mapping.Release()
	}
	for _, memory := range m.own {
		memory.Release()
	}
	if m.chunks != nil {
		m.inputs.chunks.release(m.chunks)
	}
	if len(m.shared) > 0 {
		m.inputs.release(m.shared)
	}
}
