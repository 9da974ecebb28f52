package queues

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// Helpers are kernels of the executor's own, which are built when they are first needed.
type Helpers struct {
	Device *opencl.Accelerator
	Source string

	built    atomic.Pointer[builtHelpers]
	building sync.Mutex
}

type builtHelpers struct {
	program *opencl.Program
	kernels map[string]*Kernel
}

// Kernels returns them by name.
func (h *Helpers) Kernels(set *Set) (map[string]*Kernel, error) {
	if h.built.Load() == nil {
		if err := set.Compile(func() error { return h.build(set.ctx) }); err != nil {
			return nil, err
		}
	}
	return h.built.Load().kernels, nil
}

func (h *Helpers) build(ctx context.Context) error {
	h.building.Lock()
	defer h.building.Unlock()
	if h.built.Load() != nil {
		return nil
	}
	program, err := h.Device.Build(ctx, opencl.Source{Code: h.Source})
	if err != nil {
		return fmt.Errorf("building the executor's own kernels: %w", err)
	}
	kernels := map[string]*Kernel{}
	for _, name := range program.KernelNames() {
		if kernels[name], err = KernelOf(h.Device, program, name); err != nil {
			program.Release()
			return err
		}
	}
	h.built.Store(&builtHelpers{program, kernels})
	return nil
}

// Clear frees them. Nothing may be using them.
func (h *Helpers) Clear() {
	if built := h.built.Swap(nil); built != nil {
		built.program.Release()
	}
}
