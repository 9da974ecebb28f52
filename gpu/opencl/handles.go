package opencl

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Handles counts the driver objects that an accelerator holds, those in its
// pool and cache included. All are zero after Close.
type Handles struct {
	Events   int `json:"events"`
	Queues   int `json:"queues"`
	Kernels  int `json:"kernels"`
	Programs int `json:"programs"`
	Samplers int `json:"samplers"`
	Images   int `json:"images"`
	Buffers  int `json:"buffers"`
}

// Total is the sum of the counts.
func (h Handles) Total() int {
	return h.Events + h.Queues + h.Kernels + h.Programs + h.Samplers + h.Images + h.Buffers
}

// kind is a type of driver object. They are listed in an order that is safe to release in.
type kind uint8

const (
	kindEvent kind = iota
	kindQueue
	kindKernel
	kindProgram
	kindSampler
	kindImage
	kindBuffer
	kindCount
)

var kinds = [kindCount]struct {
	name    string
	release *cl.Func
}{
	kindEvent:   {"event", cl.ReleaseEvent},
	kindQueue:   {"queue", cl.ReleaseCommandQueue},
	kindKernel:  {"kernel", cl.ReleaseKernel},
	kindProgram: {"program", cl.ReleaseProgram},
	kindSampler: {"sampler", cl.ReleaseSampler},
	kindImage:   {"image", cl.ReleaseMemObject},
	kindBuffer:  {"buffer", cl.ReleaseMemObject},
}

func (k kind) released() error { return fmt.Errorf("the %s is %w", kinds[k].name, ErrReleased) }

// object is one driver handle.
type object struct {
	registry *registry
	kind     kind

	mu     sync.Mutex
	handle uintptr // 0 once released
}

// resource is an object with its own way of being freed.
type resource interface{ destroy() }

// registry knows every live object, so that resets and Close can free them.
type registry struct {
	mu   sync.Mutex
	live [kindCount]map[*object]resource
}

// adopt makes o the holder of a new handle, to be freed through owner.
func (a *Accelerator) adopt(o *object, k kind, handle uintptr, owner resource) {
	r := &a.registry
	*o = object{registry: r, kind: k, handle: handle}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live[k] == nil {
		r.live[k] = map[*object]resource{}
	}
	r.live[k][o] = owner
}

// get returns the handle, which stays valid while the caller does not release o.
func (o *object) get() (uintptr, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.handle == 0 {
		return 0, o.kind.released()
	}
	return o.handle, nil
}

// with calls f with the handle, which cannot be released meanwhile.
func (o *object) with(f func(handle uintptr) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.handle == 0 {
		return o.kind.released()
	}
	return f(o.handle)
}

func (o *object) destroy() { o.free() }

// free releases the handle, and reports whether this call was the one to do so.
func (o *object) free() bool {
	o.mu.Lock()
	handle := o.handle
	o.handle = 0
	o.mu.Unlock()
	if handle == 0 {
		return false
	}
	release(kinds[o.kind].release, handle)
	r := o.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live[o.kind], o)
	return true
}

// release ignores errors: they come from a poisoned context, whose handles nothing can free.
func release(f *cl.Func, handle uintptr) {
	if handle != 0 {
		_ = f.CallWithHeap(handle)
	}
}

func (r *registry) list(k kind) []resource {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.live[k]))
}

// destroy frees every object of one kind and returns how many there were.
func (r *registry) destroy(k kind) int {
	list := r.list(k)
	for _, owner := range list {
		owner.destroy()
	}
	return len(list)
}

// Handles returns the counts of live driver objects.
func (a *Accelerator) Handles() Handles {
	r := &a.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	return Handles{
		Events:   len(r.live[kindEvent]),
		Queues:   len(r.live[kindQueue]),
		Kernels:  len(r.live[kindKernel]),
		Programs: len(r.live[kindProgram]),
		Samplers: len(r.live[kindSampler]),
		Images:   len(r.live[kindImage]),
		Buffers:  len(r.live[kindBuffer]),
	}
}
