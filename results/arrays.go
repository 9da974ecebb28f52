package results

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// putRows starts the tasks that write consecutive jobs' rows of a stack.
func (w *writer) putRows(s stack, first, count int64, rows jobs.Output) {
	if catalog.IsZarr(s.Name) {
		w.putZarrRows(s, first, count, rows)
		return
	}
	size, step := rows.Size(), count
	if w.inPlace && size >= threshold.OwnFileBytes {
		step = 1
	}
	for nth := int64(0); nth < count; nth += step {
		some, offset := rows.Jobs(nth, step), s.Offset+(first+nth)*size
		w.noteMove(some, s.Name, offset)
		w.copyInto(s.file, offset, some, step*size)
	}
}

// copyInto starts the tasks that write size bytes of an output into a file that was begun.
func (w *writer) copyInto(f *file, offset int64, data jobs.Output, size int64) {
	for done := int64(0); done < size && w.ctx.Err() == nil; done += threshold.WriteSectionBytes {
		n := min(threshold.WriteSectionBytes, size-done)
		w.tasks.Go(func() error {
			return w.draft.fill(f, offset+done, n, func(out io.Writer) error { return data.Section(done, n).Copy(w.ctx, out) })
		})
	}
}

// noteMove remembers a hidden file of results that will not be needed once a file is in place.
func (w *writer) noteMove(data jobs.Output, name string, offset int64) {
	if w.inPlace && data.Loose() {
		w.moves = append(w.moves, jobs.Move{Output: data, Name: name, Offset: offset})
	}
}

// putFiles starts the tasks that write a file for each of consecutive jobs.
func (w *writer) putFiles(o output, first, count int64, arrays jobs.Output) error {
	size := arrays.Size()
	if size < threshold.WriteTaskBytes/2 {
		step := min(threshold.WriteTaskBytes/max(size, 1), threshold.WriteTaskFiles)
		for nth := int64(0); nth < count && w.ctx.Err() == nil; nth += step {
			w.tasks.Go(func() error {
				return w.writeSmall(o, first+nth, min(step, count-nth), arrays.Jobs(nth, min(step, count-nth)))
			})
		}
		return nil
	}
	if o.Format == "zarr" {
		return w.putZarrs(o, first, count, arrays)
	}
	header, raw, err := w.layout.formatOf(o).Prefix(arrays.Array)
	if err != nil {
		return fmt.Errorf("%s: %w", w.layout.fileOf(o, first).Name, err)
	}
	for nth := int64(0); nth < count && w.ctx.Err() == nil; nth++ {
		f, data := shaped(w.layout.fileOf(o, first+nth), arrays.Array), arrays.Jobs(nth, 1)
		if png, encoded := data.PNG(); encoded && !raw {
			data = png
		} else if !raw {
			w.tasks.Go(func() error {
				r := data.Open(w.ctx)
				defer r.Close()
				return w.encode(o, f, data, r)
			})
			continue
		}
		w.noteMove(data, f.Name, int64(len(header)))
		if err := w.putLarge(f, header, data); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) writeSmall(o output, first, count int64, arrays jobs.Output) error {
	size := arrays.Size()
	data := make([]byte, count*size)
	err := arrays.ReadInto(w.ctx, data)
	for nth := int64(0); nth < count && err == nil; nth++ {
		err = w.encode(o, shaped(w.layout.fileOf(o, first+nth), arrays.Array), arrays, bytes.NewReader(data[nth*size:][:size]))
	}
	return err
}

func (w *writer) encode(o output, f file, like jobs.Output, data io.Reader) error {
	return w.writeArray(f, w.layout.formatOf(o), like.Array, func(out io.Writer) error {
		_, err := io.CopyN(out, data, like.Size())
		return err
	})
}

// writeArray writes a whole file, in any format, of the elements that a function writes.
func (w *writer) writeArray(f file, as arrayfile.Output, a graph.Array, elements func(io.Writer) error) error {
	if as.Format == "zarr" {
		return w.writeZarr(f, a, elements)
	}
	return w.draft.create(f, func(out io.Writer) error { return as.WriteFrom(out, a, elements) })
}

// putLarge makes a worker's own file the output where it can, and else starts a copy.
func (w *writer) putLarge(f file, header []byte, data jobs.Output) error {
	offset := int64(len(header))
	if w.inPlace && data.Link(w.draft.path(f.Name), offset) {
		if w.draft.adopt(f, header, data.Sum()) == nil {
			return nil
		}
		// It may be another user's.
		if err := os.Remove(w.draft.path(f.Name)); err != nil {
			return err
		}
	}
	begun, err := w.draft.begin(f, header, data.Size())
	if err == nil {
		w.copyInto(begun, offset, data, data.Size())
	}
	return err
}
