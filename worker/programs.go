package worker

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// A run has a program for each value of its compiler options. One that hangs or
// kills the compiler leaves no trace in the executor, so the device remembers it.

// keptPrograms bounds what a device remembers of one run's programs.
const keptPrograms = 4096

// programKey is equal for the jobs that one program serves.
func programKey(plan *graph.Plan, values graph.Batch, job int) string {
	var key []byte
	for _, name := range plan.OptionsDependOn() {
		if values.Params[name] != nil {
			key = fmt.Appendln(key, values.Value(name, job))
		} else {
			key = fmt.Appendln(key, values.Inputs[name].Shape)
		}
	}
	return string(key)
}

// beginsProgram reports whether a job's program may differ from that of the job before it.
func beginsProgram(names []string, values graph.Batch, job int) bool {
	return job == 0 || slices.ContainsFunc(names, func(name string) bool {
		return len(values.Params[name]) > 1 && values.Value(name, job) != values.Value(name, job-1)
	})
}

// oneJob returns a job's params and the shapes of its inputs.
func oneJob(values graph.Batch, job int) graph.Batch {
	one := graph.Batch{Count: 1, Params: map[string][]graph.Value{}, Inputs: map[string]graph.Array{}}
	for name := range values.Params {
		one.Params[name] = []graph.Value{values.Value(name, job)}
	}
	for name, a := range values.Inputs {
		one.Inputs[name] = graph.Array{Type: a.Type, ItemSize: a.ItemSize, Shape: a.Shape}
	}
	return one
}

// noteTrouble makes the device wary of a run that cost it an executor, and remembers a program that did.
func (b *batch) noteTrouble(req executor.Request, t trial, v verdict) {
	if t.compiling || t.event == crashed || t.event == killed {
		b.estimate.wary.Store(true)
	}
	if t.compiling && (v == store || v == refuse) {
		b.estimate.programs.Add(programKey(req.Plan, req.Batches[0], 0), t.failure)
	}
}

// checkPrograms builds each of a request's programs that it has not met, on its
// own. It settles the request unless all of them leave the compiler standing.
func (b *batch) checkPrograms(req executor.Request) (r ruling, settled bool) {
	t := trial{compiling: true, machineChecked: true}
	mixed, names := false, req.Plan.OptionsDependOn()
	for _, values := range req.Batches {
		for job := range values.Count {
			t.jobs++
			if !beginsProgram(names, values, job) {
				continue
			}
			f, r := b.programFailure(req, values, job)
			if r.verdict == handBack || r.verdict == heal {
				return r, true
			}
			mixed = mixed || t.jobs > 1 && (f == nil) != (t.failure == nil)
			if f != nil {
				t.failure = f
			}
		}
	}
	if mixed {
		return ruling{verdict: split, failure: t.failure}, true
	}
	if t.failure == nil {
		return ruling{}, false
	}
	return b.rule(t, nil), true
}

// programFailure returns what a job's program does to the compiler, or nil.
func (b *batch) programFailure(req executor.Request, values graph.Batch, job int) (f *jobs.Failure, r ruling) {
	key, programs := programKey(req.Plan, values, job), b.estimate.programs
	if f, known := programs.Get(key); known {
		return f, r
	}
	if b.estimate.checking.Acquire(b.ctx, 1) != nil {
		return nil, ruling{verdict: handBack}
	}
	defer b.estimate.checking.Release(1)
	if f, known := programs.Get(key); known {
		return f, r
	}
	req.Batches, req.CheckOnly = []graph.Batch{oneJob(values, job)}, true
	r = b.tryUntilJudged(req, true)
	r.release()
	if r.verdict == store || r.verdict == refuse {
		f, _, _ = programs.PeekOrAdd(key, nil) // noteTrouble has added it if it did harm
	}
	return f, r
}
