package results

import (
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/jobs"
)

// A draftArray is a file of the draft that holds one array, and is written in pieces.
type draftArray struct {
	*file
	arrayLayout
	unsummed bool // the file's Sum lacks some pieces
}

// An arrayLayout says where a file has its elements. It is part of the manifest.
type arrayLayout struct {
	Array  graph.Array
	Offset int64 // of the elements, where they lie in C order
	Tile   []int // the shape of its pieces, but at its edges
}

func (l arrayLayout) zarr() arrayfile.Zarr { return arrayfile.NewZarr(l.Array, l.Tile) }

// beginArray is for an array whose pieces have the shape of a tile, or less at its edges.
func (w *writer) beginArray(f file, as arrayfile.Output, a graph.Array, tile []int) (*draftArray, error) {
	if as.Format == "zarr" {
		begun, err := w.draft.beginParts(f)
		if err != nil {
			return nil, err
		}
		t := &draftArray{file: begun, arrayLayout: arrayLayout{Array: a, Tile: tile}}
		return t, w.draft.createIn(begun, arrayfile.ZarrMetadataFile, func(out io.Writer) error {
			_, err := out.Write(t.zarr().Metadata())
			return err
		})
	}
	header, _, err := as.Prefix(a)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	begun, err := w.draft.begin(shaped(f, a), header, a.Size())
	return &draftArray{file: begun, arrayLayout: arrayLayout{Array: a, Offset: int64(len(header)), Tile: tile}}, err
}

// A stack is an array with a row for each job. It has none for an output that is not stacked.
type stack struct{ *draftArray }

func (s stack) row() graph.Array {
	row := s.Array
	row.Shape = row.Shape[1:]
	return row
}

// rowShape is that of a row's box in the stack.
func (s stack) rowShape() []int { return append([]int{1}, s.Array.Shape[1:]...) }

// startOf returns the first index of a row's box.
func (s stack) startOf(row int64) []int {
	start := make([]int, len(s.Array.Shape))
	start[0] = int(row)
	return start
}

// putBox starts the tasks that write a box of an array.
func (w *writer) putBox(t *draftArray, start, shape []int, data jobs.Output) {
	if catalog.IsZarr(t.Name) {
		w.putChunks(t, start, shape, data)
		return
	}
	for offset, size := range t.runs(start, shape) { // the first shows whether there are more
		if size < data.Size() {
			w.scatterSoon(waitingTile{t, start, shape, data})
			return
		}
		w.copyInto(t.file, t.Offset+offset, data, size)
	}
}

// runs yields the stretches of bytes that a box has among the elements.
func (l arrayLayout) runs(start, shape []int) iter.Seq2[int64, int64] {
	box := make([]chunks.Range, len(shape))
	for axis := range box {
		box[axis] = chunks.Span(start[axis], shape[axis])
	}
	size := l.Array.ElementSize() // an element's bytes count as a last axis
	return chunks.Rows(append(box, chunks.Span(0, size)), append(slices.Clip(l.Array.Shape), size))
}
