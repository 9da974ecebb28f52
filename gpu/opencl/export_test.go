package opencl

import "github.com/clfleet/clfleet/gpu/opencl/internal/cl"

// Adapt lets a test take another vendor's path on the device at hand.
func (a *Accelerator) Adapt(change func(*Adapter)) { change(&a.adapter) }

// FailWith reports a driver error, as if a call had given it.
func (a *Accelerator) FailWith(code int32) error {
	return a.failed(&Error{Call: "clTest", Code: cl.Code(code)})
}
