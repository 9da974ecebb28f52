package opencl

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Health is a snapshot of an accelerator's state.
type Health struct {
	Available bool          `json:"available"`
	Poisoned  bool          `json:"poisoned"`
	Driver    string        `json:"driver"`
	Uptime    time.Duration `json:"uptime_ns"`
	Memory    MemoryStats   `json:"memory"`
	Cache     CacheStats    `json:"cache"`
	Handles   Handles       `json:"handles"`
	// Errors counts failed driver calls and commands, but not programs that did not build.
	Errors      int64     `json:"errors"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	Resets      int64     `json:"resets"`
	LastResetAt time.Time `json:"last_reset_at,omitzero"`
}

type healthRecord struct {
	poisoned atomic.Bool

	mu      sync.Mutex
	history Health // the fields about errors and resets
}

// Health returns a snapshot. It waits for no kernel and no compiler.
func (a *Accelerator) Health() Health {
	a.health.mu.Lock()
	h := a.health.history
	a.health.mu.Unlock()
	h.Available = a.Available()
	h.Poisoned = a.health.poisoned.Load()
	h.Driver = a.device.Driver
	h.Uptime = time.Since(a.opened)
	h.Memory = a.MemoryStats()
	h.Cache = a.CacheStats()
	h.Handles = a.Handles()
	return h
}

// failed records the error of a driver call, if any, and returns it, marked
// with ErrPoisoned where the context is lost.
func (a *Accelerator) failed(err error) error {
	if err == nil {
		return nil
	}
	h := &a.health
	switch code := cl.CodeOf(err); {
	// Handles are checked before every call, so a queue is "invalid" only after a fault.
	case code == cl.NVIDIAIllegalAccess, code == cl.InvalidCommandQueue, code == cl.OutOfResources && !a.responds():
		h.poisoned.Store(true)
	}
	if h.poisoned.Load() {
		err = fmt.Errorf("%w: %w", ErrPoisoned, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.history.Errors++
	h.history.LastError, h.history.LastErrorAt = err.Error(), time.Now()
	return err
}

// commandFailed is failed for a command that the driver had accepted.
// CL_OUT_OF_RESOURCES at that point is how GPUs report a fault.
func (a *Accelerator) commandFailed(err error) error {
	if cl.CodeOf(err) == cl.OutOfResources {
		a.health.poisoned.Store(true)
	}
	return a.failed(err)
}

// responds tells a launch that asked for too much from one on a dead context,
// which drivers refuse with the same code.
func (a *Accelerator) responds() bool {
	queue, err := cl.CreateCommandQueue.Create(a.context.Load(), a.device.id, 0)
	if err != nil {
		return false
	}
	defer release(cl.ReleaseCommandQueue, queue)
	return cl.EnqueueMarkerWithWaitList.Call(queue, 0, 0, 0) == nil && cl.Finish.Call(queue) == nil
}
