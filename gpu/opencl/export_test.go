package opencl

import "github.com/clfleet/clfleet/gpu/opencl/internal/cl"

// Adapt lets a test take another vendor's path on the device at hand.
func (a *Accelerator) Adapt(change func(*Adapter)) { change(&a.adapter) }

// FailWith reports a driver error, as if a call had given it.
func (a *Accelerator) FailWith(code int32) error {
	return a.failed(&Error{Call: "clTest", Code: cl.Code(code)})
}

// CutAt makes a small transfer stand for a large one. Its parts have a multiple of 128 bytes.
func (a *Accelerator) CutAt(partSize int64) { a.partSize = partSize }

// PartTimes returns the driver's own times for the first and the last part of a command.
func (e *Event) PartTimes() (first, last Times) {
	timesOf := func(handle uintptr) Times {
		var part Event
		part.object.handle = handle
		times, _ := part.Times() // zeros fail the test
		return times
	}
	return timesOf(e.firstPart), timesOf(e.object.handle)
}
