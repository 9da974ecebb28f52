package arrayfile

import (
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/threshold"
)

// ZarrMetadataFile is what makes a folder an array.
const ZarrMetadataFile = "zarr.json"

// A Zarr describes the files of an array of version 3. They all lie in its own folder.
type Zarr struct {
	Array graph.Array // without Data
	Chunk []int
}

// NewZarr is for an array that is written in regular tiles. Each is one chunk or, if it is large, several.
func NewZarr(a graph.Array, tile []int) Zarr {
	chunk := graph.Array{Type: a.Type, Shape: make([]int, len(tile))}
	for axis, size := range tile {
		chunk.Shape[axis] = max(size, 1)
	}
	// An axis is cut only once those before it are down to 1, so that a tile has its chunks one after another.
	for axis, size := range chunk.Shape {
		for ; size > 1 && chunk.Size() > threshold.StoredEncodedBytes; chunk.Shape[axis] = size {
			if tile[axis] >= a.Shape[axis] {
				size = (size + 1) / 2
			} else { // no chunk may reach into the next tile
				size /= leastFactor(size)
			}
		}
	}
	return Zarr{a, chunk.Shape}
}

func leastFactor(n int) int {
	for factor := 2; factor*factor <= n; factor++ {
		if n%factor == 0 {
			return factor
		}
	}
	return n
}

// Metadata returns the text of the ZarrMetadataFile. A missing chunk of floats reads as NaN.
func (z Zarr) Metadata() []byte {
	fill := "0"
	if z.Array.Type.Stored().IsFloat() {
		fill = `"NaN"`
	}
	return fmt.Appendf(nil, `{
  "zarr_format": 3,
  "node_type": "array",
  "shape": %s,
  "data_type": "%s",
  "fill_value": %s,
  "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": %s}},
  "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
  "codecs": [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "zstd", "configuration": {"level": 1, "checksum": true}}
  ],
  "attributes": {}
}
`, chunks.FormatShape(z.Array.Shape), chunks.TypeOf(z.Array.Type.Stored()), fill, chunks.FormatShape(z.Chunk))
}

// A ZarrChunk is one file of a Zarr.
type ZarrChunk struct {
	Name string
	chunks.Corner
	Offset int64 // of its elements, among those of its tile
}

// Chunks yields those of a box that starts at the corner of one.
func (z Zarr) Chunks(start, shape []int) iter.Seq[ZarrChunk] {
	return func(yield func(ZarrChunk) bool) {
		if slices.Contains(shape, 0) {
			return
		}
		counts := make([]int, len(shape))
		for axis, size := range z.Chunk {
			counts[axis] = (shape[axis] + size - 1) / size
		}
		var offset int64
		for index := range chunks.Indexes(counts) {
			c := ZarrChunk{"c", chunks.Corner{Shape: make([]int, len(shape)), Chunk: z.Chunk, ElementSize: z.Array.ElementSize()}, offset}
			for axis, size := range z.Chunk {
				c.Name += "." + strconv.Itoa(start[axis]/size+index[axis])
				c.Shape[axis] = min(size, shape[axis]-index[axis]*size)
			}
			if !yield(c) {
				return
			}
			offset += c.Size()
		}
	}
}

// IsZarrArray reports whether a folder is an array, and not a group or anything else.
func IsZarrArray(folder string) bool {
	node, err := readZarrNode(folder)
	return err == nil && !node.isGroup()
}
