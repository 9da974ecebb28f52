package results

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/jobs"
)

// putChunks starts a task for each chunk of a box. One that a worker has encoded is taken as it is.
func (w *writer) putChunks(t *draftArray, start, shape []int, data jobs.Output) {
	for c := range t.zarr().Chunks(start, shape) {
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
func (w *writer) encodeChunks(t *draftArray, start, shape []int, elements io.Reader) error {
	read := func(p []byte) error {
		_, err := io.ReadFull(elements, p)
		return err
	}
	for c := range t.zarr().Chunks(start, shape) {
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
		err := w.encodeChunks(t, make([]int, len(a.Shape)), a.Shape, from)
		return errors.Join(err, from.CloseWithError(err))
	})
	err = write(to)
	_ = to.CloseWithError(err) // which never fails
	if err = cmp.Or(err, encoding.Wait()); err != nil {
		return errors.Join(err, w.draft.drop(t.file))
	}
	return nil
}

// keepChunks copies the chunks of the rows that an update keeps. A link would change
// the versions of the earlier ones, also where the array turns out to stay as it is.
func (w *writer) keepChunks(from, to stack, kept []stretch) error {
	var names [][2]string // before and now
	for _, some := range kept {
		for nth := range some.count {
			before := slices.Collect(from.zarr().Chunks(from.startOf(some.before+nth), from.rowShape()))
			for i, now := range slices.Collect(to.zarr().Chunks(to.startOf(some.now+nth), to.rowShape())) {
				names = append(names, [2]string{before[i].Name, now.Name})
			}
		}
	}
	return w.copyParts(from.file, to.file, names)
}

