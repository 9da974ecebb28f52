package arrayfile

import (
	"bytes"
	"io"
	"os"

	"github.com/clfleet/clfleet/internal/arrayfile/internal/libhdf5"
	"github.com/clfleet/clfleet/internal/chunks"
)

// These let the readers that make no map of chunks yet give their array as one chunk.

type source interface {
	read(w io.Writer, file *os.File, nth int) error
}

const maxDecodedBytes = chunks.MaxChunkBytes

var errChanged = chunks.ErrChanged

func readHDF5(f *File, file *os.File) error {
	return f.adapt(oldreadHDF5(f, file, f.file.Version.Size))
}
func isHDF5(*os.File) bool { return false }

func (f *File) adapt(src source, err error) error {
	if err != nil {
		return err
	}
	if u, ok := src.(spans); ok && len(u) == 1 {
		f.array = chunks.Whole(chunks.Raw(f.name(), &f.file, u[0].offset, f.Shape, f.from))
		return nil
	}
	f.array = chunks.Whole(&chunks.Grid{Name: f.name(), Shape: f.Shape, Chunk: f.Shape, Type: f.from, Produce: func(dst []byte, _ []int) error {
		return f.file.Use(func(file *os.File) error {
			w := bytes.NewBuffer(dst[:0])
			for nth := range len(f.cuts) + 1 {
				if err := src.read(w, file, nth); err != nil {
					return err
				}
			}
			return nil
		})
	}})
	return nil
}

type spans []span

func (f *File) storedIn(s []span) source { return spans(s) }

func (u spans) read(w io.Writer, file *os.File, _ int) error {
	for _, s := range u {
		if _, err := io.CopyN(w, io.NewSectionReader(file, s.offset, s.size), s.size); err != nil {
			return err
		}
	}
	return nil
}

// span is a range of a file that has stored elements, from the byte start of them on.
type span struct{ start, offset, size int64 }

// appendSpan adds the next range, which it joins to the last where it follows on.
func appendSpan(spans []span, offset, size int64) []span {
	if spans == nil {
		return []span{{0, offset, size}}
	}
	last := &spans[len(spans)-1]
	if last.offset+last.size == offset {
		last.size += size
		return spans
	}
	return append(spans, span{last.start + last.size, offset, size})
}

func listHDF5(path string) ([]string, error) {
	hdf5, err := libhdf5.Open(path)
	if err != nil {
		return nil, err
	}
	defer hdf5.Close()
	return hdf5.Datasets()
}
