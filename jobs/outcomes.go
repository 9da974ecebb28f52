package jobs

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Failure says why a job has no result.
type Failure = executor.Failure //nolint:errname // it is a job's outcome first, and an error second

// Outcome is what became of consecutive jobs: a failure, or outputs of one shape.
type Outcome struct {
	First, Count   int64
	Failure        *Failure
	Outputs        []Output // in the order of the graph's outputs
	Worker, Device string
	// These belong to a whole batch, and come with its first Outcome.
	Printf  string
	Notes   []string
	Profile *opencl.Profile
}

// Output is one output of all jobs of an Outcome.
type Output struct {
	Name        string
	graph.Array // one job's type and shape, without Data

	body         records.Body
	offset, size int64
}

// Copy writes each job's array to w, back to back, in bounded memory.
func (o Output) Copy(ctx context.Context, w io.Writer) error {
	return o.body.Copy(ctx, w, o.offset, o.size)
}

// Open returns a reader of what Copy writes.
func (o Output) Open(ctx context.Context) io.ReadCloser {
	return o.body.Open(ctx, o.offset, o.size)
}

// Outcomes yields each job's outcome exactly once, in the order they were
// stored, and ends when the run is complete. It waits through restarts of the broker.
func (r *Run) Outcomes(ctx context.Context) iter.Seq2[*Outcome, error] {
	return func(yield func(*Outcome, error) bool) {
		err := r.stored.Follow(ctx, false, func(s runstore.Settlement) bool {
			outcomes, err := r.read(ctx, s)
			if err != nil {
				yield(nil, err)
				return false
			}
			for _, o := range outcomes {
				if !yield(o, nil) {
					return false
				}
			}
			return true
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// Failures returns up to limit of the outcomes that are failures or
// cancellations, the first stored first. It does not wait for a run that is
// still going, and passes over batches without a failure by their headers.
func (r *Run) Failures(ctx context.Context, limit int) ([]*Outcome, error) {
	settlements, err := r.stored.Failures(ctx, limit)
	if err != nil {
		return nil, err
	}
	var failures []*Outcome
	for _, s := range settlements {
		outcomes, err := r.read(ctx, s)
		if err != nil {
			return nil, err
		}
		failures = append(failures, slices.DeleteFunc(outcomes, func(o *Outcome) bool { return o.Failure == nil })...)
		if len(failures) >= limit {
			return failures[:limit], nil
		}
	}
	return failures, nil
}

func (r *Run) read(ctx context.Context, s runstore.Settlement) ([]*Outcome, error) {
	results, err := r.stored.Read(ctx, s)
	if err != nil {
		return nil, err
	}
	batch, declared := &results.Outcome, r.Plan().Outputs()
	outcomes := make([]*Outcome, len(results.Pieces))
	for i, p := range results.Pieces {
		o := &Outcome{First: p.Jobs.First, Count: p.Jobs.Count(), Failure: p.Failure.Failure(), Worker: batch.Worker, Device: batch.Device}
		for j, out := range p.Outputs {
			o.Outputs = append(o.Outputs, Output{declared[j].Name, out.Like, results.Body, out.Offset, out.Size})
		}
		outcomes[i] = o
	}
	outcomes[0].Printf, outcomes[0].Notes, outcomes[0].Profile = batch.Printf, batch.Notes, batch.Profile
	return outcomes, nil
}

// Result is what became of one job.
type Result struct {
	Job     int64
	Failure *Failure // nil if the job succeeded
	batch   *loaded
}

// loaded is an Outcome with its outputs in memory.
type loaded struct {
	*Outcome
	data [][]byte
}

// Device names the device that ran the job.
func (r Result) Device() string { return r.batch.Device }

// Output returns the named output. It is the zero Array if the job failed, or
// the graph has no such output.
func (r Result) Output(name string) graph.Array {
	for i, data := range r.batch.data {
		if o := &r.batch.Outputs[i]; o.Name == name {
			a, size := o.Array, int64(len(data))/r.batch.Count
			a.Data = data[(r.Job-r.batch.First)*size:][:size:size]
			return a
		}
	}
	return graph.Array{}
}

// Results is Outcomes a job at a time, with the outputs in memory. On an open
// run it yields results while jobs are being added, and ends after the seal.
func (r *Run) Results(ctx context.Context) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		for o, err := range r.Outcomes(ctx) {
			batch := &loaded{Outcome: o}
			for i := 0; err == nil && i < len(o.Outputs); i++ {
				var data []byte
				data, err = o.Outputs[i].body.Slice(ctx, o.Outputs[i].offset, o.Outputs[i].size)
				batch.data = append(batch.data, data)
			}
			if err != nil {
				yield(Result{}, err)
				return
			}
			for i := range o.Count {
				if !yield(Result{o.First + i, o.Failure, batch}, nil) {
					return
				}
			}
		}
	}
}
