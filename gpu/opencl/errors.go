package opencl

import (
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// Errors to match with errors.Is.
var (
	// ErrNoDevice means that no usable device was found. The message says what to do.
	ErrNoDevice = errors.New("no OpenCL device")
	// ErrOutOfMemory means that the driver or Options.MemoryLimit refused an allocation.
	ErrOutOfMemory = cl.ErrOutOfMemory
	// ErrBuild matches every *BuildError.
	ErrBuild = errors.New("the program does not build")
	// ErrPoisoned means that a fault on the device has made the context unusable.
	// On NVIDIA's driver only a new process cures that.
	ErrPoisoned = errors.New("a fault has poisoned the device's context")
	// ErrReleased means that an object was used after Release, a reset or Close.
	ErrReleased = errors.New("already released")
)

// Error is a failed OpenCL call: Call is the function and Code prints as the
// error's name, as in "clCreateBuffer: CL_INVALID_BUFFER_SIZE".
type Error = cl.Error

// BuildError is a program that the compiler rejected.
type BuildError struct {
	Log string // the compiler's messages
	Err error  // the failed call
}

func (e *BuildError) Error() string { return fmt.Sprintf("%v\n%s", e.Err, e.Log) }

// Unwrap returns ErrBuild and the failed call.
func (e *BuildError) Unwrap() []error { return []error{ErrBuild, e.Err} }
