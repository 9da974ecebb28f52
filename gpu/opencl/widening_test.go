package opencl_test

import (
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// On PoCL 5 these launches would end the process, were the second to start before the first has ended.
func TestLaunchesOfGrowingWidthOrNewOffsetsMayOverlap(t *testing.T) {
	if !inChild(t, "POCL_MAX_PTHREAD_COUNT=4") {
		return
	}
	r := newRig(t, opencl.Options{})
	k, other := r.kernel("spin"), must.Get(r.NewQueue(opencl.QueueProperties{}))
	x, y := upload[uint32](r, 1), upload[uint32](r, 1)
	launch := func(q *opencl.Queue, to opencl.Array[uint32], items, offset int, spins uint32) {
		sizes := opencl.Range{Dims: 1, Global: [3]int{items}, Local: [3]int{1}, Offset: [3]int{offset}}
		must.Do(q.Launch(k, sizes, []opencl.Arg{to.Arg(), opencl.Scalar(spins)}, opencl.Sync{}))
	}
	for _, second := range []struct{ items, offset int }{{1, 1}, {2, 0}, {3, 0}, {2, 1}} {
		launch(r.q, x, 1, 0, 50_000_000)
		must.Do(r.q.Flush())
		launch(other, y, second.items, second.offset, 30_000_000)
		must.Do(other.Finish(r.ctx))
		must.Do(r.q.Finish(r.ctx))
	}
	if events := r.Handles().Events; events != 0 {
		t.Errorf("%d events are left", events)
	}
}
