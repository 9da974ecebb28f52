// Package streams is a pool of OpenCL command queues for one accelerator.
//
// A queue is idle, leased or pending. A released queue stays pending until the
// work on it has finished, so a lease never waits behind a stranger's kernel.
// Requests that cannot be served share one wait queue, and the pool can size
// itself to its load. All methods are safe for concurrent use.
package streams
