package child

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/panics"
)

// faulty is a backend whose reset panics, in a goroutine that nobody watches.
type faulty struct{ Backend[int, int] }

func (faulty) Reset(context.Context, opencl.ResetLevel) (opencl.ResetReport, error) {
	go writeToNilMap(nil)
	select {}
}

func writeToNilMap(m map[int]int) { m[0]++ }

func init() {
	dieIfDoomed()
	Catch(func(opencl.Device, int, func(string)) (Backend[int, int], error) { return faulty{}, nil })
}

func TestAPanicInTheChildComesWithItsStack(t *testing.T) {
	p, err := Start[int, int, int](t.Context(), Confinement{Dir: t.TempDir()}, []string{"cpu"}, 1)
	must.Succeed(t, err)
	defer p.Close()
	_, err = p.Reset(t.Context(), opencl.ResetFull)
	bug, ok := errors.AsType[*panics.Error](err)
	if !ok || !errors.Is(err, ErrCrashed) {
		t.Fatalf("got %v, want a crash that is a panic", err)
	}
	if bug.Message != "assignment to entry in nil map" || !strings.Contains(bug.Stack, "child.writeToNilMap") {
		t.Errorf("got the panic %q at\n%s", bug.Message, bug.Stack)
	}
}
