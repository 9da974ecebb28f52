package codec

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

// libdeflate is several times as fast as Go's inflaters. It is C, and reads bytes that
// anyone may have made, so it runs in confined children: this same program, caught before
// main. There is one for each caller at a time, and it ends when its socket is closed.

const (
	childName = "clfleet-inflate"
	socketFD  = 3
	slotFD    = 4

	idleTime   = 10 * time.Second // after which a child is ended
	replyTime  = 30 * time.Second // after which it counts as hung
	retryDelay = 5 * time.Second  // before one that failed is replaced

	leastSlotSize = 64 << 20 // of which only the pages in use take memory
)

// A request asks for a stream to be inflated. The slot starts with room for the
// output, and the stream follows. The reply is the output's size, or rejected.
type request struct {
	wrapper          wrapper
	room, streamSize int
}

const rejected = -1

func bytesOf[T request | int](message *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(message)), unsafe.Sizeof(*message))
}

// A child is such a process, as its parent sees it.
type child struct {
	mu       sync.Mutex // is held for a whole call, and guards the rest
	cmd      *exec.Cmd  // nil if none runs
	socket   *os.File
	slot     []byte // memory that both have mapped
	idle     *time.Timer
	failedAt time.Time
}

var children = make([]child, runtime.GOMAXPROCS(0))

// lockChild takes the first that is free, so that no more are started than are needed.
func lockChild() *child {
	for i := range children {
		if children[i].mu.TryLock() {
			return &children[i]
		}
	}
	c := &children[rand.N(len(children))]
	c.mu.Lock()
	return c
}

// inflateInChild reports whether libdeflate has inflated the stream into dst, and to how many bytes.
func inflateInChild(w wrapper, dst, src []byte) (n int, ok bool) {
	c := lockChild()
	defer c.mu.Unlock()
	if time.Since(c.failedAt) < retryDelay {
		return 0, false
	}
	n, err := c.call(request{w, len(dst), len(src)}, src)
	if err != nil {
		c.stop()
		c.failedAt = time.Now()
		return 0, false
	}
	if n < 0 || n > len(dst) {
		return 0, false
	}
	return copy(dst, c.slot[:n]), true
}

func (c *child) call(r request, src []byte) (n int, err error) {
	if size := r.room + r.streamSize; c.cmd == nil || size > len(c.slot) {
		c.stop()
		if err := c.start(max(1<<bits.Len(uint(size)), leastSlotSize)); err != nil {
			return 0, err
		}
	}
	defer c.idle.Reset(idleTime)
	copy(c.slot[r.room:], src)
	if _, err := c.socket.Write(bytesOf(&r)); err != nil {
		return 0, err
	}
	_, err = c.socket.Read(bytesOf(&n))
	return n, err
}

// start leaves what it has made for stop to free, also if it fails.
func (c *child) start(slotSize int) error {
	fd, err := unix.MemfdCreate(childName, unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	memory := os.NewFile(uintptr(fd), "slot")
	defer memory.Close()
	if err := memory.Truncate(int64(slotSize)); err != nil {
		return err
	}
	if c.slot, err = unix.Mmap(fd, 0, slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	// The sockets block, since a busy program polls the network only every 10 ms.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	c.socket = os.NewFile(uintptr(pair[0]), "socket")
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	defer theirs.Close()
	timeout := unix.NsecToTimeval(int64(replyTime))
	err = errors.Join(
		unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout))
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe",
		Args: []string{childName},
		// With a spare processor, Go starts no thread when a call takes a while.
		Env:         append(sharedlib.Variables(), "GOMAXPROCS=2"),
		ExtraFiles:  []*os.File{theirs, memory},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true}, // which keeps the terminal's Ctrl-C away
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.cmd = cmd
	c.idle = time.AfterFunc(idleTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.stop()
	})
	return nil
}

// stop ignores errors, since it is also what follows one.
func (c *child) stop() {
	if c.cmd != nil {
		c.idle.Stop()
		_ = c.cmd.Process.Kill()
		_ = c.cmd.Wait()
	}
	_ = c.socket.Close()
	_ = unix.Munmap(c.slot)
	c.cmd, c.socket, c.slot = nil, nil, nil
}
