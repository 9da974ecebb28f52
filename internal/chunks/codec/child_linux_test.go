package codec

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clfleet/clfleet/internal/must"
)

// resetChildren ends them all, and has them count as failed at that time.
func resetChildren(failedAt time.Time) {
	for i := range children {
		c := &children[i]
		c.mu.Lock()
		c.stop()
		c.failedAt = failedAt
		c.mu.Unlock()
	}
}

// startChild returns the first child, which has inflated a chunk.
func startChild(t *testing.T) *child {
	t.Helper()
	resetChildren(time.Time{})
	t.Cleanup(func() { resetChildren(time.Time{}) })
	got := make([]byte, 3)
	if _, ok := inflateInChild(zlibWrapper, got, deflated([]byte("abc"))); !ok || string(got) != "abc" {
		t.Fatalf("a child gave %q; is libdeflate.so.0 installed?", got)
	}
	return &children[0]
}

func TestWritersChunksDecodeWithoutAChild(t *testing.T) {
	resetChildren(time.Now().Add(time.Hour))
	defer resetChildren(time.Time{})
	decodeSamples(t)
}

func TestChildrenServeManyCallers(t *testing.T) {
	startChild(t)
	var callers sync.WaitGroup
	for caller := range 2*len(children) + 1 {
		callers.Go(func() {
			want := bytes.Repeat([]byte{byte(caller)}, 1000+caller)
			stream, dst := deflated(want), make([]byte, len(want))
			for range 500 {
				clear(dst)
				if _, ok := inflateInChild(zlibWrapper, dst, stream); !ok || !bytes.Equal(dst, want) {
					t.Errorf("caller %d did not get its bytes from a child", caller)
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestAChildTakesWhatWritersMake(t *testing.T) {
	startChild(t)
	for i, s := range samples(t) {
		w, ok := map[string]wrapper{"zlib": zlibWrapper, "gzip": gzipWrapper}[s.outermost()]
		if !ok {
			continue
		}
		if _, ok := inflateInChild(w, make([]byte, 1<<20), s.Stored); !ok {
			t.Errorf("%d %s was rejected", i, s.Name)
		}
	}
}

func TestAChildOutlivesADamagedChunk(t *testing.T) {
	c := startChild(t)
	cmd, stream := c.cmd, deflated([]byte("abc"))
	stream[len(stream)-1]++
	if _, err := Decode(make([]byte, 3), stream, []Codec{Zlib()}); !errors.Is(err, errChecksum) || c.cmd != cmd {
		t.Errorf("got the error %v, and the child %v", err, c.cmd)
	}
}

func TestALargerChunkGetsALargerSlot(t *testing.T) {
	startChild(t)
	if _, ok := inflateInChild(zlibWrapper, make([]byte, leastSlotSize), deflated([]byte("abc"))); !ok {
		t.Error("no child took it")
	}
}

func TestADeadChildLosesNothingAndIsReplaced(t *testing.T) {
	c := startChild(t)
	must.Succeed(t, c.cmd.Process.Kill())
	for _, wantChild := range []bool{false, true} {
		dst := make([]byte, 4)
		if _, err := Decode(dst, deflated([]byte("acbd")), []Codec{Shuffle(2), Zlib()}); err != nil || string(dst) != "abcd" {
			t.Fatalf("got %q and %v", dst, err)
		}
		if running := c.cmd != nil; running != wantChild {
			t.Errorf("a child runs: %v, want %v", running, wantChild)
		}
		c.failedAt = c.failedAt.Add(-retryDelay)
	}
}

func TestGoInflatesWhereTheLibraryDoesNotLoad(t *testing.T) {
	c, folder := startChild(t), t.TempDir()
	must.Succeed(t, os.WriteFile(folder+"/libdeflate.so.0", []byte("not a library"), 0o600))
	t.Setenv("LD_LIBRARY_PATH", folder)
	resetChildren(time.Time{})
	dst := make([]byte, 3)
	if _, err := Decode(dst, deflated([]byte("abc")), []Codec{Zlib()}); err != nil || string(dst) != "abc" || c.cmd != nil {
		t.Errorf("got %q, the error %v and the child %v", dst, err, c.cmd)
	}
}

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	must.Eventually(t, "the child has exited", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestAnIdleChildEnds(t *testing.T) {
	c := startChild(t)
	pid := c.cmd.Process.Pid
	c.idle.Reset(0)
	awaitExit(t, pid)
}

// The system closes the socket when the parent dies, however it does.
func TestAChildEndsWithItsSocket(t *testing.T) {
	c := startChild(t)
	c.idle.Stop()
	must.Succeed(t, c.socket.Close())
	awaitExit(t, c.cmd.Process.Pid)
}

func TestEveryThreadOfAChildIsConfined(t *testing.T) {
	folder := fmt.Sprintf("/proc/%d/task/", startChild(t).cmd.Process.Pid)
	threads, err := os.ReadDir(folder)
	must.Succeed(t, err)
	for _, thread := range threads {
		if status, err := os.ReadFile(folder + thread.Name() + "/status"); err != nil || !bytes.Contains(status, []byte("Seccomp:\t2")) {
			t.Errorf("thread %s has no filter: %v\n%s", thread.Name(), err, status)
		}
	}
}

const confinedName = "confined-test"

func init() {
	if os.Args[0] != confinedName {
		return
	}
	if err := confine(); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	_, open := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	_, socket := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	fmt.Print(open, "; ", socket, "; ", unix.Kill(os.Getpid(), 0))
	// The runtime must still be able to start threads, and to collect.
	var locked sync.WaitGroup
	for range 8 {
		locked.Add(1)
		go func() {
			runtime.LockOSThread()
			locked.Done()
			select {}
		}()
	}
	locked.Wait()
	runtime.GC()
	time.Sleep(time.Millisecond) // timers make system calls of their own
	os.Exit(0)
}

func TestConfinementLeavesNoFilesSocketsOrSignals(t *testing.T) {
	out, err := (&exec.Cmd{Path: "/proc/self/exe", Args: []string{confinedName}}).CombinedOutput()
	if want := fmt.Sprint(unix.ENOSYS, "; ", unix.ENOSYS, "; ", unix.ENOSYS); err != nil || string(out) != want {
		t.Errorf("got %s and %v, want %s", out, err, want)
	}
}
