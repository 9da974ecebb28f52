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
	var size tally
	size.texts(g.Options)
	size.texts(g.Require...)
	size.texts(g.Outputs...)
	for _, decls := range [][]Decl{g.Params, g.Inputs, g.Buffers} {
		for _, d := range decls {
			size.texts(d.Name, d.Value)
		}
	}
	size.block(g.Steps, 0)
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

type tally struct {
	bytes, steps int
	longest      Text
	tooDeep      *Text
}

func (t *tally) texts(texts ...Text) {
	for _, text := range texts {
		t.bytes += len(text.Text)
		if len(text.Text) > len(t.longest.Text) {
			t.longest = text
		}
	}
}

func (t *tally) block(steps []Step, depth int) {
	for i := range steps {
		s := &steps[i]
		if t.steps++; t.steps > maxSteps {
			return
		}
		t.texts(s.Text, s.ID, s.Global, s.Local, s.Offset, s.Until)
		t.texts(s.After...)
		if len(s.Steps) > 0 && depth == MaxNesting {
			t.tooDeep = &s.Text
			return
		}
		t.block(s.Steps, depth+1)
	}
}
