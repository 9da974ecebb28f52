package results

import (
	"io"
	"os"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// isSmall reports whether a job's array shares a task with those of other jobs.
func isSmall(arrays jobs.Output) bool { return arrays.Size() < threshold.WriteTaskBytes/2 }

// putEach starts tasks that call write for each of consecutive jobs, which must read all of that job's elements.
// Small arrays are read together.
func (w *writer) putEach(first, count int64, arrays jobs.Output, write func(job int64, elements io.Reader) error) {
	step := max(min(threshold.WriteTaskBytes/max(arrays.Size(), 1), threshold.WriteTaskFiles), 1)
	for done := int64(0); done < count && w.ctx.Err() == nil; done += step {
		n := min(step, count-done)
		w.tasks.Go(func() error {
			elements := arrays.Jobs(done, n).Open(w.ctx)
			defer elements.Close()
			for nth := range n {
				if err := write(first+done+nth, elements); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// putRows starts the tasks that write consecutive jobs' rows of a stack.
func (w *writer) putRows(s *draftArray, first, count int64, rows jobs.Output) {
	isZarr := catalog.IsZarr(s.Name)
	switch {
	case isZarr && isSmall(rows):
		w.putEach(first, count, rows, func(job int64, elements io.Reader) error {
			return w.encodeChunks(s, s.rowBox(job), elements)
		})
	case isZarr, w.inPlace && rows.Size() >= threshold.OwnFileBytes: // each may be a file of a worker's
		for nth := range count {
			w.putBox(s, s.rowBox(first+nth), rows.Jobs(nth, 1))
		}
	default:
		w.copyInto(s.file, s.Offset+first*rows.Size(), rows.Jobs(0, count), count*rows.Size())
	}
}

// copyInto starts the tasks that write size bytes of an output into a file that was begun.
func (w *writer) copyInto(f *file, offset int64, data jobs.Output, size int64) {
	w.noteMove(data, f.Name, offset)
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
	as, like := w.layout.formatOf(o), arrays.Array
	encode := func(job int64, elements io.Reader) error {
		return w.writeArray(w.layout.fileOf(o, job), as, like, func(out io.Writer) error {
			_, err := io.CopyN(out, elements, like.Size())
			return err
		})
	}
	if isSmall(arrays) {
		w.putEach(first, count, arrays, encode)
		return nil
	}
	for nth := int64(0); nth < count && w.ctx.Err() == nil; nth++ {
		f, data := w.layout.fileOf(o, first+nth), arrays.Jobs(nth, 1)
		var err error
		switch png, encoded := data.PNG(); {
		case o.Format != "png":
			err = w.putLarge(f, as, data)
		case encoded:
			err = w.putLarge(f, arrayfile.Output{Format: "bin"}, png) // its bytes are the file
		default:
			w.putEach(first+nth, 1, data, encode)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeArray writes a whole file, in any format, of the elements that a function writes.
func (w *writer) writeArray(f file, as arrayfile.Output, a graph.Array, elements func(io.Writer) error) error {
	if as.Format == "zarr" {
		return w.writeZarr(f, a, elements)
	}
	return w.draft.create(shaped(f, a), func(out io.Writer) error { return as.WriteFrom(out, a, elements) })
}

// putLarge makes a worker's own file the output where it can, and else starts a copy.
func (w *writer) putLarge(f file, as arrayfile.Output, data jobs.Output) error {
	if header, _, err := as.Prefix(data.Array); err == nil && as.Format != "zarr" {
		if sum, ok := w.adopt(f.Name, header, data); ok {
			w.draft.add(shaped(f, data.Array), sum)
			w.noteMove(data, f.Name, int64(len(header)))
			return nil
		}
	}
	t, err := w.beginArray(f, as, data.Array, data.Shape)
	if err != nil {
		return err
	}
	w.putBox(t, wholeBox(data.Shape), data)
	return nil
}

// adopt links a worker's own file into the draft, and gives it a header. It reports whether it could.
func (w *writer) adopt(name string, header []byte, data jobs.Output) (sum files.Sum, ok bool) {
	if !w.inPlace || !data.Link(w.draft.path(name), int64(len(header))) {
		return sum, false
	}
	err := w.draft.open(name, 0, func(out *os.File) error {
		_, err := io.MultiWriter(out, &sum).Write(header)
		return err
	})
	if err != nil { // it may be another user's
		_ = os.Remove(w.draft.path(name)) // or else the copy fails, since it replaces no file
		return sum, false
	}
	return sum.Then(data.Sum()), true
}
