package dashboard

import (
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const readTimeout = 30 * time.Second

var errSilent = errors.New("the broker does not answer")

// rest is how long an answer is kept. It grows with the time that the answer
// took, so that reading a large store takes about a fifth of the time at most.
func rest(took time.Duration) time.Duration { return max(time.Second, 4*took) }

// A cache reads a value once for all the browsers that ask for it.
type cache[K comparable, V any] struct {
	serving context.Context // a browser that leaves must not fail the others
	// read is given the value that it last returned, unless that came with an error.
	read func(ctx context.Context, key K, earlier V) (V, error)
	// version stays the same for as long as reading again would bring nothing new.
	version func() time.Time
	entries *lru.Cache[K, *entry[V]]
}

type entry[V any] struct {
	mu      sync.Mutex // is held while reading
	expires time.Time  // zero before the first reading
	version time.Time  // from before the last one
	value   V
	err     error
}

func newCache[K comparable, V any](serving context.Context, size int, read func(context.Context, K, V) (V, error), version func() time.Time) *cache[K, V] {
	entries, _ := lru.New[K, *entry[V]](size) // fails only for a size below 1
	return &cache[K, V]{serving, read, version, entries}
}

func (c *cache[K, V]) get(key K) (V, error) {
	c.entries.ContainsOrAdd(key, &entry[V]{})
	e, ok := c.entries.Get(key)
	if !ok {
		e = &entry[V]{}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	start, version := time.Now(), c.version()
	if start.Before(e.expires) || !e.expires.IsZero() && e.err == nil && version.Equal(e.version) {
		return e.value, e.err
	}
	ctx, cancel := context.WithTimeoutCause(c.serving, readTimeout, errSilent)
	defer cancel()
	e.version = version
	value, err := c.read(ctx, key, e.value)
	if err != nil {
		var none V
		e.value, e.err, e.expires = none, err, time.Now().Add(rest(0))
	} else {
		e.value, e.err, e.expires = value, nil, time.Now().Add(rest(time.Since(start)))
	}
	return e.value, e.err
}
