package native

import (
	"syscall"
	"time"
	"unsafe"
)

// sigaction is the kernel's struct of that name, which we only copy.
type sigaction [4]uint64

func swapAction(sig syscall.Signal, set, old *sigaction) {
	const sigsetBytes = 8
	// This fails only for SIGKILL and SIGSTOP, which have no handler to keep.
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), sigsetBytes, 0, 0)
}

// KeepSignals runs f and then puts back the signal handlers that f replaced.
// PoCL and its LLVM install their own, which would break os/signal and turn a
// nil dereference into a crash. SIGFPE stays theirs: it is how a kernel
// survives dividing by zero, and Go checks its own divisions.
func KeepSignals(f func()) {
	var saved [32]sigaction
	for sig := syscall.Signal(1); int(sig) < len(saved); sig++ {
		swapAction(sig, nil, &saved[sig])
	}
	f()
	for sig := syscall.Signal(1); int(sig) < len(saved); sig++ {
		var now sigaction
		swapAction(sig, nil, &now)
		if now != saved[sig] && sig != syscall.SIGFPE {
			swapAction(sig, &saved[sig], nil)
		}
	}
}

// Nap sleeps for about d. An idle Go runtime rounds time.Sleep up to a
// millisecond, which is longer than many kernels run.
func Nap(d time.Duration) {
	ts := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&ts, nil) // a signal only shortens the nap
}
