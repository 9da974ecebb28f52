package native

import (
	"errors"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Open loads the first of the named libraries that loads.
func Open(names ...string) (Library, error) {
	var errs []error
	for _, name := range names {
		lib, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
		if err == nil {
			return Library(lib), nil
		}
		errs = append(errs, err)
	}
	return 0, errors.Join(errs...)
}

// Symbol returns the address of a function, or 0 if the library lacks it.
func (l Library) Symbol(name string) uintptr {
	addr, _ := purego.Dlsym(uintptr(l), name)
	return addr
}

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
