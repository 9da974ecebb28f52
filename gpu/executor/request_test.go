package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor/internal/guardpages"
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

func TestRequestsThatCannotRunAreErrors(t *testing.T) {
	e := open(t, Config{})
	for name, req := range map[string]Request{"no plan": {}, "fewer than no jobs": request(squarePlan(t), -1, nil, nil)} {
		if _, err := e.Run(t.Context(), req); err == nil {
			t.Errorf("a request with %s runs", name)
		}
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("too late")
	cancel(cause)
	if _, err := e.Run(ctx, request(squarePlan(t), 1, nil, nil)); !errors.Is(err, cause) {
		t.Errorf("a cancelled request gives %v", err)
	}
}

func TestOnlyAFaultOfTheDeviceIsACrash(t *testing.T) {
	r := &run{ctx: t.Context()}
	for cause, crashed := range map[error]bool{queues.ErrFault: true, opencl.ErrPoisoned: true, ErrCrashed: true, opencl.ErrOutOfMemory: false} {
		if err := r.explain(fmt.Errorf("a step: %w", cause)); !errors.Is(err, cause) || errors.Is(err, ErrCrashed) != crashed {
			t.Errorf("%v gives %v", cause, err)
		}
	}
}

// A kernel on a CPU device can write all that its process reports.
func TestAnAccountThatMakesNoSenseIsRefused(t *testing.T) {
	plan := compile(t, graph.New("range").Buffer("x", "int[2]").Steps(graph.Fill("x = 1")).Output("x = x[0:x[0]]"))
	req, failure := request(plan, 2, nil, nil), &Failure{Code: Invalid}
	layout, err := layOutResults(&req, 1<<20)
	must.Succeed(t, err)
	for _, c := range []struct {
		length int64
		failed []Part
		sense  bool
	}{
		{2, []Part{{First: 1, Count: 1, Failure: failure}}, true},
		{3, nil, false},
		{-1, nil, false},
		{2, []Part{{First: 1, Count: 2, Failure: failure}}, false},
		{2, []Part{{First: 1, Count: 0, Failure: failure}}, false},
		{2, []Part{{First: 1, Count: 1}}, false},
	} {
		block := make([]byte, layout.bytes)
		layout.groups[0].whole().lengths(block, 0)[0] = c.length
		if err := layout.assemble(&windowReply{Result: &Result{Parts: c.failed}}, block, nil); (err == nil) != c.sense {
			t.Errorf("%+v gives %v", c, err)
		}
	}
}

func TestAStepMayFailEveryJob(t *testing.T) {
	plan := compile(t, graph.New("zero").Buffer("zero", "int[1]").Buffer("x", "int[1]").Steps(graph.Fill("x = 1 / zero[0]")).Output("x"))
	wantFailure(t, mustRun(t, open(t, Config{}), request(plan, 3, nil, nil)), Invalid, "division by zero")
}

func TestBatchesWithTheSameSharedInputGoTogether(t *testing.T) {
	const n = threshold.SharedInputBytes / 4
	req := Request{Plan: saxpyPlan(t)}
	var want []float32
	for _, v := range []float32{1, 2, 1, 2, 1} {
		x := graph.ArrayOf(slices.Repeat([]float32{v}, n))
		x.Key = fmt.Sprint("all ", v)
		req.Batches = append(req.Batches, graph.Batch{Count: 1, Inputs: inputs{"x": x, "y": x}})
		want = append(want, slices.Repeat([]float32{3 * v}, n)...)
	}
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		result := mustRun(t, e, req)
		if wantOutput(t, result, 0, want...); result.Launches != 2 {
			t.Errorf("%d launches", result.Launches)
		}
	})
}

func TestOnlyTheJobWithAnArrayPastTheDevicesLimitFails(t *testing.T) {
	e := open(t, Config{})
	e.info.MaxAlloc = 4 * 2000
	result := mustRun(t, e, request(pokePlan(t), 3, params{"n": ints(1999, 2001, 2000)}, nil))
	if got := summary(result); got != "0+1 ok, 1+1 out_of_memory, 2+1 ok" {
		t.Fatal(got)
	}
	wantFailure(t, &Result{Parts: result.Parts[1:2]}, OutOfMemory, "8004 bytes", "one array on the device can have at most")
}

func TestArraysAroundTheLargestRoundedRoom(t *testing.T) {
	plan := compile(t, graph.New("large").Param("n", "").Buffer("x", "uchar[n]").Steps(graph.Fill("x[n - 1] = 7")).Output("end = x[n - 2:]"))
	result := mustRun(t, open(t, Config{}), request(plan, 2, params{"n": ints(threshold.RoundedRoomBytes, threshold.RoundedRoomBytes+1)}, nil))
	wantOutput[uint8](t, result, 0, 0, 7, 0, 7)
}

func TestAWriteOutsideReusedStorageNamesAllItsArrays(t *testing.T) {
	plan := compile(t, graph.New("reuse").Code(basics).Buffer("first", "int[3]").Buffer("second", "int[3]").Buffer("third", "int[3]").
		Steps(graph.Fill("first = 1"), graph.Copy("second = first"), graph.Copy("third = second"), graph.Kernel("poke(third, 3, 7)", "1")).Output("third"))
	wantFailure(t, mustRun(t, open(t, Config{}), request(plan, 1, nil, nil)), OutOfBounds, "past the end of first or third")
}

func TestEmptyArraysMayTakeOverStorage(t *testing.T) {
	plan := compile(t, graph.New("empty").Code(basics).Param("n", "0").Buffer("a", "int[n]").Buffer("b", "int[n]").Buffer("c", "int[n]").Buffer("ran", "int[1]").
		Steps(graph.Fill("a = 1"), graph.Copy("b = a"), graph.Copy("c[0:n] = b"), graph.Fill("ran = 1")).Output("ran", "none = sum(c)"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantOutput[int32](t, mustRun(t, e, request(plan, 3, nil, nil)), 0, 1, 1, 1)
	})
}

func TestARequestWaitsForAddressSpace(t *testing.T) {
	e := open(t, Config{})
	if !inHost(t, e) {
		return // only the host's memory has that limit
	}
	var taken []*guardpages.Zone
	takeAll := func() {
		for size := guardpages.Size(); size > 1<<30; {
			if zone := guardpages.Reserve(size, size); zone != nil {
				taken = append(taken, zone)
			} else {
				size /= 2
			}
		}
	}
	defer func() {
		for _, zone := range taken {
			zone.Release()
		}
	}()
	mustRun(t, e, request(pokePlan(t), 1, params{"n": ints(1000)}, nil))
	takeAll()
	req := request(pokePlan(t), 1, nil, nil) // which gets the space of that idle workspace
	wantOutput[int32](t, mustRun(t, e, req), 0, 7, 0, 0)

	e.store.Trim()
	takeAll()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := e.Run(ctx, req)
		ended <- err
	}()
	must.Eventually(t, "the request looks for room", func() bool { return e.store.Reserved() > 0 })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("with no room, got %v", err)
	}
}
