package chunks

import (
	"cmp"
	"container/list"
	"sync"
)

// A Cache keeps decoded chunks of one run, so that the tiles around a chunk decode it once.
// Those that no later tile needs go first, and not at once, since tiles do not run quite in order.
// It is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	limit   int64
	entries map[chunkKey]*cached
	bytes   int64
	// These have the entries without users, least recently used first.
	wanted, spent list.List
}

// A chunkKey tells a chunk by where its run has its location.
type chunkKey struct {
	input      string
	table, nth int64
}

type cached struct {
	key   chunkKey
	size  int64
	users int
	spent bool          // its last tile has had it
	place *list.Element // in one of the lists

	filling sync.Mutex
	data    []byte
	filled  bool
}

// NewCache returns a Cache that has no room yet.
func NewCache() *Cache { return &Cache{entries: map[chunkKey]*cached{}} }

// SetLimit gives it room for so many bytes. Chunks that are being read may pass that.
func (c *Cache) SetLimit(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = bytes
	c.evict()
}

// use shows the chunk of a task to visit, and decodes it first unless another caller has.
func (c *Cache) use(t *task, decode, visit func([]byte) error) error {
	e := c.acquire(chunkKey{t.stack.Input, t.part.Table, t.nth}, t.part.Grid.chunkBytes())
	defer c.release(e, t.spent)
	if err := e.fill(decode); err != nil {
		return err
	}
	return visit(e.data)
}

func (e *cached) fill(decode func([]byte) error) error {
	e.filling.Lock()
	defer e.filling.Unlock()
	if e.filled {
		return nil
	}
	if e.data == nil {
		e.data = make([]byte, e.size)
	}
	err := decode(e.data)
	e.filled = err == nil
	return err
}

// acquire gives a new entry the memory of one that it pushes out, which leaves no garbage.
func (c *Cache) acquire(key chunkKey, size int64) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil {
		if e.users == 0 {
			c.listOf(e).Remove(e.place)
		}
		e.users++
		return e
	}
	e := &cached{key: key, size: size, users: 1}
	c.entries[key] = e
	c.bytes += size
	if spare := c.evict(); int64(len(spare)) == size {
		e.data = spare
	}
	return e
}

// evict drops entries without users until the rest fit, and returns the memory of the last.
func (c *Cache) evict() (spare []byte) {
	for c.bytes > c.limit && c.spent.Len()+c.wanted.Len() > 0 {
		old := cmp.Or(c.spent.Front(), c.wanted.Front()).Value.(*cached)
		c.listOf(old).Remove(old.place)
		delete(c.entries, old.key)
		c.bytes, spare = c.bytes-old.size, old.data
	}
	return spare
}

func (c *Cache) release(e *cached, spent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.spent = e.users-1, e.spent || spent
	if e.users == 0 {
		e.place = c.listOf(e).PushBack(e)
	}
}

func (c *Cache) listOf(e *cached) *list.List {
	if e.spent {
		return &c.spent
	}
	return &c.wanted
}
