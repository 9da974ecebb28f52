package results

import (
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
	for i, o := range w.layout.outputs {
		place, whole := tile.Place(o.Cut, outputs[i].Shape), outputs[i].Array
		whole.Shape = place.Whole
		if err := w.fitStack(i, whole, place.Chunk); err != nil {
			return err
		}
		if own := (tiledFile{i, tile.Job}); o.hasOwnFiles() && w.tiled[own] == nil {
			begun, err := w.beginArray(w.layout.fileOf(o, tile.Job), w.layout.formatOf(o), whole, place.Chunk)
			if err != nil {
				return err
			}
			w.tiled[own] = begun
		}
		if array, b := w.boxOf(i, tile); array != nil {
			w.putBox(array, b, outputs[i])
		}
	}
	return nil
}

// boxOf returns the array that takes a tile's nth output, if it has been begun, and the tile's box in it.
func (w *writer) boxOf(nth int, tile jobs.Tile) (*draftArray, box) {
	array, stack := w.tiled[tiledFile{nth, tile.Job}], w.stacks[nth]
	var b box
	firstAxis := 0
	switch {
	case array != nil:
		b = wholeBox(array.Array.Shape)
	case stack != nil:
		array, b, firstAxis = stack, stack.rowBox(tile.Job), 1
	default:
		return nil, box{}
	}
	for i, axis := range w.layout.outputs[nth].Cut {
		b.start[firstAxis+axis], b.shape[firstAxis+axis] = tile.Start[i], tile.Count[i]
		if array.Array.Shape[firstAxis+axis] != tile.Whole[i] { // it has failed, and so has no say in a stack's shape
			return nil, box{}
		}
	}
	return array, b
}

// markFailedTiles is markFailures for some tiles.
func (w *writer) markFailedTiles(f Failure) {
	for job := f.Job; job <= f.Last && w.anyDone; job++ {
		if !w.layout.Tiles.Has(job) {
			continue
		}
		for i := range w.layout.outputs {
			if array, b := w.boxOf(i, w.layout.Tiles.Tile(job)); array != nil {
				w.markFailed(array, b)
			}
		}
	}
}
