package results

import (
	"cmp"
	"errors"
	"io"
	"iter"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// chunks yields those of a box of a Zarr array.
func (l arrayLayout) chunks(b box) iter.Seq[arrayfile.ZarrChunk] {
	return arrayfile.NewZarr(l.Array, l.Tile).Chunks(b.start, b.shape)
}

// putChunks starts a task for each chunk of a box. One that a worker has encoded is taken as it is.
func (w *writer) putChunks(t *draftArray, b box, data jobs.Output) {
	for c := range t.chunks(b) {
		if w.ctx.Err() != nil {
			return
		}
		elements := data.Section(c.Offset, c.Size())
		encoded, ok := elements.Chunk(c.Corner)
		if !ok {
			w.tasks.Go(func() error {
				return w.draft.createIn(t.file, c.Name, func(out io.Writer) error {
					return c.Encode(out, func(p []byte) error { return elements.ReadInto(w.ctx, p) })
				})
			})
			continue
		}
		name := filepath.Join(t.Name, c.Name)
		w.noteMove(encoded, name, 0)
		w.tasks.Go(func() error {
			if sum, ok := w.adopt(name, nil, encoded); ok {
				w.draft.addPart(t.file, c.Name, sum)
				return nil
			}
			return w.draft.createIn(t.file, c.Name, func(out io.Writer) error { return encoded.Copy(w.ctx, out) })
		})
	}
}

// encodeChunks writes the chunks of a box whose elements can only be read in order.
func (w *writer) encodeChunks(t *draftArray, b box, elements io.Reader) error {
	read := func(p []byte) error {
		_, err := io.ReadFull(elements, p)
		return err
	}
	for c := range t.chunks(b) {
		if err := w.draft.createIn(t.file, c.Name, func(out io.Writer) error { return c.Encode(out, read) }); err != nil {
			return err
		}
	}
	return nil
}

// writeZarr writes an array whose elements come from a function, which is called with a pipe.
func (w *writer) writeZarr(f file, a graph.Array, write func(io.Writer) error) error {
	t, err := w.beginArray(f, arrayfile.Output{Format: "zarr"}, a, a.Shape)
	if err != nil {
		return err
	}
	from, to := io.Pipe()
	encoding := panics.NewGroup()
	encoding.Go(func() error {
		err := w.encodeChunks(t, wholeBox(a.Shape), from)
		return errors.Join(err, from.CloseWithError(err))
	})
	writeErr := write(to)
	_ = to.CloseWithError(writeErr) // which never fails
	encodeErr := encoding.Wait()
	if err := cmp.Or(writeErr, encodeErr); err != nil { // the pipe gives each the other's error
		return errors.Join(err, w.draft.drop(t.file))
	}
	return nil
}

// keepChunks copies the chunks of the rows that an update keeps. A link would change
// the versions of the earlier ones, also where the array turns out to stay as it is.
func (w *writer) keepChunks(from, to *draftArray, kept []stretch) error {
	var names [][2]string // before and now
	for _, some := range kept {
		for nth := range some.count {
			before := slices.Collect(from.chunks(from.rowBox(some.before + nth)))
			for i, now := range slices.Collect(to.chunks(to.rowBox(some.now + nth))) {
				names = append(names, [2]string{before[i].Name, now.Name})
			}
		}
	}
	return w.copyParts(from.file, to.file, names)
}
