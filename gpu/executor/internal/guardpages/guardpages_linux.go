//go:build amd64 || arm64

package guardpages

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Go keeps its heap in the lower half of 128 TiB, which leaves the upper.
	mostSpace  = 60 << 40
	leastSpace = 4 << 40
	mapFlags   = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	hugePage   = 2 << 20
)

// A fault happens on one of the driver's threads, where no Go code can run. So
// the handler is a few lines of assembly, which read these variables. It passes
// on a fault outside the space. For one inside, it writes the address of its
// siginfo to a pipe, and sleeps until serve has cleared the signal's number there.
//
//nolint:unused // the linter does not read assembly
var (
	handler               uintptr // set by the assembly
	spaceStart, spaceSize uintptr
	faultPipe             uintptr
	previous              sigaction
)

// Flags of a sigaction.
const (
	withInfo     = 0x4
	onStack      = 0x8000000
	resetHandler = 0x80000000
)

// sigaction is the kernel's struct of that name.
type sigaction struct{ handler, flags, restorer, mask uintptr }

// siginfo is the start of the kernel's struct of that name, for SIGSEGV.
type siginfo struct {
	signal  atomic.Int32
	_       [3]int32
	address uintptr
}

// Start reserves the space, once for the life of the process. It fails where
// address space is limited, as by ulimit -v.
func Start() error { return start() }

var start = sync.OnceValue(func() (err error) {
	var bytes []byte
	for size := mostSpace; size >= leastSpace && bytes == nil; size /= 2 {
		bytes, err = unix.Mmap(-1, 0, size, unix.PROT_READ, mapFlags)
	}
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	space.bytes = bytes
	spaceStart, spaceSize = uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes))
	faultPipe = uintptr(pipe[1])
	go serve(os.NewFile(uintptr(pipe[0]), "faults"))

	swapAction(nil, &previous)
	ours := previous
	ours.handler = handler
	ours.flags = ours.flags&^resetHandler | onStack | withInfo // the previous one may be a driver's
	swapAction(&ours, nil)
	return nil
})

func swapAction(set, old *sigaction) {
	const maskBytes = 8
	// This fails only for a bad signal or pointer.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGSEGV), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), maskBytes, 0, 0)
}

// serve answers the threads that have faulted.
func serve(faults *os.File) {
	const futexWakePrivate = 129
	for {
		var info *siginfo
		if _, err := io.ReadFull(faults, unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info))); err != nil {
			return
		}
		if !absorb(int64(info.address - spaceStart)) {
			swapAction(&previous, nil) // the write is tried again, and ends the process
		}
		info.signal.Store(0)
		_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(info)), futexWakePrivate, 1)
	}
}

func open(window []byte) error {
	if err := unix.Mprotect(window, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return os.NewSyscallError("mprotect", err)
	}
	if len(window) >= hugePage {
		_ = unix.Madvise(window, unix.MADV_HUGEPAGE) // only a hint
	}
	return nil
}

func wipe(zone []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&zone[0]), uintptr(len(zone)), unix.PROT_READ, mapFlags|unix.MAP_FIXED)
	return err
}
