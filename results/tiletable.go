package results

import (
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// newTileTable is newTable for jobs that may be tiles. A row then describes its job of the sweep, and has its tile's origin.
func newTileTable(space *jobs.Space, r *rows) *tableBuilder {
	t, tiles := newTable(space.Sweep(), r, nil), space.Tiles
	if tiles == nil {
		return t
	}
	t.space = space
	for i, c := range t.given {
		if c.cell != nil {
			t.given[i].cell = func(job int64) cell { return c.cell(job / tiles.PerJob) }
		}
	}
	for nth, dim := range tiles.Dims {
		origin := func(job int64) cell { return cell{value: graph.Int(int64(tiles.Tile(job).Origin(nth)))} }
		t.given = append(t.given, givenColumn{name: "origin_" + dim, kind: number, cell: origin})
	}
	return t
}
