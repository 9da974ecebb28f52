package queues

import (
	"slices"
	"sync"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Kernel is one whose first launches may have to wait for the compiler.
type Kernel struct {
	Kernel *opencl.Kernel

	mu       sync.Mutex
	compiled map[variant]bool // nil if the driver does not compile at a launch
}

// A variant is what PoCL compiles a kernel for when it is first launched.
type variant struct {
	local        [3]int
	offset, wide bool
}

// KernelOf returns a kernel of a program that was built for a device.
func KernelOf(acc *opencl.Accelerator, program *opencl.Program, name string) (*Kernel, error) {
	k, err := program.Kernel(name)
	if err != nil {
		return nil, err
	}
	kernel := &Kernel{Kernel: k}
	if acc.Adapter().CompilesAtLaunch {
		kernel.compiled = map[variant]bool{}
	}
	return kernel, nil
}

func (k *Kernel) needsCompiling(v variant) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.compiled != nil && !k.compiled[v]
}

func (k *Kernel) wasCompiled(v variant) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.compiled[v] = true
}

// Launch enqueues a kernel, whose range must have its local size.
func (q *Queue) Launch(what Command, k *Kernel, r opencl.Range, args []opencl.Arg) error {
	v := variant{r.Local, r.Offset != [3]int{}, slices.Max(r.Global[:]) >= threshold.WideLaunchItems}
	if !k.needsCompiling(v) {
		return q.Do(what, func(queue *opencl.Queue, s opencl.Sync) error { return queue.Launch(k.Kernel, r, args, s) })
	}
	return q.set.Compile(func() error {
		return q.Do(what, func(queue *opencl.Queue, s opencl.Sync) error {
			if err := queue.Launch(k.Kernel, r, args, opencl.Sync{Event: &q.event}); err != nil {
				return err
			}
			q.awaitRunning(q.event)
			k.wasCompiled(v)
			if s.Event == nil {
				q.event.Release()
			}
			return nil
		})
	})
}

// awaitRunning waits until a launch runs, which PoCL reports once it has compiled it.
func (q *Queue) awaitRunning(launch *opencl.Event) {
	// The wait may also be for kernels that fill the device, so it has a bound.
	const patience = time.Minute
	start := time.Now()
	for !launch.Running() && time.Since(start) < patience && q.set.ctx.Err() == nil {
		time.Sleep(min(time.Since(start)/8, 5*time.Millisecond))
	}
}
