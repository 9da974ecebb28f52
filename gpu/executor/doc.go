// Package executor runs a plan for batches of jobs on one OpenCL device.
//
// An [Executor] works in this process. A [Process] is one in a confined child,
// which survives kernels that crash or never end. Both cut a [Request] into
// chunks that fit the device, keep the arrays of a chunk's jobs far apart, and let
// those jobs share every launch that can be shared safely. A job's results are the
// same, bit for bit, as if it had run alone.
//
// A request waits only for its first command queue, so a pool of one serves any graph.
// Guards are checked for many jobs at once, and the suspects then run one by one.
package executor
