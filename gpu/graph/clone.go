package graph

import "slices"

// clone returns a copy that shares no slice with g.
func (g *Graph) clone() *Graph {
	c := *g
	c.Sources = cloneSources(g.Sources)
	c.Headers = cloneSources(g.Headers)
	c.Params = slices.Clone(g.Params)
	c.Inputs = slices.Clone(g.Inputs)
	c.Buffers = slices.Clone(g.Buffers)
	c.Tiles = slices.Clone(g.Tiles)
	c.Require = slices.Clone(g.Require)
	c.Outputs = slices.Clone(g.Outputs)
	c.Needs = slices.Clone(g.Needs)
	c.Keys = slices.Clone(g.Keys)
	c.Steps = cloneSteps(g.Steps)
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
		steps[i].After = slices.Clone(steps[i].After)
		steps[i].Steps = cloneSteps(steps[i].Steps)
	}
	return steps
}
