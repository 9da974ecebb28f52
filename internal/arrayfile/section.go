package arrayfile

import (
	"context"
	"io"
	"runtime"
	"slices"

	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/scratch"
	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/internal/inorder"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Range returns where a file has just what WriteTo writes, with nothing to decode or convert, if one has.
func (f *File) Range() (_ chunks.Location, ok bool) {
	if f.plain == nil {
		return chunks.Location{}, false
	}
	return *f.plain, true
}

// Mapped reports whether another process can read the array, from its Stack.
func (f *File) Mapped() bool { return f.held == nil && !f.array.Produced() && !f.HasWriter() }

// Stack returns the map of the array. Its shape is Shape, or another with as many elements if it is a Range.
func (f *File) Stack(shape []int, leading int) (_ *chunks.Stack, err error) {
	s := &chunks.Stack{Array: f.array, Leading: leading, Input: f.input.Name, Type: f.input.Type, ElementSize: f.Array().ElementSize()}
	if f.plain != nil {
		s.Array, err = chunks.Whole(chunks.Raw(f.String(), f.plain.File, f.plain.Offset, shape, f.from)).Located()
	}
	return s, err
}

// A Section is consecutive bytes of a File's array, which can be read apart from the rest.
type Section struct {
	file         *File
	stack        *chunks.Stack // whose items are elements; nil where the File is one stream
	first, count int64
	err          error // why it cannot be read
}

// Sections returns all of them, in order. Each has whole chunks, unless that would take too much memory.
func (f *File) Sections() (all []Section) {
	total := f.Array().Len()
	if f.held != nil || f.stream != nil {
		return []Section{{file: f, count: total}}
	}
	stack, err := f.Stack(f.Shape, len(f.Shape))
	if err != nil {
		return []Section{{file: f, count: total, err: err}}
	}
	size := int64(max(stack.ElementSize, f.from.Size))
	for first := int64(0); first < total; {
		start, count := stack.Band(min(first+max(threshold.DecodeSectionBytes/size, 1), total) - 1)
		count = min(start+count-first, chunks.MaxChunkBytes/size)
		all, first = append(all, Section{file: f, stack: stack, first: first, count: count}), first+count
	}
	return all
}

// Size is how many bytes WriteTo writes.
func (s Section) Size() int64 { return s.count * int64(s.file.Array().ElementSize()) }

// WriteTo is File.WriteTo for the section.
func (s Section) WriteTo(w io.Writer) (int64, error) {
	switch f := s.file; {
	case s.err != nil:
		return 0, f.fail(s.err)
	case f.held != nil:
		return f.writeHeld(w)
	case f.stream != nil:
		return f.writeStream(w)
	}
	data := scratch.Borrow(s.Size())
	defer data.Release()
	reading := chunks.Reading{Store: chunks.Files{}}
	reading.Add(data.Bytes, s.stack, s.first, s.count)
	if err := reading.Run(context.Background()); err != nil {
		return 0, err
	}
	if s.stack.Array.Produced() { // a library may have read them
		for _, f := range s.file.membersUnder(s.first, s.count) {
			if f.file.Changed() || slices.ContainsFunc(f.others, (*chunks.File).Changed) {
				return 0, f.fail(chunks.ErrChanged)
			}
		}
	}
	n, err := w.Write(data.Bytes)
	return int64(n), err
}

// WriteTo streams the array to w, with all cores. A value that does not fit the input's
// type is an error that gives its index, and so is any change to the file since Open.
func (f *File) WriteTo(w io.Writer) (int64, error) {
	sections := f.Sections()
	if len(sections) == 1 {
		return sections[0].WriteTo(w)
	}
	cores, largest := int64(runtime.GOMAXPROCS(0)), int64(1)
	for _, s := range sections {
		largest = max(largest, s.Size())
	}
	ordered := inorder.New(w, int(max(1, min(cores, hostmemory.ForDecoding()/largest))))
	for _, s := range sections {
		ordered.Go(func(w io.Writer) error {
			_, err := s.WriteTo(w)
			return err
		})
	}
	if err := ordered.Wait(); err != nil {
		return 0, err
	}
	return f.Array().Size(), nil
}

func (f *File) writeStream(w io.Writer) (written int64, _ error) {
	var writeErr error // is no fault of the file
	err := f.stream(func(r io.Reader) error {
		size, total := int64(f.from.Size), f.Array().Len()
		step := max(threshold.PullBytes/size, 1)
		buffer := scratch.Borrow(min(step, total) * size)
		defer buffer.Release()
		for first := int64(0); first < total && writeErr == nil; first += step {
			data := buffer.Bytes[:min(step, total-first)*size]
			if _, err := io.ReadFull(r, data); err != nil {
				return err
			}
			data, err := f.convert(data, first)
			if err != nil {
				return err
			}
			var n int
			n, writeErr = w.Write(data)
			written += int64(n)
		}
		return writeErr
	})
	if err != nil && writeErr == nil {
		err = f.fail(err)
	}
	return written, err
}

// convert returns stored elements, from the first on, as the input takes them. It leaves data as it is.
func (f *File) convert(data []byte, first int64) ([]byte, error) {
	if f.from.Swaps != nil {
		data = slices.Clone(data)
		f.from.ToLittleEndian(data)
	}
	if f.from.Is(f.input.Type) {
		return data, nil
	}
	converted := make([]byte, len(data)/f.from.Size*f.input.Type.Size())
	if misfit := f.from.CastTo(f.input.Type)(converted, data); misfit != nil {
		return nil, misfit.In(chunks.Unravel(first+int64(misfit.Index), f.Shape), f.input.Name, f.input.Type)
	}
	return converted, nil
}
