package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/internal/tiling"
)

type (
	// A Tiling says how the jobs of a sweep are cut into tiles, each of which is then a job.
	Tiling = tiling.Tiling
	// A Tile is a box of the arrays of one job of the sweep.
	Tile = tiling.Tile
)

// cutIntoTiles makes the tiles of the layout's jobs its jobs. They are the innermost axis of the sweep.
func (l *layout) cutIntoTiles(s Spec) (err error) {
	dims, err := cutDimensions(l.plan, s.Tile)
	if err != nil || dims == nil {
		return err
	}
	l.setOffsets()
	whole, err := table.Table{}.With(l.root.Columns, records.Inline(l.values), l.size, 0)
	if err != nil {
		return err
	}
	extents, first, err := l.extents(whole)
	if err != nil {
		return err
	}
	arrays, err := l.cutArrays(first)
	if err != nil {
		return err
	}
	tiles := cmp.Or(s.tiles, tiling.New(dims, extents, arrays, s.Tile))
	if tiles.PerJob > MaxJobs/l.root.Jobs {
		return fmt.Errorf("there are more tiles than the limit of %d jobs; make them larger", int64(MaxJobs))
	}
	if err := l.checkTileValues(tiles); err != nil {
		return err
	}
	for _, columns := range [][]Column{l.root.Columns, l.root.Carried} {
		for i := range columns {
			columns[i].Repeat *= tiles.PerJob
		}
	}
	l.root.Tiles, l.root.Jobs = tiles, l.root.Jobs*tiles.PerJob
	return nil
}

// cutDimensions returns those of a plan, and checks the sizes that were given for some.
func cutDimensions(plan *graph.Plan, sizes map[string]int) (dims []string, _ error) {
	for _, cut := range plan.Cuts() {
		dims = append(dims, cut.Dim)
	}
	for _, dim := range slices.Sorted(maps.Keys(sizes)) {
		switch {
		case dims == nil:
			return nil, fmt.Errorf("a tile's size is given, and the job has no tiles; list the dimensions to cut with their halos, as in tiles: {%s: 1}", dim)
		case !slices.Contains(dims, dim):
			return nil, fmt.Errorf("a tile's size is given for %q, which is not under the job's tiles%s", dim, graph.Suggest(dim, dims))
		case sizes[dim] < 1:
			return nil, fmt.Errorf("a tile's size must be 1 or more, and that of %s is %d", dim, sizes[dim])
		}
	}
	return dims, nil
}

// extents returns what the jobs of a sweep have to cut, and all that is known of the first one's.
func (l *layout) extents(whole table.Table) (all tiling.Extents, first graph.Extent, _ error) {
	jobs := span(0, 1)
	if whole.Varies(l.plan.ExtentDependsOn()) {
		jobs = span(0, l.root.Jobs)
	}
	if jobs.Count() > threshold.CheckedJobs {
		return nil, first, fmt.Errorf("a sweep whose jobs may differ in their shapes or halos can be tiled up to %d jobs, and this one has %d", threshold.CheckedJobs, l.root.Jobs)
	}
	batches, err := whole.Describe(context.Background(), jobs)
	if err != nil {
		return nil, first, err
	}
	var job int64
	for _, b := range batches {
		for nth := range b.Count {
			extent, err := l.plan.Extent(b, nth)
			if err != nil {
				return nil, first, l.blame(job, l.origins(job), err)
			}
			if job == 0 {
				first = extent
			}
			all.Add(job, extent.Whole, extent.Halo)
			job++
		}
	}
	return all, first, nil
}

// cutArrays marks the inputs that are cut, and describes all arrays that are, as the first job has them.
func (l *layout) cutArrays(first graph.Extent) (arrays []tiling.Array, _ error) {
	for i, info := range l.plan.Arrays() {
		if info.Cut == nil {
			continue
		}
		like := first.Arrays[i]
		var chunking chunks.Chunking
		if info.Input {
			nth := slices.IndexFunc(l.root.Columns, func(c Column) bool { return c.Name == info.Name })
			l.root.Columns[nth].Cut = info.Cut
			stack, _, err := l.stackOf(nth, 0)
			if err != nil {
				return nil, err
			}
			chunking = chunks.RawChunking(like.Shape, like.ElementSize())
			if stack != nil {
				chunking = stack.Chunking()
			}
		}
		arrays = append(arrays, cutArray(info, like, chunking))
	}
	return arrays, nil
}

// stackOf returns the map that has an item of the nth column, and which of its items that is. It is nil if they are stored as jobs take them.
func (l *layout) stackOf(nth int, item int64) (_ *chunks.Stack, inStack int64, _ error) {
	if l.stacks[nth] == nil {
		return nil, 0, nil
	}
	stacks, err := l.stacks[nth]()
	for _, s := range stacks {
		if item < s.Items() {
			return s, item, err
		}
		item -= s.Items()
	}
	return nil, 0, err
}

func cutArray(info graph.ArrayInfo, like graph.Array, chunking chunks.Chunking) tiling.Array {
	a := tiling.Array{Input: info.Input, ChunkBytes: chunking.Bytes}
	like.Shape = slices.Clone(like.Shape)
	for _, axis := range info.Cut {
		own := tiling.Axis{Cut: axis != graph.NoAxis, Chunk: 1}
		if own.Cut {
			like.Shape[axis] = 1
		}
		if own.Cut && info.Input {
			own.Chunk, own.Shifted = chunking.Chunk[axis], chunking.Shifted[axis]
		}
		a.Axes = append(a.Axes, own)
	}
	a.ItemBytes = like.Size()
	for axis, size := range chunking.Chunk { // a tile has all chunks along an axis that is not cut
		a.ChunkBytes *= int64((like.Shape[axis] + size - 1) / size)
	}
	return a
}

// checkTileValues refuses reductions and tables that would count a halo twice.
func (l *layout) checkTileValues(tiles *Tiling) error {
	if !l.plan.TileValues() {
		return nil
	}
	cuts := l.plan.Cuts()
	anyKnown := slices.ContainsFunc(cuts, func(cut graph.CutInfo) bool { return cut.HaloKnown })
	for nth, cut := range cuts {
		counted := func(e tiling.Extent) bool { return e.Halo[nth] > 0 && (!anyKnown || e.Whole[nth] > tiles.Size[nth]) }
		if !cut.HaloKnown && slices.ContainsFunc(tiles.Extents, counted) {
			return cut.Pos.Errorf("reductions and tables would count the halo of %s twice; leave it out in the steps, with before(%[1]s) and after(%[1]s)", cut.Dim)
		}
	}
	return nil
}

// existingTiles returns the numbers that are tiles', or nil if all are.
func existingTiles(tiles *Tiling, numbered int64) *Subset {
	if tiles == nil || len(tiles.Extents) == 1 {
		return nil
	}
	existing := &Subset{}
	for job := range numbered / tiles.PerJob {
		existing.Add(tiles.Jobs(job))
	}
	if existing.Len() == numbered {
		return nil
	}
	return existing
}

// choose makes the layout that of the jobs that are wanted and exist.
func (l *layout) choose(wanted *Subset) error {
	existing := existingTiles(l.root.Tiles, l.root.Jobs)
	if wanted == nil && existing == nil {
		return nil
	}
	if existing == nil {
		return l.keepOnly(wanted)
	}
	both := &Subset{}
	for tiles := range existing.All() {
		for some := range wanted.Within(tiles.First, tiles.Last+1) {
			both.Add(some.First, some.Count())
		}
	}
	if both.Len() == 0 {
		return errors.New("Only must have a tile") //nolint:staticcheck // it is a field's name
	}
	if both.Len() < existing.Len() {
		return l.keepOnly(both)
	}
	l.root.Only, l.root.CommandJobs, l.root.Jobs = existing, l.root.Jobs, existing.Len()
	return nil
}

// Existing returns the numbers below Jobs that are jobs'. It is nil, and so has them all, unless some jobs have fewer tiles than others.
func (s *Space) Existing() *Subset { return existingTiles(s.Tiles, s.Jobs) }

// Count is how many those are.
func (s *Space) Count() int64 { return s.Existing().Below(s.Jobs) }

// Sweep returns the jobs before they were cut into tiles. It has Only those of which a tile runs.
func (s *Space) Sweep() *Space {
	if s.Tiles == nil {
		return s
	}
	perJob := s.Tiles.PerJob
	whole := func(c *Column) bool {
		c.Repeat, c.Cut = max(c.Repeat/perJob, 1), nil
		return true
	}
	sweep := newSpace(s.Plan, &runstore.Root{Jobs: s.Jobs / perJob, Carried: slices.Clone(s.Carried), Base: s.Base}, s.table.Changed(whole))
	for i := range sweep.Carried {
		whole(&sweep.Carried[i])
	}
	if s.Only == nil {
		return sweep
	}
	only := &Subset{}
	for tiles := range s.Only.All() {
		only.Add(tiles.First/perJob, tiles.Last/perJob-tiles.First/perJob+1)
	}
	if only.Len() < sweep.Jobs {
		sweep.Only = only
	}
	return sweep
}
