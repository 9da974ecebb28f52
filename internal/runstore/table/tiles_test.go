package table

import (
	"bytes"
	"compress/zlib"
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/tiling"
)

// countingStore has the same bytes for every chunk, and counts how often they are read.
type countingStore struct {
	chunk []byte
	reads atomic.Int64
}

func (s *countingStore) Locate(context.Context, *chunks.Part, int64) (chunks.Location, error) {
	return chunks.Location{Size: int64(len(s.chunk))}, nil
}

func (s *countingStore) ReadAt(_ context.Context, dst []byte, _ *chunks.File, _ int64) error {
	s.reads.Add(1)
	copy(dst, s.chunk)
	return nil
}

func TestTilesDecodeEachChunkSeldom(t *testing.T) {
	const side = 4 // of a chunk
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	if _, err := z.Write(make([]byte, side*side*side)); err != nil || z.Close() != nil {
		t.Fatal(err)
	}
	axis := tiling.Axis{Cut: true, Chunk: side}
	input := tiling.Array{Input: true, Axes: []tiling.Axis{axis, axis, axis}, ItemBytes: 1, ChunkBytes: side * side * side}
	for _, across := range []int{9, 17, 31} {
		for _, size := range []int{side, 2 * side, 7} {
			t.Run(fmt.Sprint(across, " chunks across, in tiles of ", size), func(t *testing.T) {
				shape := []int{6 * side, across * side, across * side}
				extents := tiling.Extents{{Whole: shape, Halo: []int{1, 1, 1}}}
				tiles := tiling.New([]string{"d", "h", "w"}, extents, []tiling.Array{input}, map[string]int{"d": size, "h": size, "w": size})
				grid := &chunks.Grid{Shape: shape, Chunk: []int{side, side, side}, Type: chunks.TypeOf(graph.UChar), Codecs: []codec.Codec{{Name: "zlib"}}}
				stack := &chunks.Stack{Array: chunks.Whole(grid), Type: graph.UChar, ElementSize: 1}
				stack.Array.Parts[0].Table = 1
				r, store, cache := &reader{Column: Column{Cut: []int{0, 1, 2}}, tiles: tiles}, &countingStore{chunk: packed.Bytes()}, chunks.NewCache()
				cache.SetLimit(tiles.CacheBytes)
				for job := range tiles.PerJob {
					box, reading := r.Box(tiles.Tile(job), shape), chunks.Reading{Store: store, Cache: cache}
					reading.AddTile(make([]byte, box[0].Count*box[1].Count*box[2].Count), stack, 0, box, r.nextBoxes(job, shape)...)
					must.Succeed(t, reading.Run(t.Context()))
				}
				if each := float64(store.reads.Load()) / float64(6*across*across); each < 1 || each > 1.5 {
					t.Errorf("each chunk is decoded %.2f times with %+v", each, tiles)
				}
			})
		}
	}
}
