package sweep

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
)

// Batches reports whether Batch can be used: there is no Grid, and each input is one held Array.
func (s *Sweep) Batches() bool {
	return !slices.ContainsFunc(s.columns, func(c *column) bool {
		return c.Mode == Grid || c.files != nil && (len(c.files.files) > 1 || !c.files.files[0].IsHeld())
	})
}

// WholeChunks rounds a number of jobs up to those whose values are best read at once.
func (s *Sweep) WholeChunks(jobs int64) int64 {
	most := jobs
	for _, c := range s.columns {
		if c.files != nil && c.files.stacked {
			most = max(most, c.files.files[0].WholeChunks(jobs))
		}
	}
	return most
}

// Batch returns the values of count jobs from first on, for jobs.Writer.AddBatch. They last until release.
func (s *Sweep) Batch(first, count int64) (b graph.Batch, release func(), err error) {
	b = graph.Batch{Count: int(count), Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	var releases []func()
	release = func() {
		for _, own := range releases {
			own()
		}
	}
	for _, c := range s.columns {
		if c.files == nil {
			b.Params[c.Name], err = c.values(first, count)
		} else {
			var own func()
			b.Inputs[c.Name], own, err = c.files.items(first, count)
			if err == nil {
				releases = append(releases, own)
			}
		}
		if err != nil {
			release()
			return graph.Batch{}, nil, err
		}
	}
	return b, release, nil
}

func (c *column) values(first, count int64) (_ []graph.Value, err error) {
	if c.all == nil {
		c.all, err = c.arg.Values()
	}
	if err != nil || c.Mode == Set {
		return c.all, err
	}
	return c.all[first:][:count], nil
}

func (s *fileSet) items(first, count int64) (a graph.Array, release func(), err error) {
	if !s.stacked {
		first, count = 0, s.files[0].Items()
	}
	a, _ = s.Describe(0)
	a.Data, release, err = s.files[0].ReadItems(first, count)
	return a, release, err
}
