// Package refcache keeps values that are costly to make and must be freed, such
// as programs and buffers on a device. A value is never freed while a caller holds it.
package refcache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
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
	Misses  int64 // calls of Get that set out to make one
}

// Cache maps keys to shared values. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	limits Limits
	free   func(V)

	mu      sync.Mutex // guards the rest, and is never held during a make or a free
	entries map[K]*entry[K, V]
	idle    []*entry[K, V] // the entries without holders, least recently used first
	stats   Stats
}

type entry[K comparable, V any] struct {
	key     K
	size    int64
	holders int // the maker and the waiters too; guarded by Cache.mu

	done  chan struct{} // closed once the rest is final
	made  bool
	value V
}

// New returns an empty cache. It calls free once for each value that it lets go.
func New[K comparable, V any](limits Limits, free func(V)) *Cache[K, V] {
	return &Cache[K, V]{limits: limits, free: free, entries: map[K]*entry[K, V]{}}
}

// Get returns a hold on the value of key. If there is none, it frees idle values
// until size bytes more fit, and calls create on this goroutine. Callers who ask
// meanwhile wait for that value until their ctx ends. An error from create goes
// to its own caller alone, and one of those who waited tries next.
func (c *Cache[K, V]) Get(ctx context.Context, key K, size int64, create func() (V, error)) (*Ref[V], error) {
	for {
		e, found := c.hold(key, size)
		if !found {
			return c.fill(e, create)
		}
		if err := e.wait(ctx); err != nil {
			c.release(e)
			return nil, err
		}
		if e.made {
			c.mu.Lock()
			c.stats.Hits++
			c.mu.Unlock()
			return c.newRef(e), nil
		}
		c.release(e)
	}
}

// hold adds a holder to the entry of key, and adds the entry if it is not found.
func (c *Cache[K, V]) hold(key K, size int64) (e *entry[K, V], found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, found = c.entries[key]
	if !found {
		e = &entry[K, V]{key: key, size: size, done: make(chan struct{})}
		c.entries[key] = e
		c.stats.Bytes += size
		c.stats.Misses++
	} else if e.holders == 0 {
		i := slices.Index(c.idle, e)
		c.idle = slices.Delete(c.idle, i, i+1)
	}
	e.holders++
	return e, found
}

// fill makes the value of a new entry.
func (c *Cache[K, V]) fill(e *entry[K, V], create func() (V, error)) (*Ref[V], error) {
	defer close(e.done)
	defer func() {
		if !e.made {
			c.mu.Lock()
			c.forget(e)
			c.mu.Unlock()
		}
	}()
	c.mu.Lock()
	evicted := c.evict()
	c.mu.Unlock()
	c.freeAll(evicted)

	value, err := create()
	if err != nil {
		return nil, err
	}
	e.value, e.made = value, true
	return c.newRef(e), nil
}

// wait returns once the entry's maker has. An entry that is ready wins over an ended ctx.
func (e *entry[K, V]) wait(ctx context.Context) error {
	select {
	case <-e.done:
		return nil
	default:
	}
	select {
	case <-e.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// release takes a holder from e. A maker that fails never calls it, so the last
// holder to leave always leaves a value.
func (c *Cache[K, V]) release(e *entry[K, V]) {
	var unused []*entry[K, V]
	c.mu.Lock()
	e.holders--
	switch {
	case e.holders > 0:
	case c.entries[e.key] == e:
		c.idle = append(c.idle, e)
		unused = c.evict()
	default:
		unused = append(unused, e)
	}
	c.mu.Unlock()
	c.freeAll(unused)
}

// Drop forgets the entries whose keys are unwanted, and returns how many there
// were. It frees the idle ones now, and the others are freed by their last
// Release. unwanted must not call the cache.
func (c *Cache[K, V]) Drop(unwanted func(K) bool) (dropped int) {
	var unused []*entry[K, V]
	c.mu.Lock()
	for key, e := range c.entries {
		if !unwanted(key) {
			continue
		}
		c.forget(e)
		dropped++
		if e.holders == 0 {
			unused = append(unused, e)
		}
	}
	c.idle = slices.DeleteFunc(c.idle, func(e *entry[K, V]) bool { return c.entries[e.key] != e })
	c.mu.Unlock()
	c.freeAll(unused)
	return dropped
}

// Stats returns the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.Entries = len(c.entries)
	return stats
}

// evict forgets idle entries until the limits hold, and returns them to be freed. The caller holds c.mu.
func (c *Cache[K, V]) evict() (evicted []*entry[K, V]) {
	for _, e := range c.idle {
		if !c.overfull() {
			break
		}
		c.forget(e)
		evicted = append(evicted, e)
	}
	c.idle = slices.Delete(c.idle, 0, len(evicted))
	return evicted
}

func (c *Cache[K, V]) overfull() bool {
	tooMany := c.limits.Entries > 0 && len(c.entries) > c.limits.Entries
	tooLarge := c.limits.Bytes > 0 && c.stats.Bytes > c.limits.Bytes
	return tooMany || tooLarge
}

// forget hides e from later calls of Get, unless Drop already has. The caller holds c.mu.
func (c *Cache[K, V]) forget(e *entry[K, V]) {
	if c.entries[e.key] == e {
		delete(c.entries, e.key)
		c.stats.Bytes -= e.size
	}
}

func (c *Cache[K, V]) freeAll(entries []*entry[K, V]) {
	for _, e := range entries {
		c.free(e.value)
	}
}

// Ref is one caller's hold on a value.
type Ref[V any] struct {
	value    V
	release  func()
	released atomic.Bool
}

func (c *Cache[K, V]) newRef(e *entry[K, V]) *Ref[V] {
	return &Ref[V]{value: e.value, release: func() { c.release(e) }}
}

// Value returns the value, which may be used until Release.
func (r *Ref[V]) Value() V { return r.value }

// Release gives up the hold. It does nothing the second time, or on a nil Ref.
func (r *Ref[V]) Release() {
	if r != nil && !r.released.Swap(true) {
		r.release()
	}
}
