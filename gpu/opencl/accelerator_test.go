package opencl_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/opencl/opencltest"
	"github.com/clfleet/clfleet/internal/must"
)

func TestTwoDevicesHaveTheirOwnIDs(t *testing.T) {
	if !inChild(t, "POCL_DEVICES=pthread pthread") {
		return
	}
	if devices := must.Get(opencl.Select("pocl")); len(devices) != 2 {
		t.Fatalf("got %d PoCL devices, want 2", len(devices))
	}
	for _, id := range []string{"pocl-cpu-0", "pocl-cpu-1"} {
		a := must.Get(opencl.OpenBest(opencl.Options{}, id))
		if info := a.Info(); a.ID() != id || info.Type != opencl.TypeCPU || a.Name() == "" || !a.Available() || info.GlobalMemory <= 0 {
			t.Errorf("opened %+v for %s", info, id)
		}
		must.Do(a.Close())
		if a.Available() {
			t.Error("available after Close")
		}
		_, err := a.NewQueue(opencl.QueueProperties{})
		wantError(t, err, opencl.ErrReleased)
	}
}

func TestNoPlatformGivesACommand(t *testing.T) {
	if inChild(t, "OCL_ICD_VENDORS="+t.TempDir(), "OCL_ICD_FILENAMES=") {
		_, err := opencl.Devices()
		wantError(t, err, opencl.ErrNoDevice)
		wantText(t, err, "sudo ")
	}
}

func TestGoKeepsItsSignalsAndKernelsMayDivideByZero(t *testing.T) {
	if !inChild(t) {
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	r := newRig(t, opencl.Options{})
	must.Do(r.launch(r.kernel("divide"), 1, upload[int32](r, 0).Arg(), opencl.Scalar[int32](1), opencl.Scalar[int32](0)))
	must.Do(r.Synchronize(r.ctx))

	must.Do(must.Get(os.FindProcess(os.Getpid())).Signal(syscall.SIGTERM))
	<-signals
	defer func() {
		if recover() == nil {
			t.Error("a nil dereference did not panic")
		}
	}()
	var missing *opencl.Info
	t.Log(missing.Has("anything"))
}

func TestResetLevelsDiffer(t *testing.T) {
	for i, name := range []string{"soft", "context", "hard", "full"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, opencl.Options{})
			k, y := r.kernel("scale"), upload[int32](r, 1)
			var e *opencl.Event
			must.Do(r.q.Launch(k, opencl.Global(1), []opencl.Arg{y.Arg(), y.Arg(), opencl.Scalar[int32](2)}, opencl.Sync{Event: &e}))

			report := must.Get(r.Reset(r.ctx, must.Get(opencl.ParseResetLevel(name))))
			if len(report.Actions) != []int{1, 3, 5, 6}[i] || report.Duration <= 0 {
				t.Errorf("report: %+v", report)
			}
			h := r.Health()
			done, _ := e.Done()
			got := []bool{done, h.Cache.Programs > 0, h.Memory.Used > 0, h.Handles.Total() > 0, r.launch(k, 1, y.Arg(), y.Arg(), opencl.Scalar[int32](1)) == nil}
			if want := []bool{i < 1, i < 1, i < 2, i < 2, i < 2}; !slices.Equal(got, want) || h.Resets != 1 || !h.Available {
				t.Errorf("event, cache, memory, handles and launch survive: %v, want %v; %+v", got, want, h)
			}

			y.Release()
			r.q = must.Get(r.NewQueue(opencl.QueueProperties{}))
			y = upload[int32](r, 3)
			must.Do(r.launch(r.kernel("scale"), 1, y.Arg(), y.Arg(), opencl.Scalar[int32](2)))
			expect(r, y, 6)
		})
	}
	_, err := opencl.ParseResetLevel("warm")
	wantText(t, err, "warm", "soft, context, hard or full")
}

func TestResetKeepsEverythingIfCancelled(t *testing.T) {
	r := newRig(t, opencl.Options{})
	y, gate := upload[int32](r, 7), r.stall(r.q)
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	_, err := r.Reset(ctx, opencl.ResetSoft)
	wantError(t, err, context.Canceled)
	must.Do(gate.Complete())
	expect(r, y, 7)
}

func TestHealthCountsDriverErrors(t *testing.T) {
	r := newRig(t, opencl.Options{})
	y := upload[int32](r, 1, 2, 3)
	err := r.launch(r.kernel("scale"), 1, y.Arg(), y.Arg(), opencl.Scalar[int8](1))
	wantText(t, err, "clSetKernelArg: CL_INVALID_ARG_SIZE")
	if h := r.Health(); h.Errors != 1 || h.LastError != "clSetKernelArg: CL_INVALID_ARG_SIZE" || !h.Available || h.Poisoned || h.Driver == "" || h.Memory.Used == 0 {
		t.Errorf("health: %+v", h)
	}
}

func TestOpenRefusesBadArguments(t *testing.T) {
	_, err := opencl.Open(opencl.Device{}, opencl.Options{})
	wantError(t, err, opencl.ErrNoDevice)
	_, err = opencl.OpenBest(opencl.Options{PoolBytes: -1})
	wantText(t, err, "PoolBytes:-1")
}

func TestPoisonLastsUntilAHardReset(t *testing.T) {
	const allocationFailure, outOfResources, illegalAccess = -4, -5, -9999
	r := newRig(t, opencl.Options{})
	wantError(t, r.FailWith(allocationFailure), opencl.ErrOutOfMemory)
	if err := r.FailWith(outOfResources); !r.Available() {
		t.Errorf("%v poisoned a context that still responds", err)
	}
	wantError(t, r.FailWith(illegalAccess), opencl.ErrPoisoned)
	for _, level := range []opencl.ResetLevel{opencl.ResetContext, opencl.ResetHard} {
		must.Get(r.Reset(r.ctx, level))
		if h := r.Health(); h.Available != (level == opencl.ResetHard) || h.Poisoned == h.Available {
			t.Errorf("after a %s reset: %+v", level, h)
		}
	}
}

func TestAFaultIsNeverSilent(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		r := newRig(t, opencl.Options{})
		must.Do(r.launch(r.kernel("outside"), 1, upload[int32](r, 0).Arg(), opencl.Scalar[int64](1<<44)))
		fmt.Println(r.q.Finish(r.ctx), "poisoned:", r.Health().Poisoned)
		return
	}
	out, err := child(t, "1").CombinedOutput()
	if opencltest.Device(t).Type == opencl.TypeCPU {
		wantText(t, fmt.Errorf("%s", strings.ToUpper(fmt.Sprint(err, string(out)))), "SEG")
	} else {
		wantText(t, fmt.Errorf("%s", out), opencl.ErrPoisoned.Error(), "poisoned: true")
	}
}
