package graph

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

// A Cache keeps the most recently used plans, by name and content. It is safe
// for concurrent use.
type Cache struct {
	plans    *lru.Cache[string, *Plan]
	compiles singleflight.Group
}

// NewCache returns a cache that holds up to the given number of plans, and at least one.
func NewCache(plans int) *Cache {
	cache, _ := lru.New[string, *Plan](max(plans, 1)) // fails only for a size below 1
	return &Cache{plans: cache}
}

// Compile is [Compile], done once for equal graphs however many ask at once.
func (c *Cache) Compile(g *Graph) (*Plan, error) {
	if err := g.withinLimits(); err != nil {
		return nil, err
	}
	key := g.Hash()
	result, err, _ := c.compiles.Do(key, func() (any, error) {
		if p, ok := c.plans.Get(key); ok {
			return p, nil
		}
		p, err := Compile(g)
		if err == nil {
			c.plans.Add(key, p)
		}
		return p, err
	})
	p, _ := result.(*Plan)
	return p, err
}
