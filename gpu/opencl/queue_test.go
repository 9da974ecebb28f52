package opencl_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

func TestEventsOrderWorkAcrossQueues(t *testing.T) {
	t.Run("as the driver likes", func(t *testing.T) { testEvents(t, func(*opencl.Adapter) {}) })
	t.Run("polling", func(t *testing.T) { testEvents(t, polling) })
}

func polling(a *opencl.Adapter) { a.BlockingWait = false }

func testEvents(t *testing.T, adapt func(*opencl.Adapter)) {
	r := newRig(t, opencl.Options{})
	r.Adapt(adapt)
	k, y := r.kernel("scale"), upload[int32](r, 1)
	other := must.Get(r.NewQueue(opencl.QueueProperties{OutOfOrder: true, Profiling: true, Priority: opencl.PriorityHigh}))
	gate := r.stall(r.q)
	var filled, scaled *opencl.Event
	must.Do(r.q.Fill(y.Buffer, []byte{5, 0, 0, 0}, 0, 4, opencl.Sync{Event: &filled}))
	must.Do(other.Launch(k, opencl.Global(1), []opencl.Arg{y.Arg(), y.Arg(), opencl.Scalar[int32](3)},
		opencl.Sync{After: []*opencl.Event{nil, filled}, Event: &scaled}))

	cause := errors.New("enough")
	ctx, cancel := context.WithTimeoutCause(r.ctx, 40*time.Millisecond, cause)
	defer cancel()
	wantError(t, scaled.Wait(ctx), cause)
	wantError(t, other.Finish(ctx), cause)
	if must.Get(other.Done()) || must.Get(scaled.Done()) || scaled.Running() {
		t.Error("the launch did not wait for its event")
	}

	must.Do(gate.Complete())
	must.Do(scaled.Wait(r.ctx))
	expect(r, y, 15)
	if times := must.Get(scaled.Times()); times.Started < times.Queued || times.Duration() <= 0 || !scaled.Running() {
		t.Errorf("times: %+v", times)
	}

	for range 2 {
		gate.Release()
		filled.Release()
		scaled.Release()
	}
	if h := r.Handles(); h.Events != 0 {
		t.Errorf("handles: %+v", h)
	}
	wantError(t, r.q.Marker(opencl.Sync{After: []*opencl.Event{filled}}), opencl.ErrReleased)
}

func TestReleasedQueueSaysSo(t *testing.T) {
	r := newRig(t, opencl.Options{})
	r.q.Release()
	r.q.Release()
	_, err := r.q.Done()
	wantError(t, err, opencl.ErrReleased)
	wantError(t, r.q.Marker(opencl.Sync{}), opencl.ErrReleased)
}

func TestCloseDoesNotWaitForAUserEvent(t *testing.T) {
	r := newRig(t, opencl.Options{})
	r.stall(r.q)
	must.Do(r.Close())
	wantError(t, r.q.Finish(r.ctx), opencl.ErrReleased)
}

func TestHostMemoryLivesUntilItsTransferEnds(t *testing.T) {
	r := newRig(t, opencl.Options{})
	y := must.Get(opencl.Alloc[byte](r.ctx, r.q, 1<<16, opencl.MemOptions{}))
	gate := r.stall(r.q)
	data := make([]byte, y.Len())
	alive := weak.Make(&data[0])
	must.Do(r.q.Write(y.Buffer, 0, data, opencl.Sync{}))
	runtime.GC()
	if alive.Value() == nil {
		t.Error("the memory was collected under a pending write")
	}
	must.Do(gate.Complete())
	must.Do(r.q.Finish(r.ctx))
	runtime.GC()
	if alive.Value() != nil {
		t.Error("the queue still holds the memory")
	}
}

func TestReleasingABusyQueueLosesNoWork(t *testing.T) {
	r := newRig(t, opencl.Options{})
	y, q := upload[byte](r, 0), must.Get(r.NewQueue(opencl.QueueProperties{}))
	gate := r.stall(q)
	must.Do(q.Fill(y.Buffer, []byte{9}, 0, 1, opencl.Sync{}))
	q.Release()
	must.Do(gate.Complete())
	must.Do(r.Synchronize(r.ctx))
	expect(r, y, 9)
}

func TestGoroutinesShareAKernel(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k, x := r.kernel("scale"), upload[int32](r, 1, 2)
	var group sync.WaitGroup
	for g := range int32(8) {
		group.Go(func() {
			q := must.Get(r.NewQueue(opencl.QueueProperties{OutOfOrder: g%2 == 0}))
			defer q.Release()
			for i := range int32(50) {
				y, a := must.Get(opencl.Alloc[int32](r.ctx, q, 2, opencl.MemOptions{})), 100*g+i
				must.Do(q.Launch(k, opencl.Global(2), []opencl.Arg{y.Arg(), x.Arg(), opencl.Scalar(a)}, opencl.Sync{}))
				if got := must.Get(y.Read(r.ctx, q)); !slices.Equal(got, []int32{a, 2 * a}) {
					t.Errorf("times %d gave %v", a, got)
				}
				y.Release()
			}
		})
	}
	group.Wait()
	if h := r.Handles(); h.Queues != 1 || h.Events != 0 || h.Buffers > 9 {
		t.Errorf("handles: %+v", h)
	}
}

func TestEveryKindOfArgument(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k, y := r.kernel("mixed"), upload[float32](r, 0, 0, 0, 0)
	v := opencl.Bytes(opencl.AsBytes([]float32{0, 0, 0, 10}))
	must.Do(r.launch(k, 4, y.Arg(), opencl.Arg{}, opencl.Local(16), v))
	expect(r, y, 13, 12, 11, 10)
	must.Do(r.launch(k, 4, y.Arg(), upload[float32](r, 100).Arg(), opencl.Local(16), v))
	expect(r, y, 113, 112, 111, 110)

	wantText(t, r.launch(k, 4, y.Arg()), "kernel mixed: takes 4 arguments, got 1: (y, maybe, scratch, v)")
	wantText(t, r.launch(k, 4, opencl.Scalar[int64](1), y.Arg(), opencl.Local(16), v), "argument 1 (float* y): cannot take a value")
	wantText(t, r.launch(k, 4, y.Arg(), y.Arg(), opencl.Local(16), opencl.Scalar[float32](1)), "float4 v", "CL_INVALID_ARG_SIZE")
	wantText(t, r.launch(k, 4, y.Arg(), y.Arg(), opencl.Local(16), opencl.Bytes(nil)), "float4 v")
	wantText(t, r.launch(k, 4, y.Arg(), y.Arg(), opencl.Local(1<<30), v), "local memory")
	y.Release()
	wantError(t, r.launch(k, 4, y.Arg(), opencl.Arg{}, opencl.Local(16), v), opencl.ErrReleased)
}

func TestRanges(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k, y := r.kernel("sizes"), upload[int32](r, 0, 0, 0)
	launch := func(items opencl.Range) error { return r.q.Launch(k, items, []opencl.Arg{y.Arg()}, opencl.Sync{}) }
	must.Do(launch(opencl.Global(8, 0)))
	expect(r, y, 0, 0, 0)
	must.Do(launch(opencl.Range{Dims: 2, Global: [3]int{48, 20}, Offset: [3]int{0, 5}}))
	local := k.LocalSize(48, 20)
	expect(r, y, int32(local[0]), int32(local[1]), 5)

	wantText(t, launch(opencl.Range{Dims: 1, Global: [3]int{757}, Local: [3]int{8}}), "757", "8")
	wantText(t, launch(opencl.Range{Dims: 2, Global: [3]int{512, 512}, Local: [3]int{512, 512}}), "got 262144")
	wantText(t, launch(opencl.Global()), "1 to 3 dimensions")
	wantText(t, launch(opencl.Global(-1)), "negative")
}
