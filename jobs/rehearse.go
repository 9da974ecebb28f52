package jobs

import (
	"context"
	"io"
	"os"
)

// rehearse returns the error that an upload would find in the inputs, before another run is deleted
// to make room for them. A Source without parts can be read only once, so it is copied to a temporary file.
func (u upload) rehearse(ctx context.Context) error {
	for i, src := range u.layout.sources {
		var err error
		switch _, inMemory := src.(arrays); {
		case src == nil || inMemory:
		case u.layout.parts[i] != nil:
			_, _, err = u.input(ctx, i)
		default:
			err = u.layout.copyInput(i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copied is a Source whose data has been read into a file.
type copied struct {
	Source
	file *os.File
	size int64
}

func (c copied) WriteTo(w io.Writer) (int64, error) {
	return io.Copy(w, io.NewSectionReader(c.file, 0, c.size))
}

func (l *layout) copyInput(i int) error {
	file, err := os.CreateTemp("", "clfleet-input-")
	if err != nil {
		return err
	}
	src, size := l.sources[i], l.root.Columns[i].Size()
	l.sources[i] = copied{src, file, size}
	return l.write(file, i, size, src.WriteTo)
}

func (l *layout) dropCopies() {
	for _, src := range l.sources {
		if c, ok := src.(copied); ok {
			_ = c.file.Close() // nothing reads it again
			_ = os.Remove(c.file.Name())
		}
	}
}
