package results

import (
	"maps"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// The tiles of a job of the sweep go into the files that the job would have without tiles.

// tilesPerJob is how many job numbers each job of the sweep takes up.
func tilesPerJob(tiles *jobs.Tiling) int64 {
	if tiles == nil {
		return 1
	}
	return tiles.PerJob
}

// tiledFile names an array that is made of tiles, and is no stack.
type tiledFile struct {
	output int
	job    int64 // of the sweep
}

func (w *writer) putTiles(o *jobs.Outcome) error {
	for nth := range o.Count {
		own := make([]jobs.Output, len(o.Outputs))
		for i, all := range o.Outputs {
			own[i] = all.Jobs(nth, 1)
		}
		if err := w.putTile(w.layout.Tiles.Tile(o.First+nth), own); err != nil {
			return err
		}
	}
	return nil
}

// putTile starts the tasks that put a tile's outputs in their places.
func (w *writer) putTile(tile jobs.Tile, outputs []jobs.Output) error {
	wholes := make([]graph.Array, len(outputs))
	for i, o := range w.layout.outputs {
		wholes[i] = outputs[i].Array
		wholes[i].Shape = tile.Place(o.Cut, outputs[i].Shape).Whole
	}
	tileShape := func(i int) []int { return tile.Place(w.layout.outputs[i].Cut, outputs[i].Shape).Chunk }
	if err := w.fitStacks(wholes, tileShape); err != nil {
		return err
	}
	for i, o := range w.layout.outputs {
		if own := (tiledFile{i, tile.Job}); o.hasOwnFiles() && w.tiled[own] == nil {
			begun, err := w.beginArray(w.layout.fileOf(o, tile.Job), w.layout.formatOf(o), wholes[i], tileShape(i))
			if err != nil {
				return err
			}
			w.tiled[own] = begun
		}
		if array, start, shape := w.boxOf(i, tile); array != nil {
			w.putBox(array, start, shape, outputs[i])
		}
	}
	return nil
}

// boxOf returns the array that takes a tile's nth output, if it has been begun, and the tile's box in it.
func (w *writer) boxOf(nth int, tile jobs.Tile) (array *draftArray, start, shape []int) {
	o, firstAxis := w.layout.outputs[nth], 0
	switch {
	case w.tiled[tiledFile{nth, tile.Job}] != nil:
		array = w.tiled[tiledFile{nth, tile.Job}]
		start, shape = make([]int, len(array.Array.Shape)), slices.Clone(array.Array.Shape)
	case o.arrangement == stacked && w.stacks != nil:
		s := w.stacks[nth]
		array, start, shape, firstAxis = s.draftArray, s.startOf(tile.Job), s.rowShape(), 1
	default:
		return nil, nil, nil
	}
	for i, axis := range o.Cut {
		start[firstAxis+axis], shape[firstAxis+axis] = tile.Start[i], tile.Count[i]
		if array.Array.Shape[firstAxis+axis] != tile.Whole[i] { // it has failed, and so has no say in a stack's shape
			return nil, nil, nil
		}
	}
	return array, start, shape
}

// markFailedTiles is markFailures for some tiles.
func (w *writer) markFailedTiles(f Failure) {
	for job := f.Job; job <= f.Last && w.stacks != nil; job++ {
		if !w.layout.Tiles.Has(job) {
			continue
		}
		for i := range w.layout.outputs {
			if array, start, shape := w.boxOf(i, w.layout.Tiles.Tile(job)); array != nil {
				w.markFailed(array, start, shape)
			}
		}
	}
}

// finishTiled completes the arrays that are no stacks. One that lacks any tile is partial.
func (w *writer) finishTiled(r *Report) error {
	var lacking jobs.Subset
	for _, f := range r.Failures {
		first, last := f.Job/tilesPerJob(w.layout.Tiles), f.Last/tilesPerJob(w.layout.Tiles)
		lacking.Add(first, last-first+1)
	}
	arrays := slices.Collect(maps.Values(w.tiled))
	if err := inParallel(len(arrays), func(i int) error { return w.finishSum(arrays[i]) }); err != nil {
		return err
	}
	for _, array := range arrays {
		if !lacking.Has(array.Job) {
			continue
		}
		if err := w.rename(array.file, partial(array.Name)); err != nil {
			return err
		}
	}
	return nil
}
