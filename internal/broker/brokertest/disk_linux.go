package brokertest

import (
	"bytes"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// OnSmallDisk runs test with a folder that is a tmpfs of 64 MiB. To mount that
// without privileges, it runs the calling test again in namespaces of its own.
func OnSmallDisk(t *testing.T, test func(dir string)) {
	t.Parallel()
	if dir := os.Getenv("SMALL_DISK"); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"); err != nil {
			t.Skipf("cannot mount a tmpfs: %v", err)
		}
		test(dir)
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "SMALL_DISK="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	switch out, err := cmd.CombinedOutput(); {
	case cmd.Process == nil || bytes.Contains(out, []byte("--- SKIP")):
		t.Skipf("this system allows no private mounts: %v\n%s", err, out)
	case err != nil:
		t.Fatalf("%v\n%s", err, out)
	}
}
