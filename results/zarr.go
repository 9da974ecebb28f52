package results

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// putZarrRows starts the tasks that write consecutive jobs' rows of a stack. Small ones are read together.
func (w *writer) putZarrRows(s stack, first, count int64, rows jobs.Output) {
	size := rows.Size()
	if size >= threshold.SpooledBytes {
		for nth := range count {
			w.putChunks(s.draftArray, s.startOf(first+nth), s.rowShape(), rows.Jobs(nth, 1))
		}
		return
	}
	step := min(threshold.WriteTaskBytes/max(size, 1), threshold.WriteTaskFiles)
	for done := int64(0); done < count && w.ctx.Err() == nil; done += step {
		n := min(step, count-done)
		w.tasks.Go(func() error {
			some := rows.Jobs(done, n).Open(w.ctx)
			defer some.Close()
			for nth := range n {
				if err := w.encodeChunks(s.draftArray, s.startOf(first+done+nth), s.rowShape(), some); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// putZarrs starts the tasks that write an array for each of consecutive jobs.
func (w *writer) putZarrs(o output, first, count int64, arrays jobs.Output) error {
	for nth := range count {
		t, err := w.beginArray(w.layout.fileOf(o, first+nth), w.layout.formatOf(o), arrays.Array, arrays.Shape)
		if err != nil {
			return err
		}
		w.putChunks(t, make([]int, len(arrays.Shape)), arrays.Shape, arrays.Jobs(nth, 1))
	}
	return nil
}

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
			if w.inPlace && encoded.Link(w.draft.path(name), 0) {
				if w.draft.adoptIn(t.file, c.Name, encoded.Sum()) == nil {
					return nil
				}
				// It may be another user's.
				if err := os.Remove(w.draft.path(name)); err != nil {
					return err
				}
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
	return w.copyFiles(from.file, to.file, names)
}

// keepZarr copies a job's array to its new name.
func (w *writer) keepZarr(earlier *file, f file) error {
	entries, err := os.ReadDir(filepath.Join(w.Dir, earlier.Name))
	if err != nil {
		return err
	}
	var names [][2]string
	for _, e := range entries {
		names = append(names, [2]string{e.Name(), e.Name()})
	}
	begun, err := w.draft.beginFolder(f)
	if err != nil {
		return err
	}
	return w.copyFiles(earlier, begun, names)
}

// copyFiles copies files, by their names before and now, from one of the folder's arrays to one of the draft's.
func (w *writer) copyFiles(from, to *file, names [][2]string) error {
	err := inParallel(len(names), func(i int) error {
		earlier, err := os.Open(filepath.Join(w.Dir, from.Name, names[i][0]))
		if err != nil {
			return err
		}
		defer earlier.Close()
		return w.draft.createIn(to, names[i][1], func(out io.Writer) error {
			_, err := io.Copy(out, earlier)
			return errors.Join(err, w.ctx.Err())
		})
	})
	return cmp.Or(w.checkSame(from), err)
}
