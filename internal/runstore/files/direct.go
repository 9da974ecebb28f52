package files

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/threshold"
)

// What will not be read soon goes straight from memory to the disk. That spares a copy,
// and the fresh pages of the system's cache, which cost several times as much.

// BufferSize is that of a Buffer.
const BufferSize = 4 << 20

// A Buffer is pooled memory that starts on a page.
type Buffer struct{ Bytes []byte }

var buffers = sync.Pool{New: func() any {
	b := make([]byte, BufferSize+disk.Page)
	return &Buffer{b[(disk.Page-misalignment(b))%disk.Page:][:BufferSize]}
}}

// NewBuffer returns a buffer of a few MiB, which may hold earlier data.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Release gives the buffer back.
func (b *Buffer) Release() { buffers.Put(b) }

func misalignment(p []byte) int { return int(address(p) % disk.Page) }

// directPart is how much of the start of p can be written directly at an offset.
func directPart(p []byte, offset int64) int {
	if len(p) < threshold.DirectIOBytes || offset%disk.Page != 0 || misalignment(p) != 0 {
		return 0
	}
	return len(p) - len(p)%disk.Page
}

// A DirectWriter writes a file from an offset on. Memory that is aligned like
// the file goes to the disk with no copy, and the rest through a buffer.
type DirectWriter struct {
	file   *os.File
	offset int64
	buffer *Buffer
	used   int
}

// NewDirectWriter returns a writer, which must be closed. Nothing else may use the open file meanwhile.
func NewDirectWriter(file *os.File, offset int64) *DirectWriter {
	return &DirectWriter{file: file, offset: offset}
}

// Reserve finds room for the next size bytes, so that other writers of the file need not wait for this one.
func (w *DirectWriter) Reserve(size int64) {
	if size >= threshold.DirectIOBytes {
		_ = allocate(w.file, w.offset, size) // else the writes find the room, or say that there is none
	}
}

func (w *DirectWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		var err error
		n := directPart(rest, w.offset)
		if w.used == 0 && n >= BufferSize/4 {
			err = w.write(rest[:n])
		} else {
			n, err = w.gather(rest)
		}
		if err != nil {
			return len(p) - len(rest), err
		}
		rest = rest[n:]
	}
	return len(p), nil
}

func (w *DirectWriter) gather(p []byte) (int, error) {
	if w.buffer == nil {
		w.buffer = NewBuffer()
	}
	room := w.buffer.Bytes
	if within := w.offset % disk.Page; within != 0 {
		room = room[:disk.Page-within]
	}
	n := copy(room[w.used:], p)
	w.used += n
	if w.used < len(room) {
		return n, nil
	}
	w.used = 0
	return n, w.write(room)
}

// write writes directly as far as that works, and the rest through the cache.
func (w *DirectWriter) write(p []byte) error {
	if n := directPart(p, w.offset); n > 0 && setDirect(w.file, true) == nil {
		done, err := w.file.WriteAt(p[:n], w.offset)
		if errors.Is(err, syscall.EINVAL) { // this file system wants another alignment
			err = nil
		}
		if err := errors.Join(err, setDirect(w.file, false)); err != nil {
			return err
		}
		p = p[done:]
		w.offset += int64(done)
	}
	_, err := w.file.WriteAt(p, w.offset)
	w.offset += int64(len(p))
	return err
}

// Close writes what is buffered. It neither syncs nor closes the file.
func (w *DirectWriter) Close() error {
	buffer := w.buffer
	if buffer == nil {
		return nil
	}
	defer buffer.Release()
	w.buffer = nil
	return w.write(buffer.Bytes[:w.used])
}
