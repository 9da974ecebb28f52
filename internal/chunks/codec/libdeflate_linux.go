package codec

import (
	"errors"
	"io"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/clfleet/clfleet/internal/sharedlib"
)

func init() {
	if len(os.Args) == 1 && os.Args[0] == childName {
		_ = serve() // whatever went wrong, the parent inflates for itself
		os.Exit(1)
	}
}

var sources = map[string]sharedlib.Source{"linux": {Files: []string{"libdeflate.so.0"}}}

type inflater func(state uintptr, src []byte, size int, dst []byte, room int, read, written *int) int32

// serve is the child's whole life.
func serve() error {
	var c struct {
		Allocate func() uintptr `symbol:"libdeflate_alloc_decompressor"`
		Zlib     inflater       `symbol:"libdeflate_zlib_decompress_ex"`
		Gzip     inflater       `symbol:"libdeflate_gzip_decompress_ex"`
	}
	if err := sharedlib.Load("libdeflate", sources, &c); err != nil {
		return err
	}
	inflate := [...]inflater{zlibWrapper: c.Zlib, gzipWrapper: c.Gzip}
	state := c.Allocate()

	size, err := unix.Seek(slotFD, 0, io.SeekEnd)
	if err != nil {
		return err
	}
	slot, err := unix.Mmap(slotFD, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	socket := os.NewFile(socketFD, "socket")
	if err := confine(); err != nil {
		return err
	}
	var r request
	var read, written int
	for {
		if _, err := socket.Read(bytesOf(&r)); err != nil {
			return err
		}
		src := slot[r.room:][:r.streamSize]
		failure := inflate[r.wrapper](state, src, len(src), slot, r.room, &read, &written)
		if failure != 0 || !r.wrapper.mayEndWith(src[read:]) {
			written = rejected
		}
		if _, err := socket.Write(bytesOf(&written)); err != nil {
			return err
		}
	}
}

// allowedCalls are those that Go's runtime and the C library need for memory, threads and waiting.
var allowedCalls = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_RESTART_SYSCALL,
	unix.SYS_BRK, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE,
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_SCHED_YIELD, unix.SYS_CLOCK_GETTIME,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST,
	unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK,
}

// confine leaves all threads unable to open a file or a socket, to start a program, or to signal one.
func confine() error {
	const (
		load, ifEqual, ifSet, answer  = unix.BPF_LD | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET, unix.BPF_RET
		callAt, machineAt, firstArgAt = 0, 4, 16
		allow, refuse                 = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	)
	machine, ok := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	if !ok {
		return errors.ErrUnsupported
	}
	// Jt and Jf are how many steps to skip if a test is true or false.
	filter := []unix.SockFilter{
		{Code: load, K: machineAt},
		{Code: ifEqual, K: machine, Jt: 1},
		{Code: answer, K: refuse},
		{Code: load, K: callAt},
	}
	for _, call := range allowedCalls {
		filter = append(filter, unix.SockFilter{Code: ifEqual, K: call, Jf: 1}, unix.SockFilter{Code: answer, K: allow})
	}
	filter = append(filter, []unix.SockFilter{
		{Code: ifEqual, K: unix.SYS_CLONE, Jf: 3},
		{Code: load, K: firstArgAt},
		{Code: ifSet, K: unix.CLONE_THREAD, Jf: 1},
		{Code: answer, K: allow},
		{Code: answer, K: refuse},
	}...)

	// A core dump would put jobs' data on disk.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil { // on this thread, to which init is bound
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	failed, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if failed != 0 { // it may be the number of a thread
		return os.NewSyscallError("seccomp", errno)
	}
	return nil
}
