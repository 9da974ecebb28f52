// Package opencl finds OpenCL devices and opens one as an [Accelerator], with
// its queues, pooled memory, cached programs, health and profiling.
//
// It builds without cgo, and importing it loads no driver: only [Devices],
// [Select] and [OpenBest] do. Everything is safe for concurrent use. Objects are
// released explicitly, never by the garbage collector. Releasing twice is
// harmless, and [Accelerator.Close] releases whatever is left.
package opencl
