package results

import (
	"io"
	"os"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// scratch keeps copies on an output folder's disk, until it is closed.
type scratch struct {
	dir   string
	files []*os.File
}

// copy is a jobs.Copier.
func (s *scratch) copy(from *io.SectionReader) (*io.SectionReader, error) {
	if err := disk.MkdirAll(s.dir); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(s.dir, ".clfleet-copy-")
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, f)
	_ = os.Remove(f.Name()) // where an open file can be, so that a kill leaves nothing
	buffer := files.NewBuffer()
	defer buffer.Release()
	size, err := io.CopyBuffer(io.NewOffsetWriter(f, 0), from, buffer.Bytes)
	return io.NewSectionReader(f, 0, size), err
}

func (s *scratch) close() {
	for _, f := range s.files {
		_ = f.Close()           // nothing in it is needed
		_ = os.Remove(f.Name()) // mostly it has gone
	}
}
