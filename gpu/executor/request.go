package executor

import (
	"errors"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// A Request is jobs of one plan, numbered from 0 across its batches. Its arrays
// must not change until Run returns.
type Request struct {
	Plan    *graph.Plan
	Batches []graph.Batch

	// Alone gives each job launches and arrays of its own.
	Alone bool
	// Profile times every command on the device's clock.
	Profile bool
	// CheckOnly builds the program and checks arguments and launch sizes, but
	// runs nothing. Inputs need no Data, and the Parts have none.
	CheckOnly bool

	// Owner names whose jobs these are. A driver's printf text does not say which
	// launch wrote it, so requests that may print take turns, except those that
	// have the same Owner and that is not empty.
	Owner string

	// Started is called when compiling is over and the jobs have a queue. Some
	// drivers compile again at a kernel's first launch: Paused is called before
	// that and Started after it, so that a timeout can leave it out. Either may
	// be nil. The calls do not overlap, must not block, and end before Run returns.
	Started, Paused func()
}

// A Result is what became of a Request.
type Result struct {
	// Parts are in job order and cover every job once.
	Parts []Part
	// Printf is the start of what kernels printed. Only a Process captures it.
	Printf string
	// Notes tell of choices and of loops that ran out.
	Notes []string

	// Busy runs from the first lease to the results, without compiling.
	Busy time.Duration
	// Compiled is set if the request met a kernel for the first time.
	Compiled bool
	// Launches counts launches of the user's kernels.
	Launches int64
	// Fused is set if any of them served several jobs.
	Fused bool
	// Queues is the most command queues that the request held at once.
	Queues int

	// Spans are the first few stages of the request and, with Profile, the
	// first commands on the device.
	Spans []Span
	// Profile and Timing are set with Request.Profile.
	Profile *opencl.Profile
	Timing  *Timing

	// ReadOnly is set with CheckOnly. With it, graph.Plan.Schedule gives the
	// plan as it would run.
	ReadOnly graph.Access

	memory *shm.Segment
}

// Release frees the memory of the outputs, which must not be used afterwards.
// A second call does nothing.
func (r *Result) Release() {
	if r.memory != nil {
		r.memory.Release()
	}
	r.memory, r.Parts = nil, nil
}

// A Part is consecutive jobs with one failure, or with outputs of the same shapes.
type Part struct {
	First, Count int
	Failure      *Failure
	// Static marks a failure that any job of the plan would have, if it had the
	// same values for the params, dimensions and inputs in DependsOn.
	Static    bool
	DependsOn []string
	// Outputs are in the order of Plan.Outputs. Each has Count arrays back to back.
	Outputs []graph.Array
}

// A Failure is why jobs have no outputs.
type Failure struct { //nolint:errname // it is a stored outcome first, and an error second
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Scope says whose fault it is. It is not stored.
	Scope Scope `json:"-"`
}

// A Scope is what a failure is to be blamed on.
type Scope uint8

const (
	// ScopeJob is the job's own values, or what its kernels did with them.
	ScopeJob Scope = iota
	// ScopeProgram is the graph or its source: no device would do better.
	ScopeProgram
	// ScopeDevice is this kind of device, which lacks memory or a feature, or
	// whose compiler refuses the source. Another kind may run the job.
	ScopeDevice
	// ScopeMachine is a passing state of this machine, such as a full disk. An
	// executor reports it as Run's error, and never in a Part.
	ScopeMachine
)

// beyondDevice returns err as the failure of a job that asks more than this kind of device has.
func beyondDevice(err error) error {
	return &Failure{Code: Invalid, Message: err.Error(), Scope: ScopeDevice}
}

func (f *Failure) Error() string { return string(f.Code) + ": " + f.Message }

// Code is a kind of failure.
type Code string

// An executor reports the first four. OutOfBounds on a Part of several jobs
// means that at least one of them is guilty: run fewer at a time, or Alone, to
// find it. The others are for the caller to charge once Run has failed.
const (
	Invalid     Code = "invalid"
	Build       Code = "build"
	OutOfMemory Code = "out_of_memory"
	OutOfBounds Code = "out_of_bounds"
	Crashed     Code = "crashed"
	Timeout     Code = "timeout"
	Cancelled   Code = "cancelled"
)

var (
	// ErrCrashed means that the process died, or that the device's context is
	// unusable. Any request then in flight may be the cause.
	ErrCrashed = errors.New("the executor crashed")
	// ErrSigkill comes with ErrCrashed when something outside killed the process.
	ErrSigkill = errors.New("it was killed from outside, by a user or for lack of memory")
	// ErrKilled means that the executor was closed, or its process killed to stop
	// another request. This request is not at fault.
	ErrKilled = errors.New("the executor was stopped")
)

// A Span is a stage of a request or a command on the device, in wall time.
type Span struct {
	Name       string // "compile", "lease", "upload", "run", "read back" or a step's label
	Start, End time.Time
	// Device is set if the times are from the device's clock. Queue then says
	// which of the request's queues had the command.
	Device bool
	Queue  int
	Jobs   int
}

// Timing is where the device's time went.
type Timing struct {
	// Nodes has each step that reached the device, in the plan's order.
	Nodes []NodeTime
	// CriticalPath labels the chain of dependent steps that took longest, and
	// Critical is their time. A loop stands for its body's own such chain.
	CriticalPath []string
	Critical     time.Duration
	// Parallelism is the mean number of steps running while any was.
	Parallelism float64
}

// NodeTime sums the commands of one step.
type NodeTime struct {
	Index    int // in Plan.Nodes
	Label    string
	Commands int64
	Total    time.Duration
}

// Memory is shared memory. Input data that lies in it reaches any Process
// without a copy.
type Memory struct {
	segment *shm.Segment
	size    int64
}

// Input and output segments are kept apart so that a child on a CPU device can
// map inputs read-only: no kernel can then change what a later job starts from.
var inputMemory, outputMemory shm.Pool

// Alloc returns size bytes of shared memory, which may hold earlier data.
// Released memory is kept for reuse, within a bound and for a few seconds.
func Alloc(size int64) (*Memory, error) {
	segment, err := inputMemory.Get(size)
	if err != nil {
		return nil, err
	}
	return &Memory{segment, size}, nil
}

// Bytes is valid until Release.
func (m *Memory) Bytes() []byte { return m.segment.Bytes()[:m.size:m.size] }

// Release gives the memory back. No request may still be using it. A second
// call does nothing.
func (m *Memory) Release() {
	if m.segment != nil {
		m.segment.Release()
		m.segment = nil
	}
}
