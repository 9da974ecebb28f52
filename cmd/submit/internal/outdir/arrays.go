package outdir

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// putRows starts the tasks that write consecutive jobs' rows of a stack.
func (w *Writer) putRows(o output, s stack, first, count int64, rows jobs.Output) {
	size, step := rows.Size(), count
	if w.inPlace && size >= threshold.OwnFileBytes {
		step = 1
	}
	for nth := int64(0); nth < count; nth += step {
		some, offset := rows.Jobs(nth, step), s.offset+(first+nth)*size
		w.noteMove(some, o.file(), offset)
		w.copyInto(o.file(), offset, some, step*size)
	}
}

// copyInto starts the tasks that write size bytes of an output into a file that exists.
func (w *Writer) copyInto(name string, offset int64, data jobs.Output, size int64) {
	for done := int64(0); done < size && w.ctx.Err() == nil; done += threshold.WriteSectionBytes {
		w.tasks.Go(func() error {
			return named(name, w.stage.update(name, func(f *os.File) error {
				out := files.NewDirectWriter(f, offset+done)
				out.Reserve(min(threshold.WriteSectionBytes, size-done))
				return errors.Join(data.Section(done, threshold.WriteSectionBytes).Copy(w.ctx, out), out.Close())
			}))
		})
	}
}

// noteMove remembers a hidden file of results that will not be needed once a file is in place.
func (w *Writer) noteMove(data jobs.Output, name string, offset int64) {
	if w.inPlace && data.Loose() {
		w.moves = append(w.moves, jobs.Move{Output: data, Name: name, Offset: offset})
	}
}

// putFiles starts the tasks that write a file for each of consecutive jobs.
func (w *Writer) putFiles(o output, first, count int64, arrays jobs.Output) error {
	fields, size := w.layout.meta.Fields[o.Name], arrays.Size()
	if size <= threshold.WriteTaskBytes/2 {
		step := min(threshold.WriteTaskBytes/max(size, 1), threshold.WriteTaskFiles)
		for nth := int64(0); nth < count && w.ctx.Err() == nil; nth += step {
			w.tasks.Go(func() error {
				return w.writeSmall(o, first+nth, min(step, count-nth), arrays.Jobs(nth, min(step, count-nth)))
			})
		}
		return nil
	}
	header, raw, err := arrayfile.Prefix(o.Format, arrays.Array, fields)
	if err != nil {
		return fmt.Errorf("%s: %w", w.layout.fileOf(o, first), err)
	}
	for nth := int64(0); nth < count && w.ctx.Err() == nil; nth++ {
		name, data := w.layout.fileOf(o, first+nth), arrays.Jobs(nth, 1)
		if file, encoded := data.PNG(); encoded && !raw {
			data = file
		} else if !raw {
			w.tasks.Go(func() error {
				r := data.Open(w.ctx)
				defer r.Close()
				return w.encode(o, name, data, r)
			})
			continue
		}
		w.noteMove(data, name, int64(len(header)))
		if err := w.putLarge(name, header, data); err != nil {
			return named(name, err)
		}
	}
	return nil
}

func (w *Writer) writeSmall(o output, first, count int64, arrays jobs.Output) error {
	size := arrays.Size()
	data := make([]byte, count*size)
	err := arrays.ReadInto(w.ctx, data)
	for nth := int64(0); nth < count && err == nil; nth++ {
		err = w.encode(o, w.layout.fileOf(o, first+nth), arrays, bytes.NewReader(data[nth*size:][:size]))
	}
	return err
}

func (w *Writer) encode(o output, name string, like jobs.Output, data io.Reader) error {
	return named(name, w.stage.create(name, func(f *os.File) error {
		return buffered(f, func(out io.Writer) error {
			return arrayfile.Write(out, o.Format, like.Array, w.layout.meta.Fields[o.Name], data)
		})
	}))
}

// putLarge makes a worker's own file the output where it can, and else starts a copy.
func (w *Writer) putLarge(name string, header []byte, data jobs.Output) error {
	offset := int64(len(header))
	if w.inPlace && data.Link(w.stage.path(name), offset) {
		if w.stage.adopt(name, header) == nil {
			return nil
		}
		// It may be another user's.
		if err := os.Remove(w.stage.path(name)); err != nil {
			return err
		}
	}
	err := w.stage.begin(name, header, data.Size())
	if err == nil {
		w.copyInto(name, offset, data, data.Size())
	}
	return err
}

func named(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// buffered turns a small file into one write.
func buffered(w io.Writer, write func(io.Writer) error) error {
	b := buffers.Get().(*bufio.Writer)
	defer buffers.Put(b)
	b.Reset(struct{ io.Writer }{w}) // a file's own ReadFrom would bypass the buffer
	if err := write(b); err != nil {
		return err
	}
	return b.Flush()
}
