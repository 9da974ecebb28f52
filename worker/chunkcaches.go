package worker

import (
	"maps"
	"sync"
	"time"

	"github.com/clfleet/clfleet/internal/chunks"
)

// chunkCaches keeps decoded chunks for each run whose tiles share them, for all devices of a worker.
type chunkCaches struct {
	mu    sync.Mutex
	byRun map[string]*chunkCache
}

type chunkCache struct {
	*chunks.Cache
	size  int64 // that its run wants
	users int
	used  time.Time
}

// acquire returns a run's cache, which must be released. Runs that want more than limit bytes together get their shares of that.
func (c *chunkCaches) acquire(run string, size, limit int64) *chunkCache {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byRun == nil {
		c.byRun = map[string]*chunkCache{}
	}
	own := c.byRun[run]
	if own == nil {
		own = &chunkCache{Cache: chunks.NewCache(), size: size}
		c.byRun[run] = own
	}
	own.users++
	var wanted float64
	for _, cache := range c.byRun {
		wanted += float64(cache.size)
	}
	for _, cache := range c.byRun {
		cache.SetLimit(int64(float64(cache.size) * min(float64(limit)/wanted, 1)))
	}
	return own
}

func (c *chunkCaches) release(cache *chunkCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cache.users, cache.used = cache.users-1, time.Now()
}

// trim drops the caches that no batch has used for some time.
func (c *chunkCaches) trim(maxAge time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byRun, func(_ string, cache *chunkCache) bool { return cache.users == 0 && time.Since(cache.used) >= maxAge })
}
