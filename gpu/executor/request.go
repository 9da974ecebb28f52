package executor

import (
	"fmt"
	"iter"
	"os"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/printout"
	"github.com/clfleet/clfleet/gpu/executor/internal/shm"
	"github.com/clfleet/clfleet/gpu/executor/internal/totals"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/reduce"
)

// A Request is jobs of one plan, numbered from 0 across its batches. Its arrays
// must not change until Run returns.
type Request struct {
	Plan    *graph.Plan
	Batches []graph.Batch

	// First is the run's number for job 0, and Axes give its jobs their rows. Only reductions need them.
	// Firsts, if set, has the number of each batch's first job instead, for a run that leaves some out.
	First  int64
	Firsts []int64
	Axes   reduce.Axes

	// Windows, if set, takes the place of Batches and Firsts, so that inputs can stream through
	// bounded memory. Each is done with when the next is asked for. Jobs is about how many all have.
	Windows iter.Seq[Window]
	Jobs    int64

	// Alone gives each job launches and arrays of its own.
	Alone bool
	// Profile times every command on the device's clock.
	Profile bool
	// CheckOnly builds the program and checks arguments and launch sizes, but
	// runs nothing. Inputs need no Data, and the Parts have none.
	CheckOnly bool
	// Explain, with CheckOnly, also builds wrappers and gives Result.Sharing.
	Explain bool

	// Owner names whose jobs these are. A driver's printf text does not say which
	// launch wrote it, so requests that may print take turns, except those that
	// have the same Owner and that is not empty.
	Owner string

	// Started is called when compiling is over and the jobs have a queue. Some
	// drivers compile again at a kernel's first launch: Paused is called before
	// that and Started after it, so that a timeout can leave it out. Either may
	// be nil. The calls do not overlap, must not block, and end before Run returns.
	Started, Paused func()

	// Outputs, if set, may give a file for so many bytes of outputs, as Map takes
	// it. The result's arrays are then in that file, if Result.OffsetInFile says so.
	Outputs func(size int64) *os.File

	totals totals.Call
}

// A Window is the next jobs of a Request. Without Firsts, their numbers follow those before.
type Window struct {
	Batches []graph.Batch
	Firsts  []int64
}

// outputsIn returns the memory for a request's outputs.
func (r *Request) outputsIn(pool *shm.Pool, size int64) (*shm.Segment, error) {
	var file *os.File
	if r.Outputs != nil {
		file = r.Outputs(size)
	}
	if file == nil {
		return pool.Get(size)
	}
	segment, err := pool.Adopt(file)
	if err != nil {
		return nil, err
	}
	if int64(len(segment.Bytes())) < size {
		segment.Release()
		return nil, fmt.Errorf("%s is too small for %d bytes of outputs", file.Name(), size)
	}
	return segment, nil
}

// A Result is what became of a Request.
type Result struct {
	// Parts are in job order and cover every job once.
	Parts []Part
	// Reduced is the plan's reductions of the jobs that have succeeded, if there are any of both.
	Reduced *reduce.Partial `msgpack:"-"`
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

	// Spans are the phases of the request and, with Profile, the commands on
	// the device. After the first few, one span sums up all of a name.
	Spans []Span
	// Profile and Timing are set with Request.Profile. Timing is of the first window.
	Profile *opencl.Profile
	Timing  *Timing

	// ReadOnly is set with CheckOnly. With it, graph.Plan.Schedule gives the
	// plan as it would run.
	ReadOnly graph.Access
	// Sharing is set with Explain. It has each kernel that runs.
	Sharing []Sharing

	memory  []*shm.Segment
	printed printout.Text // that Printf shows
}

// Jobs counts those that the Parts cover.
func (r *Result) Jobs() (jobs int) {
	for i := range r.Parts {
		jobs += r.Parts[i].Count
	}
	return jobs
}

// Sharing says whether jobs share the launches of a kernel.
type Sharing struct {
	Kernel string
	// Obstacle is empty if they do. Otherwise it has the file, the line and the reason.
	Obstacle string
}

// OffsetInFile returns where an output's data starts in the file of Request.Outputs, if it is there.
func (r *Result) OffsetInFile(data []byte) (int64, bool) {
	if len(r.memory) != 1 || !r.memory[0].Adopted() {
		return 0, false
	}
	offset, ok := shm.Offset(r.memory[0].Bytes(), data)
	return Margin + int64(offset), ok
}

// Release frees the memory of the outputs, which must not be used afterwards.
// A second call does nothing.
func (r *Result) Release() {
	for _, block := range r.memory {
		block.Release()
	}
	r.memory, r.Parts, r.Reduced = nil, nil, nil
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

// A Span is a phase of a request or a command on the device, in wall time.
type Span struct {
	Name       string // "compile", "lease", "upload", "run", "read back" or a step's label
	Start, End time.Time
	// Device is set if the times are from the device's clock. Queue then says
	// which of the request's queues had the command.
	Device bool
	Queue  int
	Jobs   int
	// More counts the later spans of the same name whose times were added to End.
	More int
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
