package table

import (
	"context"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/tiling"
)

// cutFits reports whether the column can be cut into some tiles.
func (c *Column) cutFits(tiles *tiling.Tiling) bool {
	if c.Cut == nil {
		return true
	}
	lacks := func(s Stack) bool { return slices.Max(c.Cut) >= len(s.Like.Shape) }
	return tiles != nil && c.IsInput() && len(c.Cut) == len(tiles.Dims) && slices.Min(c.Cut) >= graph.NoAxis && !slices.ContainsFunc(c.Stacks, lacks)
}

// Box returns the part of an array of the column that a tile has, with its halo.
func (c *Column) Box(tile tiling.Tile, shape []int) []chunks.Range {
	box := chunks.All(shape)
	for nth, axis := range c.Cut {
		if axis != graph.NoAxis {
			box[axis] = chunks.Span(tile.Origin(nth), tile.Padded(nth))
		}
	}
	return box
}

// cutShapes makes the shapes of a job's inputs those of its tile.
func (t Table) cutShapes(b graph.Batch, job int64) {
	tile := t.Tiles.Tile(job)
	for _, r := range t.columns {
		if r.Cut != nil {
			a := b.Inputs[r.Name]
			a.Shape = chunks.ShapeOf(r.Box(tile, a.Shape))
			b.Inputs[r.Name] = a
		}
	}
}

// setTile tells a job where its tile lies. That comes last, since a sweep may give the whole size of a dimension.
func (t Table) setTile(b graph.Batch, job int64) {
	if t.Tiles == nil {
		return
	}
	tile := t.Tiles.Tile(job)
	for nth, dim := range t.Tiles.Dims {
		b.SetTile(dim, tile.Padded(nth), tile.Origin(nth), tile.Whole[nth], tile.Before[nth], tile.After[nth])
	}
}

// chunkCache returns nil unless tiles share chunks, and the memory keeps those.
func (r *reader) chunkCache(mem Memory) *chunks.Cache {
	if cache, ok := mem.(Cache); ok && r.tiles.CacheBytes > 0 {
		return cache.Chunks(r.owner, r.tiles.CacheBytes)
	}
	return nil
}

// readTile fills dst with a job's tile of an input that is cut.
func (r *reader) readTile(ctx context.Context, dst []byte, job int64, cache *chunks.Cache) error {
	if len(dst) == 0 {
		return nil
	}
	like := r.Stacks[r.stackAt(job)].Like
	reading, s, item, err := r.stackToCut(ctx, job, like)
	if err != nil {
		return err
	}
	box := r.Box(r.tiles.Tile(job), like.Shape)
	if !slices.Equal(s.Array.Shape[s.Leading:], like.Shape) || !chunks.Fits(box, like.Shape) {
		return records.ErrMalformed
	}
	reading.Cache = cache
	reading.AddTile(dst, s, item, box, r.nextBoxes(job, like.Shape)...)
	return reading.Run(ctx)
}

// nextBoxes returns those of the tiles that follow one in its block. What it shares with any later tile, it shares with one of them.
func (r *reader) nextBoxes(job int64, shape []int) (boxes [][]chunks.Range) {
	for _, next := range r.tiles.Next(job) {
		boxes = append(boxes, r.Box(next, shape))
	}
	return boxes
}

// stackToCut returns the stack that has a job's whole array, and which of its items that is.
func (r *reader) stackToCut(ctx context.Context, job int64, like graph.Array) (_ *chunks.Reading, _ *chunks.Stack, item int64, _ error) {
	if r.Map != nil {
		item = r.Item(job - r.first)
		s, first, err := r.index.stackOf(ctx, item, like)
		return &chunks.Reading{Store: r.index}, s, item - first, err
	}
	start, _ := r.span(r.item(job))
	array := chunks.Whole(chunks.Raw(r.Name, nil, start, like.Shape, chunks.Type{Kind: 'V', Size: like.ElementSize()}))
	array.Parts[0].Table = 1 // any: it says that the Store locates the chunks
	return &chunks.Reading{Store: plainArray{r.body}}, &chunks.Stack{Array: array, Type: graph.Record, ElementSize: like.ElementSize()}, 0, nil
}

// plainArray is the chunks.Store of an array that lies in a body as jobs take it.
type plainArray struct{ body records.Body }

func (plainArray) Locate(_ context.Context, p *chunks.Part, nth int64) (chunks.Location, error) {
	counts := make([]int, len(p.Grid.Shape))
	for axis, size := range p.Grid.Chunk {
		counts[axis] = (p.Grid.Shape[axis] + size - 1) / size
	}
	return p.Grid.Locate(chunks.Unravel(nth, counts))
}

func (a plainArray) ReadAt(ctx context.Context, dst []byte, _ *chunks.File, offset int64) error {
	return a.body.ReadAt(ctx, dst, offset)
}
