package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// TestMain lets this program be the confined one, as "confine DIR ADDRESS".
// DIR/cache is its own folder, and ADDRESS is the test's listener.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case "confine":
		fmt.Println(Enter(filepath.Join(os.Args[1], "cache"), nil, append([]string{"confined"}, os.Args[1:]...)))
	case "confined":
		dir := os.Args[1]
		_, read := os.ReadFile(filepath.Join(dir, "token"))
		_, environ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", os.Getppid()))
		_, connect := net.Dial("tcp", os.Args[2])
		for name, err := range map[string]error{
			"read": read, "environ": environ, "connect": connect,
			"write":  os.WriteFile(filepath.Join(dir, "new"), nil, 0o600),
			"cache":  os.WriteFile(filepath.Join(dir, "cache", "new"), nil, 0o600),
			"signal": syscall.Kill(os.Getppid(), 0),
		} {
			if !errors.Is(err, os.ErrPermission) {
				fmt.Println(name)
			}
		}
	default:
		os.Exit(m.Run())
	}
}

func TestConfinedProcessReachesOnlyItsOwnFolder(t *testing.T) {
	dir := t.TempDir()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, os.Mkdir(filepath.Join(dir, "cache"), 0o700), os.WriteFile(filepath.Join(dir, "token"), []byte("hush"), 0o600)); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	out, err := (&exec.Cmd{Path: Self, Args: []string{"confine", dir, listener.Addr().String()}}).Output()
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"cache"}
	for name, since := range map[string]int{"read": 1, "environ": 1, "write": 1, "connect": 4, "signal": 6} {
		if Version() < since {
			want = append(want, name)
		}
	}
	got := strings.Fields(string(out))
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("under Landlock %d it could %q, want %q", Version(), got, want)
	}
}

func TestOnlyTheLibrariesOfALibraryFolderAreReadable(t *testing.T) {
	dir := t.TempDir()
	library, notes := filepath.Join(dir, "libdriver.so.1"), filepath.Join(dir, "notes.txt")
	if err := errors.Join(os.WriteFile(library, nil, 0o600), os.WriteFile(notes, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("LD_LIBRARY_PATH", dir+"::.")
	if paths := readable(); !slices.Contains(paths, library) || slices.Contains(paths, dir) || slices.Contains(paths, notes) || slices.Contains(paths, ".") {
		t.Errorf("readable: %q", paths)
	}
}
