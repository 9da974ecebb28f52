package sandbox

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Self names this program's file, even after an upgrade has replaced it.
const Self = "/proc/self/exe"

// Version is the kernel's Landlock ABI, or 0 where it has none.
func Version() int {
	version, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	return version
}

// Enter starts this program again, confined, with the given arguments. It may
// write under dir, and read extra besides the system's files. Enter returns only
// on failure.
//
// Landlock binds one thread and a Go program has several, hence the exec: the
// new program descends from the bound thread alone.
func Enter(dir string, extra, args []string) error {
	runtime.LockOSThread()
	// A core dump would put jobs' data on disk, and delay the report of a crash.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return os.NewSyscallError("setrlimit", err)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if err := restrict(dir, extra); err != nil {
		return fmt.Errorf("confining the executor with Landlock: %w", err)
	}
	return os.NewSyscallError("execve", unix.Exec(Self, args, os.Environ()))
}

func restrict(dir string, extra []string) error {
	cache := landlock.RWDirs(dir)
	// PoCL moves files between its folders. The first ABI cannot allow that,
	// and asking would turn Landlock off altogether.
	if Version() > 1 {
		cache = cache.WithRefer()
	}
	rules := []landlock.Rule{cache}
	drivers := readRegistry()
	for _, dir := range drivers.dirs {
		rules = append(rules, landlock.PathAccess(ll.AccessFSReadDir, dir))
	}
	for _, path := range slices.Concat(readable(drivers), extra, []string{Self}) {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			continue
		case info.IsDir():
			rules = append(rules, landlock.RODirs(path))
		default:
			rules = append(rules, landlock.ROFiles(path))
		}
	}
	for _, path := range expand(devices...) {
		rules = append(rules, landlock.RWFiles(path).WithIoctlDev())
		if isDir(path) {
			rules = append(rules, landlock.RODirs(path))
		}
	}
	ruleset, flags, err := landlock.V11.BestEffort().NewRulesetFD(rules...)
	if err != nil || ruleset < 0 {
		return err
	}
	return ll.LandlockRestrictSelf(ruleset, flags)
}
