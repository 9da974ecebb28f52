// Package refcache keeps values that are costly to make and must be freed, such
// as programs and buffers on a device. A value is never freed while a caller holds it.
package refcache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Limits bounds a cache. Zero is no bound. Held values count but stay, so a
// cache exceeds its limits only while it has no idle value.
type Limits struct {
	Entries int
	Bytes   int64
}

// Stats describes a cache. Entries and Bytes include values that are being made.
type Stats struct {
	Entries int
	Bytes   int64
	Hits    int64 // calls of Get that got a value which another call made
	Misses  int64 // calls of Get that made one, or failed to
}

// Cache maps keys to shared values. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	limits Limits
	free   func(V)

	mu      sync.Mutex     // guards the rest, and is never held during a make or a free
	entries []*entry[K, V] // the least recently used first; they are few enough to search
	stats   Stats
}

type entry[K comparable, V any] struct {
	key    K
	size   int64
	making *semaphore.Weighted // is held by the one caller who may make the value

	// Cache.mu guards the rest. The value does not change once it is made.
	holders   int // the maker and the waiters too
	made      bool
	forgotten bool // Get does not find it, and Stats does not count it
	value     V
}

// New returns an empty cache. It calls free once for each value that it lets go.
func New[K comparable, V any](limits Limits, free func(V)) *Cache[K, V] {
	return &Cache[K, V]{limits: limits, free: free}
}

// Get returns a hold on the value of key. If there is none, it frees idle values
// until size bytes more fit, and calls create on this goroutine. Callers who ask
// meanwhile wait for that value until their ctx ends. An error from create goes
// to its own caller alone, and one of those who waited tries next.
func (c *Cache[K, V]) Get(ctx context.Context, key K, size int64, create func() (V, error)) (ref *Ref[V], err error) {
	e := c.hold(key, size)
	defer func() {
		if ref == nil { // also if create panics
			c.release(e)
		}
	}()
	if !c.hit(e) {
		if err := c.fill(ctx, e, create); err != nil {
			return nil, err
		}
	}
	return &Ref[V]{value: e.value, release: func() { c.release(e) }}, nil
}

// hold adds a holder to the entry of key, and adds the entry if there is none.
func (c *Cache[K, V]) hold(key K, size int64) *entry[K, V] {
	c.mu.Lock()
	defer c.unlockAndEvict()
	i := slices.IndexFunc(c.entries, func(e *entry[K, V]) bool { return !e.forgotten && e.key == key })
	if i < 0 {
		i = len(c.entries)
		c.entries = append(c.entries, &entry[K, V]{key: key, size: size, making: semaphore.NewWeighted(1)})
		c.stats.Entries++
		c.stats.Bytes += size
	}
	c.entries[i].holders++
	return c.entries[i]
}

// hit reports whether e has its value, and counts that.
func (c *Cache[K, V]) hit(e *entry[K, V]) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.made {
		c.stats.Hits++
	}
	return e.made
}

// fill makes the value of e, unless a caller whose turn comes earlier does.
func (c *Cache[K, V]) fill(ctx context.Context, e *entry[K, V], create func() (V, error)) error {
	if !e.making.TryAcquire(1) && e.making.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer e.making.Release(1)
	if c.hit(e) {
		return nil
	}
	value, err := create()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.Misses++
	e.value, e.made = value, err == nil
	return err
}

// release takes a holder from e, which becomes the most recently used.
func (c *Cache[K, V]) release(e *entry[K, V]) {
	c.mu.Lock()
	defer c.unlockAndEvict()
	e.holders--
	i := slices.Index(c.entries, e)
	c.entries = append(slices.Delete(c.entries, i, i+1), e)
	if e.holders == 0 && !e.made {
		c.forget(e)
	}
}

// Drop forgets the entries whose keys are unwanted, and returns how many there
// were. It frees the idle ones now, and the others are freed by their last
// Release. unwanted must not call the cache.
func (c *Cache[K, V]) Drop(unwanted func(K) bool) (dropped int) {
	c.mu.Lock()
	defer c.unlockAndEvict()
	for _, e := range c.entries {
		if !e.forgotten && unwanted(e.key) {
			c.forget(e)
			dropped++
		}
	}
	return dropped
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// unlockAndEvict ends every change of the entries. It frees the idle values that
// are forgotten, and as many more as it takes for the limits to hold.
func (c *Cache[K, V]) unlockAndEvict() {
	var unused []V
	for _, e := range c.entries {
		if e.holders == 0 && c.overfull() {
			c.forget(e)
		}
		if e.isGone() && e.made {
			unused = append(unused, e.value)
		}
	}
	c.entries = slices.DeleteFunc(c.entries, (*entry[K, V]).isGone)
	c.mu.Unlock()
	for _, value := range unused {
		c.free(value)
	}
}

func (e *entry[K, V]) isGone() bool { return e.forgotten && e.holders == 0 }

func (c *Cache[K, V]) overfull() bool {
	tooMany := c.limits.Entries > 0 && c.stats.Entries > c.limits.Entries
	tooLarge := c.limits.Bytes > 0 && c.stats.Bytes > c.limits.Bytes
	return tooMany || tooLarge
}

func (c *Cache[K, V]) forget(e *entry[K, V]) {
	if !e.forgotten {
		e.forgotten = true
		c.stats.Entries--
		c.stats.Bytes -= e.size
	}
}

// Ref is one caller's hold on a value.
type Ref[V any] struct {
	value    V
	release  func()
	released atomic.Bool
}

// Value returns the value, which may be used until Release.
func (r *Ref[V]) Value() V { return r.value }

// Release gives up the hold. It does nothing the second time, or on a nil Ref.
func (r *Ref[V]) Release() {
	if r != nil && !r.released.Swap(true) {
		r.release()
	}
}
