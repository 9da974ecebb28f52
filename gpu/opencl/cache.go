package opencl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/internal/refcache"
	"github.com/clfleet/clfleet/gpu/opencl/internal/diskcache"
)

// CacheStats counts what the compile cache has done.
type CacheStats struct {
	Programs    int           `json:"programs"` // in memory now
	MemoryHits  int64         `json:"memory_hits"`
	DiskHits    int64         `json:"disk_hits"` // with Adapter.OwnCache, programs that the driver has built before
	Compiles    int64         `json:"compiles"`
	CompileTime time.Duration `json:"compile_time_ns"`
	Corrupt     int64         `json:"corrupt"`     // entries on disk that had to be built again
	DiskErrors  int64         `json:"disk_errors"` // programs that could not be stored
}

const (
	// cacheFormat is part of every key, so entries of another layout are never found.
	cacheFormat = "2"
	// lockPatience bounds the wait for another process's build, as it may be frozen.
	lockPatience = 10 * time.Second
)

// programCache keeps built programs in memory, and on disk for other processes.
type programCache struct {
	device string // a digest of the device and its driver
	memory *refcache.Cache[string, buildOutcome]
	disk   *diskcache.Cache // nil without Options.CacheDir

	mu    sync.Mutex
	stats CacheStats // without what memory counts
}

// buildOutcome is a program, or else a *BuildError. That is kept like a program,
// since building again would give the same.
type buildOutcome struct {
	built *built
	err   error
}

func newProgramCache(device *Info, opts Options) (c *programCache, err error) {
	limits := refcache.Limits{Entries: cmp.Or(opts.CachePrograms, 128)}
	extensions := strings.Join(device.Extensions, " ") // which a driver's settings can change
	c = &programCache{
		device: digest(cacheFormat, device.Platform, device.Name, device.Version, device.Driver, extensions)[:16],
		memory: refcache.New[string](limits, func(outcome buildOutcome) {
			if outcome.built != nil {
				outcome.built.destroy()
			}
		}),
	}
	if opts.CacheDir != "" {
		c.disk, err = diskcache.Open(opts.CacheDir, c.device, cmp.Or(opts.CacheBytes, 512<<20))
	}
	return c, err
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%d:", len(part))
		_, _ = io.WriteString(h, part)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

func (c *programCache) count(change func(*CacheStats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.stats)
}

// forget empties the cache in memory and returns how many entries it had.
func (c *programCache) forget() int {
	return c.memory.Drop(func(string) bool { return true })
}

// CacheStats returns the compile cache's counters.
func (a *Accelerator) CacheStats() CacheStats {
	memory := a.cache.memory.Stats()
	a.cache.mu.Lock()
	defer a.cache.mu.Unlock()
	stats := a.cache.stats
	stats.Programs, stats.MemoryHits = memory.Entries, memory.Hits
	return stats
}

// Build returns a program from the cache in memory, the cache on disk or the
// compiler. Callers who ask for the same source at once share one build, which
// goes on if ctx ends. A source that does not compile gives a *BuildError.
func (a *Accelerator) Build(ctx context.Context, s Source) (*Program, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	type result struct {
		program *Program
		err     error
	}
	results := make(chan result)
	s.Headers = slices.Clone(s.Headers) // the build may outlive the call
	a.background.Go(func() {
		program, err := a.fromMemory(ctx, s)
		select {
		case results <- result{program: program, err: err}:
		case <-ctx.Done():
			program.Release()
		}
	})
	select {
	case r := <-results:
		return r.program, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// fromMemory returns a hold on the program in memory, which it puts there if need be.
func (a *Accelerator) fromMemory(ctx context.Context, s Source) (*Program, error) {
	key := digest(append(s.parts(), a.cache.device)...)
	ref, err := a.cache.memory.Get(ctx, key, 0, func() (outcome buildOutcome, err error) {
		outcome.built, err = a.fetchOrCompile(key, s)
		if errors.Is(err, ErrBuild) {
			return buildOutcome{err: err}, nil
		}
		return outcome, err
	})
	if err != nil {
		return nil, err
	}
	outcome := ref.Value()
	if outcome.err != nil {
		ref.Release()
		return nil, outcome.err
	}
	return &Program{built: outcome.built, ref: ref}, nil
}

func (a *Accelerator) fetchOrCompile(key string, s Source) (*built, error) {
	c := a.cache
	if c.disk == nil {
		return a.compileCounted(s)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	unlock := c.disk.Lock(ctx, key)
	defer unlock()
	b, err := a.fetch(key, s)
	if err == nil {
		c.count(func(stats *CacheStats) { stats.DiskHits++ })
		return b, nil
	}
	// Whatever went wrong, compiling afresh mends it or reports it.
	if !errors.Is(err, fs.ErrNotExist) {
		c.count(func(stats *CacheStats) { stats.Corrupt++ })
	}
	b, err = a.compileCounted(s)
	if err != nil {
		return nil, err
	}
	if c.store(key, b) != nil { // a full disk must not fail a build
		c.count(func(stats *CacheStats) { stats.DiskErrors++ })
	}
	return b, nil
}

func (a *Accelerator) compileCounted(s Source) (*built, error) {
	start := time.Now()
	defer a.cache.count(func(stats *CacheStats) {
		stats.Compiles++
		stats.CompileTime += time.Since(start)
	})
	return a.compile(s)
}

// fetch loads a program from disk.
func (a *Accelerator) fetch(key string, s Source) (*built, error) {
	data, err := a.cache.disk.Get(key)
	if err != nil {
		return nil, err
	}
	var bin binary
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&bin); err != nil {
		return nil, err
	}
	if len(bin.Code) == 0 {
		return a.compile(s) // from the driver's own cache
	}
	return a.load(bin)
}

// store writes a program to disk.
func (c *programCache) store(key string, b *built) error {
	bin, err := b.export()
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(bin); err != nil {
		return err
	}
	return c.disk.Put(key, data.Bytes())
}
