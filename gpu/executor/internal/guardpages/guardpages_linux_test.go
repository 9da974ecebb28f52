package guardpages

import (
	"slices"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestOutOfBoundsWritesAreRecordedAndZonesComeBackClean(t *testing.T) {
	must.Succeed(t, Start())
	z := Reserve(1<<36, 1<<36)
	must.Succeed(t, z.Open(1<<20, 1<<16))
	z.Bytes()[1<<20] = z.Bytes()[1<<30] + 1
	z.Bytes()[1<<35+5] = 7
	if got := z.Faults(); !slices.Equal(got, []int64{1<<35 + 5}) {
		t.Errorf("got the faults %v", got)
	}
	z.Release()

	z = Reserve(Size(), Size())
	defer z.Release()
	if z.Bytes()[1<<20] != 0 || z.Bytes()[1<<35+5] != 0 || Reserve(1, 1) != nil {
		t.Error("the zone has old data, or the space has room beside all of it")
	}
}

func TestOtherFaultsStillReachGo(t *testing.T) {
	must.Succeed(t, Start())
	defer func() {
		if recover() == nil {
			t.Error("a nil pointer gave no panic")
		}
	}()
	t.Log(*slices.Repeat([]*int{nil}, 2)[1])
}
