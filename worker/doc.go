// Package worker runs batches from a fleet's queues on this machine's devices.
//
// Each device has an executor in a child process, so a kernel that crashes or
// never ends costs only that process. A device takes a batch when it can start
// it, splits one that is too large or has a bad job in it, stores the outcome
// and then acks. A worker can run inside any program.
//
// A job is charged with a crash only if it failed alone, in a new executor, and a trivial
// kernel works.
package worker
