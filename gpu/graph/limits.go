package graph

import "errors"

// The limits of a graph. docs/job-file.md states them.
const (
	// MaxSourceBytes bounds the sources and headers together.
	MaxSourceBytes = 16 << 20
	// MaxSourceFiles bounds their number.
	MaxSourceFiles = 2000
	// MaxTextBytes bounds all declarations and steps together.
	MaxTextBytes = 4 << 20
	// MaxNesting bounds how deep loops nest.
	MaxNesting = 16

	maxLineBytes = 64 << 10 // one declaration, or one field of a step
	maxNameBytes = 200
	maxTokens    = 1_000_000
	maxSteps     = 50_000
	maxScalars   = 512
	maxArrays    = 20_000
	maxRank      = 16
	maxArgs      = 512
	maxBytes     = 1 << 48 // of one job's arrays; far from overflowing a sum over a batch
)

// withinLimits checks the sizes of g before anything walks or hashes it.
func (g *Graph) withinLimits() error {
	if g == nil {
		return errors.New("there is no graph to compile")
	}
	at := Pos{File: g.origin()}
	sourceBytes := 0
	for _, s := range g.files() {
		sourceBytes += len(s.Text) + len(s.Name)
		for _, include := range s.Includes {
			sourceBytes += len(include.Name) + 1
		}
	}
	var size graphSize
	size.addTexts(g.Options)
	size.addTexts(g.Require...)
	size.addTexts(g.Outputs...)
	for _, decls := range [][]Decl{g.Params, g.Inputs, g.Buffers, g.Tiles} {
		for _, d := range decls {
			size.addTexts(d.Name, d.Value)
		}
	}
	size.addSteps(g.Steps, 0)
	switch {
	case g.Version != Version:
		return at.Errorf("the graph has format %d and this program reads format %d; use one version of clfleet throughout", g.Version, Version)
	case len(g.Name) > maxNameBytes || len(g.File) > maxLineBytes:
		return at.Errorf("the name is longer than %d bytes", maxNameBytes)
	case sourceBytes > MaxSourceBytes || len(g.Sources)+len(g.Headers) > MaxSourceFiles:
		return at.Errorf("%v", ErrSourceLimit)
	case size.tooDeep != nil:
		return g.pos(*size.tooDeep).Errorf("loops nest more than %d deep", MaxNesting)
	case size.steps > maxSteps:
		return at.Errorf("there are more than %d steps; write repeated steps as a loop", maxSteps)
	case len(size.longest.Text) > maxLineBytes:
		return g.pos(size.longest).Errorf("this is longer than the limit of %d KiB for one entry", maxLineBytes>>10)
	case size.bytes > MaxTextBytes:
		return at.Errorf("declarations and steps exceed the limit of %d MiB", MaxTextBytes>>20)
	case len(g.Inputs)+len(g.Buffers) > maxArrays:
		return at.Errorf("there are more than %d arrays", maxArrays)
	}
	return nil
}

// A graphSize sums up the declarations and steps of a graph.
type graphSize struct {
	bytes, steps int
	longest      Text
	tooDeep      *Text
}

func (size *graphSize) addTexts(texts ...Text) {
	for _, text := range texts {
		size.bytes += len(text.Text)
		if len(text.Text) > len(size.longest.Text) {
			size.longest = text
		}
	}
}

func (size *graphSize) addSteps(steps []Step, depth int) {
	for i := range steps {
		s := &steps[i]
		size.steps++
		if size.steps > maxSteps {
			return
		}
		size.addTexts(s.Text, s.ID, s.If, s.Global, s.Local, s.Offset, s.Until)
		size.addTexts(s.After...)
		if len(s.Steps) > 0 && depth == MaxNesting {
			size.tooDeep = &s.Text
			return
		}
		size.addSteps(s.Steps, depth+1)
	}
}
