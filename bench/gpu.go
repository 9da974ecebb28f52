package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// stepKernel takes so many steps of two dependent multiplications in each
// work-item. The first 256 keep their result; the rest only seem to need theirs.
const stepKernel = `kernel void step_on(global uint *y, uint a, uint steps, uint m) {
  uint x = a + get_global_id(0);
  for (uint i = 0; i < steps; i++) x = (x * m + 1) * m + 2;
  if (get_global_id(0) < 256) y[get_global_id(0)] = x;
  else if (x == a) atomic_or(y, a >> 31);
}`

const multiplier uint32 = 1664525

// stepJob is a job file for stepKernel.
var stepJob = "code: |\n  " + strings.ReplaceAll(stepKernel, "\n", "\n  ") + `
params: {a: 0, steps: 100000, items: 256}
buffers: {y: "uint[256]"}
steps:
  - {kernel: "step_on(y, a, steps, 1664525)", global: items, local: 256}
outputs: [y]
`

// checkSteps checks n jobs of stepJob. Any number of steps is one map of x to scale * x + shift.
func checkSteps(n, steps int) func(string) error {
	scale, shift, m := uint32(1), uint32(0), multiplier
	for s, t := m*m, m+2; steps > 0; steps, s, t = steps/2, s*s, s*t+t {
		if steps%2 == 1 {
			scale, shift = scale*s, shift*s+t
		}
	}
	return checkArray("y.npy", n*256, func(i int) uint32 { return scale*uint32(i/256+i%256) + shift })
}

// direct is a host program that launches once a job on one queue, and returns its jobs a second.
func direct(ctx context.Context, items int, steps uint32, duration time.Duration) (rate float64, err error) {
	acc, err := opencl.OpenBest(opencl.Options{})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, acc.Close()) }()
	program, err := acc.Build(ctx, opencl.Source{Code: stepKernel})
	if err != nil {
		return 0, err
	}
	defer program.Release()
	kernel, err := program.Kernel("step_on")
	if err != nil {
		return 0, err
	}
	queue, err := acc.NewQueue(opencl.QueueProperties{})
	if err != nil {
		return 0, err
	}
	defer queue.Release()
	y, err := acc.NewBuffer(4*256, opencl.MemOptions{})
	if err != nil {
		return 0, err
	}
	defer y.Release()
	sizes := opencl.Global(items)
	sizes.Local = [3]int{min(items, 256), 1, 1}
	for jobs := uint32(1); ; jobs *= 2 {
		start := time.Now()
		for a := range jobs {
			if err := queue.Launch(kernel, sizes, []opencl.Arg{y.Arg(), opencl.Scalar(a), opencl.Scalar(steps), opencl.Scalar(multiplier)}, opencl.Sync{}); err != nil {
				return 0, err
			}
		}
		if err := queue.Finish(ctx); err != nil || jobs > 1 && time.Since(start) > duration/2 {
			return float64(jobs) / time.Since(start).Seconds(), err
		}
	}
}

func (b *bench) gpuSuite(ctx context.Context) error {
	const narrowSteps, wideItems, wideSteps = 100_000, 1 << 24, 5_000
	// The host program ends before the worker starts, so that the two never share the device.
	var host [3]float64
	for i, w := range []struct {
		items int
		steps uint32
	}{{256, narrowSteps}, {1, 0}, {wideItems, wideSteps}} {
		var err error
		host[i], err = direct(ctx, w.items, w.steps, b.duration/3)
		if err != nil {
			return err
		}
	}
	b.heading("Workload", "clfleet", "One launch a job")
	return b.withFleet(ctx, func(f fleet) error {
		sweep := func(name string, n, items, steps int) (float64, error) {
			check := checkSteps(n, steps)
			return b.warmMedian(name, func(time.Duration) (float64, error) {
				took, err := b.runFile(ctx, stepJob, check, fmt.Sprint("items=", items), fmt.Sprint("steps=", steps), "--each", fmt.Sprint("a=0..", n-1))
				return float64(n) / took, err
			})
		}
		narrow, err := sweep("narrow", int(host[0]*100*b.duration.Seconds()), 256, narrowSteps)
		if err != nil {
			return err
		}
		b.row("narrow jobs a second", figure(narrow), figure(host[0]))
		for _, n := range []int{1_000_000, 10_000_000} {
			rate, err := b.sweepRate(ctx, n)
			if err != nil {
				return err
			}
			b.row(fmt.Sprintf("a scalar sweep of %d million, jobs a second", n/1_000_000), figure(rate), figure(host[1]))
		}
		wide, err := sweep("wide", int(host[2]*b.duration.Seconds())+1, wideItems, wideSteps)
		if err != nil {
			return err
		}
		b.row(fmt.Sprintf("wide kernels of %.3g ms, jobs a second", 1000/host[2]), fmt.Sprintf("%s (%.1f%% busy)", figure(wide), 100*wide/host[2]), figure(host[2]))
		return b.processorRows(ctx, f, int(host[0]*narrowSteps*b.duration.Seconds()))
	})
}

// processorRows measure a worker and its executor while one long kernel runs, and while nothing does.
func (b *bench) processorRows(ctx context.Context, f fleet, steps int) error {
	check := checkSteps(1, steps)
	for _, w := range []struct {
		name string
		do   func() error
	}{
		{"a worker's share of a core during a long kernel", func() error {
			_, err := b.runFile(ctx, stepJob, check, fmt.Sprint("steps=", steps))
			return err
		}},
		{"the same, idle", func() error { time.Sleep(2 * b.duration); return nil }},
	} {
		pids := family(f.worker)
		start, before := time.Now(), processorTime(pids)
		if err := w.do(); err != nil {
			return err
		}
		b.row(w.name, fmt.Sprintf("%.2f%%", 100*(processorTime(pids)-before).Seconds()/time.Since(start).Seconds()), "")
	}
	return nil
}
