// Package child runs an executor in a confined process, and is both ends of the
// talk with it. The process is the same program, caught before main.
//
// It knows how jobs travel, and nothing of how they run: the executor's settings,
// result and status are type parameters.
package child

import (
	"context"
	"errors"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// Package executor says what these mean.
var (
	ErrCrashed = errors.New("the executor crashed")
	ErrSigkill = errors.New("it was killed from outside, by a user or for lack of memory")
	ErrKilled  = errors.New("the executor was stopped")
)

// Inputs and Outputs are the shared memory of all children. They are kept apart so
// that a child can map inputs read-only: no kernel can then change what a later job starts from.
var (
	Inputs  shm.Pool
	Outputs shm.Pool
)

// Confinement is what a child may touch.
type Confinement struct {
	Dir       string   // the one folder that it may write
	Readable  []string // besides the system's files
	Variables []string // besides those that drivers are known to read
	Settings  []string // NAME=VALUE, which win over the environment
}

// Flags are the switches of a request.
type Flags struct {
	Alone, Profile, CheckOnly, Explain bool
	Owner                              string
	Totals                             totals.Call `msgpack:",omitempty"`
}

// A Request is jobs for a child.
type Request struct {
	Plan    *graph.Plan
	Batches []graph.Batch
	Flags   Flags
	// Started and Paused follow the request's clock. The parent's may be nil.
	Started, Paused func()
}

// A Runaway is the error of out-of-bounds writes that have ended a child.
type Runaway struct{ Message string } //nolint:errname // it comes with ErrCrashed, and is the reason

func (r *Runaway) Error() string { return r.Message }

// A Backend is the executor in a child. Its methods are called concurrently.
type Backend[Result, Status any] interface {
	// Run puts outputs in the block of that name. Blocks are those that hold the inputs.
	Run(ctx context.Context, req Request, outputs []byte, blocks [][]byte) (*Result, error)
	Status() Status
	Reset(ctx context.Context, level opencl.ResetLevel) (opencl.ResetReport, error)
	// WritesInputs reports whether inputs have to be mapped so that they can be written.
	WritesInputs() bool
	// Unshare is told of a block before it is unmapped.
	Unshare(block []byte)
}

// An Opener makes the backend for a device. That calls runaway, which does not
// return, to have the parent end the child.
type Opener[Config, Result, Status any] func(device opencl.Device, cfg Config, runaway func(message string)) (Backend[Result, Status], error)
