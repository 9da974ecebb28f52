package opencl_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

const answerCode = "kernel void answer(global int *y) { y[0] = ANSWER; }"

func answering(n int) opencl.Source {
	return opencl.Source{Code: answerCode, Options: fmt.Sprint("-DANSWER=", n)}
}

func (r *rig) expectAnswer(s opencl.Source, want int32) {
	r.tb.Helper()
	p, y := must.Get(r.Build(r.ctx, s)), upload[int32](r, 0)
	defer p.Release()
	must.Do(r.launch(must.Get(p.Kernel("answer")), 1, y.Arg()))
	expect(r, y, want)
}

func TestSignatures(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k := r.kernel("mixed")
	want := []opencl.Param{
		{Name: "y", Type: "float*", Space: opencl.SpaceGlobal},
		{Name: "maybe", Type: "float*", Space: opencl.SpaceConstant, Const: true},
		{Name: "scratch", Type: "float*", Space: opencl.SpaceLocal},
		{Name: "v", Type: "float4", Space: opencl.SpacePrivate},
	}
	if !reflect.DeepEqual(k.Params, want) || k.LocalSize(64) != [3]int{4, 1, 1} || k.LocalMemory < 16 {
		t.Errorf("got %+v", k.KernelInfo)
	}
	if k := r.kernel("scale"); k.LocalMemory != 0 || !k.Params[1].Const {
		t.Errorf("got %+v", k.KernelInfo)
	}
	if p := r.kernel("sample").Params[1]; p.Type != "image2d_t" || p.Access != opencl.ReadOnly {
		t.Errorf("got %+v", p)
	}
	_, err := must.Get(r.Build(r.ctx, source)).Kernel("scales")
	wantText(t, err, `"scales"`, "sample, scale, sizes")
}

func TestKernelNamedLikeABuiltInFunction(t *testing.T) {
	r := newRig(t, opencl.Options{})
	p := must.Get(r.Build(r.ctx, opencl.Source{Code: "kernel void sign(global int *y, int step) { y[0] = step; }"}))
	k, y := must.Get(p.Kernel("sign")), upload[int32](r, 0)
	must.Do(r.launch(k, 1, y.Arg(), opencl.Scalar[int32](3)))
	expect(r, y, 3)
	if names := p.KernelNames(); !slices.Equal(names, []string{"sign"}) || k.Name != "sign" || k.Params[1].Name != "step" {
		t.Errorf("the program has %q, with %+v", names, k.KernelInfo)
	}
}

func TestBuildErrorHasTheLogAndIsKept(t *testing.T) {
	r := newRig(t, opencl.Options{})
	for range 2 {
		_, err := r.Build(r.ctx, opencl.Source{Code: "\n\n" + answerCode})
		wantError(t, err, opencl.ErrBuild)
		if e, ok := errors.AsType[*opencl.BuildError](err); !ok || !strings.Contains(e.Log, ":3:") || !strings.Contains(e.Log, "ANSWER") {
			t.Errorf("got %v", err)
		}
	}
	if h := r.Health(); h.Cache.Compiles != 1 || h.Errors != 0 || h.Handles.Programs != 0 {
		t.Errorf("health: %+v", h)
	}
	_, err := r.Build(r.ctx, opencl.Source{Code: answerCode, Options: "--no-such-option"})
	wantError(t, err, opencl.ErrBuild)
	_, err = r.Build(r.ctx, opencl.Source{Code: answerCode + "\x00", Options: "-DANSWER=1"})
	wantText(t, err, "NUL")
}

func TestHeadersArePartOfTheKey(t *testing.T) {
	r := newRig(t, opencl.Options{CacheDir: t.TempDir()})
	for _, n := range []int32{1, 2} {
		r.expectAnswer(opencl.Source{
			Code: "\ufeff#include \"outer.h\"\r\n// caf\xe9\r\n" + answerCode,
			Headers: []opencl.Header{
				{Name: "outer.h", Text: `#include "lib/inner.h"`},
				{Name: "lib/inner.h", Text: fmt.Sprint("#define ANSWER ", n)},
			},
		}, n)
	}
	_, err := r.Build(r.ctx, opencl.Source{Headers: []opencl.Header{{Name: "../up.h"}}})
	wantText(t, err, "../up.h")
}

func TestManyCallersShareOneBuild(t *testing.T) {
	r := newRig(t, opencl.Options{})
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() { must.Get(r.Build(r.ctx, answering(1))).Release() })
	}
	group.Wait()
	if s := r.CacheStats(); s.Compiles != 1 || s.MemoryHits != 15 {
		t.Errorf("cache: %+v", s)
	}
}

func TestForgottenProgramLivesWhileHeld(t *testing.T) {
	r := newRig(t, opencl.Options{CachePrograms: 1})
	held := must.Get(r.Build(r.ctx, answering(1)))
	r.expectAnswer(answering(2), 2)
	if h := r.Handles(); h.Programs != 1 {
		t.Errorf("the idle program stayed beyond the limit: %+v", h)
	}
	must.Get(r.Reset(r.ctx, opencl.ResetContext))
	k, y := must.Get(held.Kernel("answer")), upload[int32](r, 0)
	must.Do(r.launch(k, 1, y.Arg()))
	expect(r, y, 1)
	held.Release()
	held.Release()
	wantError(t, r.launch(k, 1, y.Arg()), opencl.ErrReleased)
	if h := r.Handles(); h.Programs != 0 || h.Kernels != 0 {
		t.Errorf("handles: %+v", h)
	}
}

func TestDiskCache(t *testing.T) {
	t.Run("as the driver likes", func(t *testing.T) { testDiskCache(t, func(*opencl.Adapter) {}) })
	t.Run("with binaries", func(t *testing.T) { testDiskCache(t, func(a *opencl.Adapter) { a.OwnCache = false }) })
}

func testDiskCache(t *testing.T, adapt func(*opencl.Adapter)) {
	opts := opencl.Options{CacheDir: t.TempDir()}
	var signature opencl.KernelInfo
	restart := func(want opencl.CacheStats) *rig {
		t.Helper()
		r := newRig(t, opts)
		r.Adapt(adapt)
		r.expectAnswer(answering(3), 3)
		got := r.CacheStats()
		got.CompileTime, got.Programs = 0, 0
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		info := must.Get(must.Get(r.Build(r.ctx, answering(3))).Kernel("answer")).KernelInfo
		if signature.Name != "" && !reflect.DeepEqual(info, signature) {
			t.Errorf("the signature changed from %+v to %+v", signature, info)
		}
		signature = info
		return r
	}
	restart(opencl.CacheStats{Compiles: 1})
	restart(opencl.CacheStats{DiskHits: 1})

	entry := must.Get(filepath.Glob(filepath.Join(opts.CacheDir, "*.program")))[0]
	must.Do(os.Truncate(entry, must.Get(os.Stat(entry)).Size()/2))
	restart(opencl.CacheStats{Compiles: 1, Corrupt: 1})
	r := restart(opencl.CacheStats{DiskHits: 1})

	must.Get(r.Reset(r.ctx, opencl.ResetContext))
	opts.CacheBytes = 10
	restart(opencl.CacheStats{Compiles: 1, DiskErrors: 1})
}

func TestProcessesShareOneBuild(t *testing.T) {
	if dir := os.Getenv(childVariable); dir != "" {
		r := newRig(t, opencl.Options{CacheDir: dir})
		r.expectAnswer(answering(3), 3)
		fmt.Println("compiles:", r.CacheStats().Compiles)
		return
	}
	var (
		dir     = t.TempDir()
		outputs = make([][]byte, 3)
		group   sync.WaitGroup
	)
	for i := range outputs {
		group.Go(func() { outputs[i], _ = child(t, dir).CombinedOutput() })
	}
	group.Wait()
	if all := bytes.Join(outputs, nil); bytes.Count(all, []byte("compiles: 1\nPASS")) != 1 || bytes.Count(all, []byte("compiles: 0\nPASS")) != 2 {
		t.Errorf("the processes said:\n%s", all)
	}
}
