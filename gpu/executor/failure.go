package executor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/clfleet/clfleet/gpu/executor/internal/child"
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
)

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

// An executor reports the first four. If more than 64 jobs were on the device
// with an out-of-bounds write, all of them get OutOfBounds: run fewer at a time, or Alone,
// to find the guilty. The others are for the caller to charge once Run has failed.
const (
	Invalid      Code = "invalid"
	Build        Code = "build"
	OutOfMemory  Code = "out_of_memory"
	OutOfBounds  Code = "out_of_bounds"
	Crashed      Code = "crashed"
	Timeout      Code = "timeout"
	Cancelled    Code = "cancelled"
	InputChanged Code = "input_changed"
	Internal     Code = "internal" // a bug in clfleet: its Go code panicked
)

var (
	// ErrCrashed means that the process died, or that the device's context is
	// unusable. Any request then in flight may be the cause. If out-of-bounds writes that
	// did not stop were the reason, the error wraps a *Failure too.
	ErrCrashed = child.ErrCrashed
	// ErrSigkill comes with ErrCrashed when something outside killed the process.
	ErrSigkill = child.ErrSigkill
	// ErrKilled means that the executor was closed, or its process killed to stop
	// another request. This request is not at fault.
	ErrKilled = child.ErrKilled
)

// failureOf returns an error that is some job's fault as its failure.
func failureOf(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	return &Failure{Code: Invalid, Message: err.Error()}
}

func outOfMemory(message string) *Failure {
	return &Failure{Code: OutOfMemory, Scope: ScopeDevice, Message: message}
}

func tooLarge(need, have int64) *Failure {
	return outOfMemory(fmt.Sprintf("the job needs %s of device memory, and the device has %s for jobs", formatBytes(need), formatBytes(have)))
}

func formatBytes(n int64) string { return fmt.Sprintf("%s (%d bytes)", humanize.IBytes(uint64(n)), n) }

// outOfBoundsFailure explains an out-of-bounds write of one of a size group's jobs.
func outOfBoundsFailure(l sizeGroup, write memory.OutOfBounds) *Failure {
	info := l.programGroup.program.plan.Arrays()[write.Array]
	names := strings.Join(l.programGroup.namesOf(write.Array), " or ")
	if l.count > 1 {
		return &Failure{Code: OutOfBounds, Message: fmt.Sprintf("%s: a kernel of one of these %d jobs wrote outside an array, near %s", info.Pos, l.count, names)}
	}
	array := l.jobRanges[0].group.checked.Arrays[write.Array]
	unit := int64(array.ElementSize())
	where, index := "past the end of", write.Offset/unit
	if write.Offset < 0 {
		where, index = "before the start of", (write.Offset-unit+1)/unit
	}
	return &Failure{Code: OutOfBounds, Message: fmt.Sprintf("%s: a kernel wrote %s %s, which has %d elements, at index %d", info.Pos, where, names, array.Len(), index)}
}

// namesOf returns every name that may have stood for an array's storage.
func (f *programGroup) namesOf(storage int) []string {
	arrays := []int{storage}
	for other, place := range f.schedule.Arrays {
		if place.Used && place.Owner == storage && other != storage {
			arrays = append(arrays, other)
		}
	}
	for known := 0; known < len(arrays); known++ {
		visit(f.schedule.Tasks, func(n *graph.Node) {
			pair := []int{n.Dst.Array, n.Src.Array}
			if i := slices.Index(pair, arrays[known]); n.Kind == graph.StepSwap && i >= 0 && !slices.Contains(arrays, pair[1-i]) {
				arrays = append(arrays, pair[1-i])
			}
		})
	}
	names := make([]string, len(arrays))
	for i, array := range arrays {
		names[i] = f.program.plan.Arrays()[array].Name
	}
	return names
}

// failedJobs is jobs with one failure.
type failedJobs struct {
	jobRange jobRange
	failure  *Failure
	step     *graph.Node // at which they failed, if they got that far
	static   bool        // see Part.Static
}

// failedParts makes one part of neighbours that have failed alike.
func failedParts(plan *graph.Plan, failed []failedJobs) (parts []Part) {
	first := func(f failedJobs) int { return f.jobRange.group.job + f.jobRange.first }
	slices.SortFunc(failed, func(a, b failedJobs) int { return cmp.Compare(first(a), first(b)) })
	for len(failed) > 0 {
		lead, same := failed[0], true
		part := Part{First: first(lead), Failure: lead.failure, Static: lead.static}
		for len(failed) > 0 && first(failed[0]) == part.First+part.Count && lead.resembles(failed[0]) {
			same = same && failed[0].failure.Message == lead.failure.Message
			part.Count += failed[0].jobRange.count
			failed = failed[1:]
		}
		if !same {
			part.Failure = new(*lead.failure)
			part.Failure.Message += fmt.Sprintf(" (the values are those of the first of %d jobs that fail here)", part.Count)
		}
		if part.Static {
			part.DependsOn = plan.OptionsDependOn()
		}
		parts = append(parts, part)
	}
	return parts
}

func (f failedJobs) resembles(other failedJobs) bool {
	sameStep := f.step != nil && f.step == other.step && f.failure.Scope == other.failure.Scope
	return f.jobRange.group == other.jobRange.group && (f.failure == other.failure || sameStep)
}
