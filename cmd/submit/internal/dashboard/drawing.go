package dashboard

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

const (
	shownJobs    = 4  // of one output
	shownFigures = 12 // of all, though each output has one at least
	// largestMosaic bounds the bytes of a plane that is read a tile at a time.
	largestMosaic = 4 << 30
)

// A drawing makes the figures of one output.
type drawing interface {
	// wantsBelow returns the number from which on no job can change the figures.
	wantsBelow() int64
	// take is given jobs that have succeeded.
	take(ctx context.Context, space *jobs.Space, o *jobs.Outcome) error
	figures() []figure
}

// A gallery has a figure for each of the first jobs to succeed.
type gallery struct {
	output int
	room   int // for so many more jobs
	drawn  map[int64]figure
}

func (g *gallery) wantsBelow() int64 {
	if g.room == 0 {
		return 0
	}
	return jobs.MaxJobs
}

func (g *gallery) take(ctx context.Context, space *jobs.Space, o *jobs.Outcome) error {
	for nth := int64(0); nth < o.Count && g.room > 0; nth++ {
		g.room--
		job, array := o.First+nth, o.Outputs[g.output].Jobs(nth, 1)
		p := planeOf(array.Array, space.Plan.Outputs()[g.output].Format)
		if p.isEmpty() {
			continue
		}
		f, err := p.draw(ctx, array)
		if err != nil {
			return err
		}
		values, err := space.Job(ctx, job)
		if err != nil {
			return err
		}
		f.Key, f.Of = fmt.Sprintf("output-%d-%d", g.output, job), fmt.Sprintf("job %d %s", job, values.Swept())
		g.drawn[job] = f
	}
	return nil
}

func (g *gallery) figures() (figures []figure) {
	for _, job := range slices.Sorted(maps.Keys(g.drawn)) {
		figures = append(figures, g.drawn[job])
	}
	return figures
}

// A mosaic is the figure of a tiled output in one job of the sweep. It fills in as tiles come.
type mosaic struct {
	output     int
	first, end int64 // of that job's tiles
	of         string
	grid       *grid
	drawn      []figure // nil if the grid has changed since
}

// newMosaic returns that of the job which has a tile, given the tile's array.
func newMosaic(ctx context.Context, space *jobs.Space, tile int64, output int, like graph.Array) (drawing, error) {
	info, t := space.Plan.Outputs()[output], space.Tiles.Tile(tile)
	like.Shape = t.Place(info.Cut, like.Shape).Whole
	p := planeOf(like, info.Format)
	if p.isEmpty() {
		return nil, nil
	}
	if p.bytes(like.Shape) > largestMosaic {
		return nil, tooLarge(largestMosaic)
	}
	values, err := space.Job(ctx, tile)
	if err != nil {
		return nil, err
	}
	first, count := space.Tiles.Jobs(t.Job)
	return &mosaic{output: output, first: first, end: first + count, of: values.Swept().String(), grid: newGrid(p)}, nil
}

func (m *mosaic) wantsBelow() int64 {
	if m.grid.isFull() {
		return 0
	}
	return m.end
}

func (m *mosaic) take(ctx context.Context, space *jobs.Space, o *jobs.Outcome) error {
	for job := max(o.First, m.first); job < min(o.First+o.Count, m.end); job++ {
		tile, box := space.Tiles.Tile(job), o.Outputs[m.output].Jobs(job-o.First, 1)
		before := m.grid.filled
		if err := m.grid.add(ctx, box, tile.Place(space.Plan.Outputs()[m.output].Cut, box.Shape).Start); err != nil {
			return err
		}
		if m.grid.filled != before {
			m.drawn = nil
		}
	}
	return nil
}

func (m *mosaic) figures() []figure {
	if m.drawn == nil {
		f := m.grid.figure()
		f.Key, f.Of = fmt.Sprintf("output-%d", m.output), m.of
		m.drawn = []figure{f}
	}
	return m.drawn
}
