package files

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// Large transfers go straight between memory and the disk. That spares a copy,
// and the fresh pages of the system's cache, which cost several times as much.
const (
	// Page is the alignment that such a transfer needs: of its memory, offset and size.
	Page = 4096
	// leastDirect is the smallest one that is worth waiting for the disk.
	leastDirect = 256 << 10
	bufferSize  = 4 << 20
)

// A Buffer is pooled memory that starts on a Page.
type Buffer struct{ Bytes []byte }

var buffers = sync.Pool{New: func() any {
	b := make([]byte, bufferSize+Page)
	return &Buffer{b[(Page-misalignment(b))%Page:][:bufferSize]}
}}

// NewBuffer returns a buffer of a few MiB, which may hold earlier data.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Release gives the buffer back.
func (b *Buffer) Release() { buffers.Put(b) }

func misalignment(p []byte) int { return int(uintptr(unsafe.Pointer(unsafe.SliceData(p))) % Page) }

// directPart is how much of the start of p can be transferred directly at an offset.
func directPart(p []byte, offset int64) int {
	if len(p) < leastDirect || offset%Page != 0 || misalignment(p) != 0 {
		return 0
	}
	return len(p) - len(p)%Page
}

// transfer reads or writes p: directly as far as that works, and the rest through the cache.
func transfer(file *os.File, call func([]byte, int64) (int, error), p []byte, offset int64) error {
	if n := directPart(p, offset); n > 0 && setDirect(file, true) == nil {
		done, err := call(p[:n], offset)
		if errors.Is(err, syscall.EINVAL) { // this file system wants another alignment
			err = nil
		}
		if err := errors.Join(err, setDirect(file, false)); err != nil {
			return err
		}
		p, offset = p[done:], offset+int64(done)
	}
	_, err := call(p, offset)
	return err
}

func readDirectly(file *os.File, p []byte, offset int64) error {
	return transfer(file, file.ReadAt, p, offset)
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

func (w *DirectWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		var err error
		n := directPart(rest, w.offset)
		if w.used == 0 && n >= bufferSize/4 {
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
	if within := w.offset % Page; within != 0 {
		room = room[:Page-within]
	}
	n := copy(room[w.used:], p)
	w.used += n
	if w.used < len(room) {
		return n, nil
	}
	w.used = 0
	return n, w.write(room)
}

func (w *DirectWriter) write(p []byte) error {
	offset := w.offset
	w.offset += int64(len(p))
	return transfer(w.file, w.file.WriteAt, p, offset)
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
