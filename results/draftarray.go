package results

import (
	"fmt"
	"io"
	"iter"
	"maps"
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

// beginArray is for an array whose pieces have the shape of a tile, or less at its edges.
func (w *writer) beginArray(f file, as arrayfile.Output, a graph.Array, tile []int) (*draftArray, error) {
	if as.Format == "zarr" {
		begun, err := w.draft.beginParts(f)
		if err != nil {
			return nil, err
		}
		t := &draftArray{file: begun, arrayLayout: arrayLayout{Array: a, Tile: tile}}
		return t, w.draft.createIn(begun, arrayfile.ZarrMetadataFile, func(out io.Writer) error {
			_, err := out.Write(arrayfile.NewZarr(a, tile).Metadata())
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

// row returns one job's array of a stack.
func (l arrayLayout) row() graph.Array {
	row := l.Array
	row.Shape = row.Shape[1:]
	return row
}

// rowBox returns where a job's array lies in a stack.
func (l arrayLayout) rowBox(job int64) box {
	b := wholeBox(l.Array.Shape)
	b.start[0], b.shape[0] = int(job), 1
	return b
}

// A box is a part of an array.
type box struct{ start, shape []int }

func wholeBox(shape []int) box { return box{make([]int, len(shape)), slices.Clone(shape)} }

// putBox starts the tasks that write a box of an array.
func (w *writer) putBox(t *draftArray, b box, data jobs.Output) {
	if catalog.IsZarr(t.Name) {
		w.putChunks(t, b, data)
		return
	}
	for offset, size := range t.runs(b) { // the first shows whether there are more
		if size < data.Size() {
			w.scatterSoon(waitingTile{t, b, data})
			return
		}
		w.copyInto(t.file, t.Offset+offset, data, size)
	}
}

// runs yields the stretches of bytes that a box has among the elements.
func (l arrayLayout) runs(b box) iter.Seq2[int64, int64] {
	ranges := make([]chunks.Range, len(b.shape))
	for axis := range ranges {
		ranges[axis] = chunks.Span(b.start[axis], b.shape[axis])
	}
	size := l.Array.ElementSize() // an element's bytes count as a last axis
	return chunks.Rows(append(ranges, chunks.Span(0, size)), append(slices.Clip(l.Array.Shape), size))
}

// finishArrays completes the stacks, and the arrays that are made of tiles. One that lacks a job or a tile is partial.
func (w *writer) finishArrays(r *Report) error {
	var lacking jobs.Subset
	for _, f := range r.Failures {
		first, last := f.Job/tilesPerJob(w.layout.Tiles), f.Last/tilesPerJob(w.layout.Tiles)
		lacking.Add(first, last-first+1)
	}
	arrays := slices.AppendSeq(slices.Collect(maps.Values(w.stacks)), maps.Values(w.tiled))
	if err := inParallel(len(arrays), func(i int) (err error) {
		if t := arrays[i]; t.unsummed {
			t.Sum, err = catalog.SumOf(w.draft.path(t.Name))
		}
		return err
	}); err != nil {
		return err
	}
	for _, t := range arrays {
		if t.Kind == catalog.StackFile && r.Failures != nil || lacking.Has(t.Job) {
			if err := w.rename(t.file, partial(t.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}
