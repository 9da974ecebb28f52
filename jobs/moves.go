package jobs

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A Move says that an output's bytes are in a file of the run's Options.Folder.
type Move struct {
	Output Output // one that is Loose
	Name   string // of the file, from the folder
	Offset int64  // of the bytes in it
}

// PNG returns the bytes of one job's output as a PNG file, if it is stored as one. See Options.ForFiles.
func (o Output) PNG() (Output, bool) {
	file, as := o.encoded()
	_, ok := as.(records.Picture)
	return file, ok
}

// Chunk is PNG for a chunk of a Zarr array, whose first axes of size 1 the output may lack.
func (o Output) Chunk(wanted chunks.Corner) (Output, bool) {
	file, as := o.encoded()
	stored, ok := as.(records.ZarrChunk)
	ones := slices.Repeat([]int{1}, max(len(wanted.Chunk)-len(stored.Chunk), 0))
	return file, ok && slices.Equal(slices.Concat(ones, stored.Chunk), wanted.Chunk) && slices.Equal(slices.Concat(ones, stored.Shape), wanted.Shape)
}

func (o Output) encoded() (Output, records.Encoding) {
	file, as := o.body.Encoded(o.offset, o.size)
	like := graph.Array{Type: graph.UChar, Shape: []int{int(file.Size())}}
	return Output{Name: o.Name, Array: like, body: file, access: o.access, size: file.Size()}, as
}

// Loose reports whether the output is just one hidden file in the run's Options.Folder, which Moved can free.
func (o Output) Loose() bool {
	file, ok := o.body.File(o.offset, o.size)
	return ok && o.access.Results.Has(file.Path)
}

// Link gives a Loose output's file a second name, so that no byte is copied. The
// caller may then write a header before the offset, and nothing else. It reports
// false if the output does not start at that offset, or the file cannot be linked.
func (o Output) Link(path string, offset int64) bool {
	file, ok := o.body.File(o.offset, o.size)
	return ok && file.Offset == offset && o.access.Link(file, path)
}

// Sum returns the checksum of a Loose output.
func (o Output) Sum() files.Sum {
	file, _ := o.body.File(o.offset, o.size)
	return file.Sum()
}

// Moved frees the hidden files of outputs whose bytes are now synced in other files.
// The run reads them from there, for as long as they are unchanged.
func (r *Run) Moved(moves []Move) error {
	var all []files.Move
	for _, m := range moves {
		if file, ok := m.Output.body.File(m.Output.offset, m.Output.size); ok {
			all = append(all, files.Move{Path: file.Path, Name: m.Name, Shift: m.Offset - file.Offset})
		}
	}
	if all == nil {
		return nil
	}
	return r.stored.Access.Place(all)
}
