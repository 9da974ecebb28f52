package printout

import (
	"os"

	"github.com/ebitengine/purego"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// Start takes over standard output or error for the rest of the process's life.
func Start(stream *os.File) (*Capture, error) {
	// Some drivers print through C's buffered stdout.
	fflush, err := purego.Dlsym(purego.RTLD_DEFAULT, "fflush")
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	// Fd makes that end blocking, as a driver expects.
	if err := unix.Dup3(int(writer.Fd()), int(stream.Fd()), 0); err != nil {
		return nil, os.NewSyscallError("dup3", err)
	}
	pipe, err := reader.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &Capture{turn: semaphore.NewWeighted(1)}
	buffer := make([]byte, 32<<10)
	// read reports whether there may be more. It reads under the lock, so that no
	// text is ever between the pipe and c.
	read := func(fd uintptr) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		n, _ := unix.Read(int(fd), buffer)
		c.text.Append(Text{Kept: buffer[:max(n, 0)]})
		return n > 0
	}
	c.drain = func() {
		purego.SyscallN(fflush, 0)
		_ = pipe.Control(func(fd uintptr) {
			// A pipe holds at most 1 MiB. Going on would chase a kernel that is still printing.
			for range 1 << 20 / len(buffer) {
				if !read(fd) {
					break
				}
			}
		})
	}
	go func() {
		_ = pipe.Read(func(fd uintptr) bool { // never ends
			for read(fd) {
				continue
			}
			return false
		})
	}()
	return c, nil
}
