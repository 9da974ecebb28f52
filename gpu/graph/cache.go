package graph

import (
	"context"

	"github.com/clfleet/clfleet/gpu/internal/refcache"
)

// A Cache keeps the most recently used plans, by name and content. It is safe
// for concurrent use.
type Cache struct {
	plans *refcache.Cache[string, *Plan]
}

// NewCache returns a cache that holds up to the given number of plans, and at least one.
func NewCache(plans int) *Cache {
	return &Cache{refcache.New[string](refcache.Limits{Entries: max(plans, 1)}, func(*Plan) {})}
}

// Compile is [Compile], done once for equal graphs however many ask at once.
func (c *Cache) Compile(g *Graph) (*Plan, error) {
	if err := g.withinLimits(); err != nil {
		return nil, err
	}
	plan, err := c.plans.Get(context.Background(), g.Hash(), 0, func() (*Plan, error) { return Compile(g) })
	if err != nil {
		return nil, err
	}
	defer plan.Release()
	return plan.Value(), nil
}
