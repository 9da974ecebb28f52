package graph

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"strconv"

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

// Get returns the plan of the graph with this [Graph.Hash], if it is held.
func (c *Cache) Get(hash string) (*Plan, bool) { return c.plans.Get(hash) }

// Len returns how many plans are held.
func (c *Cache) Len() int { return c.plans.Len() }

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

// Hash returns the SHA-256, in hex, of the graph's name and content.
func (g *Graph) Hash() string {
	d := &digest{Hash: sha256.New()}
	d.ints(g.Version, len(g.Sources), len(g.Headers), len(g.Params), len(g.Inputs), len(g.Buffers))
	d.strings(g.Name, g.File)
	for _, s := range g.files() {
		d.strings(s.Name, s.Text)
		d.ints(s.Line, len(s.Includes))
		for _, include := range s.Includes {
			d.strings(include.Name, strconv.FormatBool(include.Computed))
			d.ints(include.Header)
		}
	}
	for _, decl := range slices.Concat(g.Params, g.Inputs, g.Buffers) {
		d.texts(decl.Name, decl.Value)
	}
	d.texts(g.Options)
	d.texts(g.Require...)
	d.texts(g.Outputs...)
	d.steps(g.Steps)
	d.strings(g.Needs...)
	return d.sum()
}

// A digest hashes each string and list after its length, so that no two
// sequences give the same bytes.
type digest struct {
	hash.Hash
	scratch []byte
}

func (d *digest) sum() string { return hex.EncodeToString(d.Sum(nil)) }

func (d *digest) ints(values ...int) {
	for _, v := range values {
		d.scratch = binary.AppendVarint(d.scratch[:0], int64(v))
		d.Write(d.scratch)
	}
}

func (d *digest) strings(values ...string) {
	for _, s := range values {
		d.ints(len(s))
		d.scratch = append(d.scratch[:0], s...)
		d.Write(d.scratch)
	}
}

func (d *digest) texts(texts ...Text) {
	d.ints(len(texts))
	for _, t := range texts {
		d.strings(t.Text)
		d.ints(t.Line, t.Col)
	}
}

func (d *digest) steps(steps []Step) {
	d.ints(len(steps))
	for _, s := range steps {
		d.ints(int(s.Kind))
		d.texts(s.Text, s.ID, s.Global, s.Local, s.Offset, s.Until)
		d.texts(s.After...)
		d.steps(s.Steps)
	}
}

// files lists the sources and then the headers.
func (g *Graph) files() []Source { return slices.Concat(g.Sources, g.Headers) }

func (g *Graph) clone() *Graph {
	c := *g
	c.Sources, c.Headers = cloneSources(g.Sources), cloneSources(g.Headers)
	c.Params, c.Inputs, c.Buffers = slices.Clone(g.Params), slices.Clone(g.Inputs), slices.Clone(g.Buffers)
	c.Require, c.Outputs, c.Steps = slices.Clone(g.Require), slices.Clone(g.Outputs), cloneSteps(g.Steps)
	c.Needs = slices.Clone(g.Needs)
	return &c
}

func cloneSources(sources []Source) []Source {
	sources = slices.Clone(sources)
	for i := range sources {
		sources[i].Includes = slices.Clone(sources[i].Includes)
	}
	return sources
}

func cloneSteps(steps []Step) []Step {
	steps = slices.Clone(steps)
	for i := range steps {
		steps[i].After, steps[i].Steps = slices.Clone(steps[i].After), cloneSteps(steps[i].Steps)
	}
	return steps
}
