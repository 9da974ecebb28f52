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
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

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
	cacheFormat = "1"
	// lockPatience bounds the wait for another process's build, as it may be frozen.
	lockPatience = 10 * time.Second
)

type programCache struct {
	device string
	disk   *diskcache.Cache // nil without Options.CacheDir

	mu       sync.Mutex
	entries  *simplelru.LRU[string, *cacheEntry]
	building map[string]*cacheEntry
	evicted  []*built // to be left once mu is free
	stats    CacheStats
}

// cacheEntry is the outcome of one build. A BuildError is kept like a program,
// since building again would give the same.
type cacheEntry struct {
	ready    chan struct{} // closed when the rest is set
	built    *built
	err      error
	compiled bool
}

func newProgramCache(device *Info, opts Options) (*programCache, error) {
	c := &programCache{
		device:   digest(cacheFormat, device.Platform, device.Name, device.Version, device.Driver)[:16],
		building: map[string]*cacheEntry{},
	}
	var err error
	c.entries, err = simplelru.NewLRU(cmp.Or(opts.CachePrograms, 128), func(_ string, e *cacheEntry) {
		if e.built != nil {
			c.evicted = append(c.evicted, e.built)
		}
	})
	if err == nil && opts.CacheDir != "" {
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

// update runs f under the lock, and then releases the programs that f evicted.
func (c *programCache) update(f func()) {
	c.mu.Lock()
	f()
	evicted := c.evicted
	c.evicted = nil
	c.mu.Unlock()
	for _, b := range evicted {
		b.leave()
	}
}

// forget empties the cache in memory and returns how many entries it had.
func (c *programCache) forget() (n int) {
	c.update(func() {
		n = c.entries.Len()
		c.entries.Purge()
	})
	return n
}

// CacheStats returns the compile cache's counters.
func (a *Accelerator) CacheStats() (stats CacheStats) {
	c := a.cache
	c.update(func() {
		stats = c.stats
		stats.Programs = c.entries.Len()
	})
	return stats
}

// Build returns a program from the cache in memory, the cache on disk or the
// compiler. Callers who ask for the same source at once share one build, which
// goes on if ctx ends. A source that does not compile gives a *BuildError.
func (a *Accelerator) Build(ctx context.Context, s Source) (*Program, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	key := digest(append(s.parts(), a.cache.device)...)
	for {
		e, cached := a.entry(key, s)
		if !cached {
			select {
			case <-e.ready:
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
		if e.err != nil {
			return nil, e.err
		}
		// This fails if the program was evicted just now.
		if e.built.join() {
			return &Program{built: e.built, compiled: e.compiled && !cached}, nil
		}
	}
}

// entry finds the entry for key, or starts to build it.
func (a *Accelerator) entry(key string, s Source) (e *cacheEntry, cached bool) {
	c := a.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, cached = c.entries.Get(key); !cached {
		e = c.building[key]
	}
	if e != nil {
		c.stats.MemoryHits++
		return e, cached
	}
	fresh := &cacheEntry{ready: make(chan struct{})}
	c.building[key] = fresh
	s.Headers = slices.Clone(s.Headers) // the build may outlive the call
	a.background.Go(func() { a.fill(fresh, key, s) })
	return fresh, false
}

func (a *Accelerator) fill(e *cacheEntry, key string, s Source) {
	c := a.cache
	if c.disk != nil {
		ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
		defer cancel()
		defer c.disk.Lock(ctx, key)()
		e.built = a.fetch(key, s)
	}
	var took time.Duration
	if e.built == nil {
		start := time.Now()
		e.built, e.err = a.compile(s, key)
		e.compiled, took = true, time.Since(start)
		if e.err == nil && c.disk != nil {
			a.store(key, e.built)
		}
	}
	c.update(func() {
		if e.compiled {
			c.stats.Compiles++
			c.stats.CompileTime += took
		}
		delete(c.building, key)
		if e.err == nil || errors.Is(e.err, ErrBuild) {
			c.entries.Add(key, e)
		}
	})
	close(e.ready)
}

// fetch loads a program from disk, or returns nil.
func (a *Accelerator) fetch(key string, s Source) (b *built) {
	c := a.cache
	data, err := c.disk.Get(key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var bin binary
	if err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&bin) == nil {
		// Whatever goes wrong here, compiling afresh mends it or reports it.
		if len(bin.Code) > 0 {
			b, _ = a.load(bin)
		} else {
			b, _ = a.compile(s, key) // from the driver's own cache
		}
	}
	c.update(func() {
		if b != nil {
			c.stats.DiskHits++
		} else {
			c.stats.Corrupt++
		}
	})
	return b
}

// store writes a program to disk. A full disk must not fail a build, so errors are only counted.
func (a *Accelerator) store(key string, b *built) {
	c := a.cache
	var data bytes.Buffer
	bin, err := b.export()
	if err != nil || gob.NewEncoder(&data).Encode(bin) != nil || c.disk.Put(key, data.Bytes()) != nil {
		c.update(func() { c.stats.DiskErrors++ })
	}
}
