package child

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// dieIfDoomed ends a child for each file that is named for a signal in its working folder.
func dieIfDoomed() {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGABRT} {
		if os.Args[0] == childName && os.Remove(strconv.Itoa(int(signal))) == nil {
			_ = syscall.Kill(os.Getpid(), signal)
			_ = syscall.Pause()
		}
	}
}

func doomed(t *testing.T, signals ...syscall.Signal) Confinement {
	dir := t.TempDir()
	for _, signal := range signals {
		must.Succeed(t, os.WriteFile(dir+"/"+strconv.Itoa(int(signal)), nil, 0o600))
	}
	return Confinement{Dir: dir}
}

func TestAChildThatIsKilledAsItStartsIsStartedAgain(t *testing.T) {
	p, err := Start[int, int, int](t.Context(), doomed(t, syscall.SIGKILL, syscall.SIGTERM), []string{"cpu"}, 1)
	must.Succeed(t, err)
	p.Close()
	if devices, err := Discover[int, int, int](t.Context(), doomed(t, syscall.SIGKILL), []string{"cpu"}); len(devices) == 0 {
		t.Errorf("no device was found: %v", err)
	}
	if _, err := Discover[int, int, int](t.Context(), doomed(t, syscall.SIGABRT), []string{"cpu"}); !errors.Is(err, ErrCrashed) {
		t.Errorf("a child that crashed by itself gave %v", err)
	}
}
