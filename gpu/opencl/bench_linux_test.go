package opencl_test

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// spinner returns a function that enqueues a warmed-up kernel of n steps.
func spinner(r *rig) func(n uint32) {
	k, y := r.kernel("spin"), upload[uint32](r, 1)
	launch := func(n uint32) { must.Do(r.launch(k, 1, y.Arg(), opencl.Scalar(n))) }
	launch(0)
	must.Do(r.q.Finish(r.ctx))
	return launch
}

func BenchmarkLaunch(b *testing.B) {
	r := newRig(b, opencl.Options{})
	launch := spinner(r)
	b.ReportAllocs()
	for i := uint32(0); b.Loop(); i++ {
		launch(i % 2)
		if i%1024 == 0 {
			must.Do(r.q.Finish(r.ctx))
		}
	}
}

func BenchmarkLaunchToDone(b *testing.B) {
	r := newRig(b, opencl.Options{})
	launch := spinner(r)
	b.ReportAllocs()
	for b.Loop() {
		launch(0)
		must.Do(r.q.Finish(r.ctx))
	}
}

// BenchmarkWait reports the processor time that a waiting host uses. A user
// event stands for the kernel, which on a CPU device would be counted too.
func BenchmarkWait(b *testing.B) {
	for _, d := range []time.Duration{10 * ms, time.Second} {
		b.Run(fmt.Sprint(d), func(b *testing.B) {
			r := newRig(b, opencl.Options{})
			r.Adapt(polling)
			start := processorTime()
			for b.Loop() {
				gate := must.Get(r.NewUserEvent())
				time.AfterFunc(d, func() { must.Do(gate.Complete()) })
				must.Do(gate.Wait(r.ctx))
				gate.Release()
			}
			reportLoad(b, start)
		})
	}
}

// BenchmarkWaitForKernel is BenchmarkWait with a real kernel, for GPUs.
func BenchmarkWaitForKernel(b *testing.B) {
	r := newRig(b, opencl.Options{})
	launch, start := spinner(r), processorTime()
	for b.Loop() {
		launch(2e7)
		must.Do(r.q.Finish(r.ctx))
	}
	reportLoad(b, start)
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	must.Do(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func reportLoad(b *testing.B, start time.Duration) {
	b.ReportMetric(100*float64(processorTime()-start)/float64(b.Elapsed()), "%core")
}

// BenchmarkPool keeps 16 buffers of 1 KiB to 1 MiB. Without the pool, each operation is one driver allocation.
func BenchmarkPool(b *testing.B) {
	r, random := newRig(b, opencl.Options{}), rand.New(rand.NewPCG(1, 2))
	var live [16]*opencl.Buffer
	replace := func() {
		i, scale := random.IntN(len(live)), int64(1024)<<random.IntN(10)
		live[i].Release()
		live[i] = must.Get(r.q.Alloc(scale+random.Int64N(scale), plain, now))
		must.Do(r.q.Finish(r.ctx))
	}
	for range 2000 {
		replace()
	}
	warm := r.MemoryStats().Allocations
	for b.Loop() {
		replace()
	}
	b.ReportMetric(100-100*float64(r.MemoryStats().Allocations-warm)/float64(b.N), "%saved")
}

func BenchmarkHealth(b *testing.B) {
	r := newRig(b, opencl.Options{})
	for b.Loop() {
		r.Health()
	}
}

func BenchmarkProfile(b *testing.B) {
	var p opencl.Profile
	add := func(commands int) {
		r := opencl.Request{End: time.Now(), Latency: rand.N(100 * ms), Jobs: 1}
		for i := range commands {
			r.Commands = append(r.Commands, opencl.Command{Step: "abcdefgh"[i:], Kernel: "k", Times: during(ms, ms+rand.N(ms))})
		}
		p.Add(r)
	}
	for name, f := range map[string]func(){"plain": func() { add(0) }, "8 commands": func() { add(8) }, "clone": func() { p.Clone() }} {
		for range 1000 {
			add(8)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				f()
			}
		})
	}
}

func BenchmarkBuild(b *testing.B) {
	opts := opencl.Options{CacheDir: b.TempDir()}
	r := newRig(b, opts)
	r.kernel("spin")
	b.Run("memory", func(b *testing.B) {
		for b.Loop() {
			must.Get(r.Build(r.ctx, source)).Release()
		}
	})
	b.Run("restarted", func(b *testing.B) {
		var compiles int64
		for b.Loop() {
			restarted := newRig(b, opts)
			restarted.kernel("spin")
			compiles += restarted.CacheStats().Compiles
			must.Do(restarted.Close())
		}
		b.ReportMetric(float64(compiles), "compiles")
	})
}
