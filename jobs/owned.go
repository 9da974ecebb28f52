package jobs

import (
	"maps"
	"slices"
	"sync"
)

// owned is things that a client must free by its Close. Whoever takes one frees it.
type owned[K comparable, V any] struct {
	mu  sync.Mutex
	all map[K]V
}

func (o *owned[K, V]) add(key K, value V) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.all == nil {
		o.all = map[K]V{}
	}
	o.all[key] = value
}

func (o *owned[K, V]) take(key K) (V, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	value, found := o.all[key]
	delete(o.all, key)
	return value, found
}

func (o *owned[K, V]) keys() []K {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.all))
}
