package child

import (
	"context"
	"errors"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

// A call goes from a Process to its child. The child is the same program and
// nothing here is stored, so there is no format version.
type call[Config any] struct {
	Op op
	ID uint64 // of the call, or for opMapInput, opMapOutput and opUnmap of a segment

	Selectors []string // opDiscover, opOpen
	Config    *Config  // opOpen
	Run       *runCall
	Level     opencl.ResetLevel
}

type op uint8

const (
	opDiscover op = iota + 1
	opOpen
	opRun
	opStatus
	opReset
	// These get no reply of their own.
	opCancel
	opMapInput // comes with the segment's file, as opMapOutput does
	opMapOutput
	opUnmap
)

type runCall struct {
	Plan   string       // its hash
	Graph  *graph.Graph // if the child does not have the plan
	Forget string       // a plan that the child may drop

	Batches []batchCall
	Outputs place
	Flags   Flags
}

type batchCall struct {
	Count   int
	Repeats map[string]graph.Repeat
	Params  []argument
	Inputs  []argument
}

// An argument is a param's values, or an input with its Data taken out.
type argument struct {
	Name  string
	Array graph.Array
	Data  place
}

// A place is bytes in a segment.
type place struct {
	Segment      uint64
	Offset, Size int
}

// A reply answers the call of the same ID. Before the last one, a run may have
// replies that only tell of its Clock.
type reply[Result, Status any] struct {
	ID    uint64
	Clock clockChange
	Err   *remoteError

	Devices []opencl.Info
	Result  *Result
	Status  *Status
	Report  *opencl.ResetReport
}

type clockChange uint8

const (
	clockStarted clockChange = iota + 1
	clockPaused
)

// sentinels are the errors that keep their identity between processes.
var sentinels = []error{ErrCrashed, context.Canceled, opencl.ErrNoDevice, streams.ErrTimeout}

type remoteError struct {
	Message  string
	Sentinel int // an index, or -1
	Runaway  *Runaway
}

func remote(err error) *remoteError {
	if err == nil {
		return nil
	}
	return &remoteError{Message: err.Error(), Sentinel: slices.IndexFunc(sentinels, func(s error) bool { return errors.Is(err, s) })}
}

func (e *remoteError) Error() string { return e.Message }

func (e *remoteError) Unwrap() error {
	if e.Runaway == nil {
		return nil
	}
	return e.Runaway
}

func (e *remoteError) Is(target error) bool {
	return e.Sentinel >= 0 && slices.Index(sentinels, target) == e.Sentinel
}
