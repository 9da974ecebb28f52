package jobs

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/files"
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
	reduced *reduced // or nil
}

// Output is one output of all jobs of an Outcome.
type Output struct {
	Name        string
	graph.Array // one job's type and shape, without Data

	body         records.Body
	access       *files.Access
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

// Jobs returns the same output of count jobs, from the nth of its own on.
func (o Output) Jobs(nth, count int64) Output {
	return o.Section(nth*o.Size(), count*o.Size())
}

// Section returns the output cut down to n of its bytes, from an offset on.
func (o Output) Section(offset, n int64) Output {
	offset = min(max(offset, 0), o.size)
	o.offset, o.size = o.offset+offset, min(n, o.size-offset)
	return o
}

// ReadInto fills p with the start of what Copy writes, and makes no other copy.
func (o Output) ReadInto(ctx context.Context, p []byte) error {
	if int64(len(p)) > o.size {
		return fmt.Errorf("%s has %d bytes, too few to fill %d", o.Name, o.size, len(p))
	}
	return o.body.ReadAt(ctx, p, o.offset)
}

// Use calls use with what Copy writes, which it must neither change nor keep.
// The large results of a transient run on this machine get there with no copy.
func (o Output) Use(ctx context.Context, use func(data []byte) error) error {
	if mapping, ok := o.body.Map(o.offset, o.size); ok {
		defer mapping.Release()
		return use(mapping.Data)
	}
	data, err := o.body.Slice(ctx, o.offset, o.size)
	if err != nil {
		return err
	}
	return use(data)
}

// File returns where another process of this user can map what Use would show with no copy, if it would.
func (o Output) File() (path string, offset int64, ok bool) {
	return o.body.Locate(o.offset, o.size)
}

// OutputOf returns an output that is in memory. The array has one job's shape, and the Data of all.
func OutputOf(name string, a graph.Array) Output {
	data := a.Data
	a.Data = nil
	return Output{Name: name, Array: a, body: records.Inline(data), size: int64(len(data))}
}

// Outcomes yields each job's outcome exactly once, in the order they were
// stored, and ends when the run is complete. It waits through restarts of the broker.
// Meanwhile it reads the run's files for the workers that cannot reach them.
//
// In a transient run an outcome's outputs must be read before the loop goes on,
// and a later loop starts with the batch in which the last one was left.
func (r *Run) Outcomes(ctx context.Context) iter.Seq2[*Outcome, error] {
	return func(yield func(*Outcome, error) bool) {
		err := r.follow(ctx, func(results runstore.Results) bool {
			r.yielded.Add(1)
			for _, o := range r.outcomesOf(results) {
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

func (r *Run) follow(ctx context.Context, visit func(runstore.Results) bool) error {
	stop, err := r.stored.Serve()
	if err != nil {
		return err
	}
	defer stop()
	if r.stored.Root.Transient {
		return r.stored.Consume(ctx, visit)
	}
	var readErr error
	err = r.stored.Follow(ctx, false, func(s runstore.Settlement) bool {
		var results runstore.Results
		results, readErr = r.stored.Read(ctx, s)
		return readErr == nil && visit(results)
	})
	return cmp.Or(readErr, err)
}

// Failures returns up to limit of the outcomes that are failures or
// cancellations, the first stored first. It does not wait for a run that is
// still going, and passes over batches without a failure by their headers.
func (r *Run) Failures(ctx context.Context, limit int) ([]*Outcome, error) {
	var failures []*Outcome
	for o, err := range r.outcomesSoFar(ctx, limit, func(s runstore.Settlement) bool { return s.Failures }, nil) {
		if err != nil {
			return nil, err
		}
		if o.Failure != nil {
			failures = append(failures, o)
		}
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
	return r.outcomesOf(results), nil
}

func (r *Run) outcomesOf(results runstore.Results) []*Outcome {
	batch, declared := &results.Outcome, r.Plan().Outputs()
	var outcomes []*Outcome
	for _, p := range results.Pieces {
		var nth int64
		for jobs := range r.stored.Root.Only.Ranges(p.Jobs) {
			o := &Outcome{First: jobs.First, Count: jobs.Count(), Failure: p.Failure.Failure(), Worker: batch.Worker, Device: batch.Device}
			for j, out := range p.Outputs {
				all := Output{declared[j].Name, out.Like, results.Body, r.stored.Access, out.Offset, out.Size}
				o.Outputs = append(o.Outputs, all.Jobs(nth, o.Count))
			}
			outcomes = append(outcomes, o)
			nth += o.Count
		}
	}
	outcomes[0].Printf, outcomes[0].Notes, outcomes[0].Profile = batch.Printf, batch.Notes, batch.Profile
	if batch.Reduced > 0 {
		outcomes[0].reduced = &reduced{run: r, body: results.Body, size: batch.Reduced, whole: results.Whole, name: batch.Partial, replaces: batch.Replaces}
	}
	return outcomes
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

// load is Add, and reads the outputs into memory.
func (j *Joiner) load(ctx context.Context, o *Outcome) (batches []*loaded, _ error) {
	joined, err := j.Add(ctx, o)
	for _, whole := range joined {
		batch := &loaded{Outcome: whole}
		for _, out := range whole.Outputs {
			data, err := out.body.Slice(ctx, out.offset, out.size)
			if err != nil {
				return nil, err
			}
			batch.data = append(batch.data, data)
		}
		batches = append(batches, batch)
	}
	return batches, err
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
// Tiles are joined, so it yields the jobs of the sweep, with whole arrays.
func (r *Run) Results(ctx context.Context) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		joiner := newSpace(r.Plan(), &r.stored.Root, r.stored.Table).NewJoiner()
		for o, err := range r.Outcomes(ctx) {
			if err != nil {
				yield(Result{}, err)
				return
			}
			batches, err := joiner.load(ctx, o)
			if err != nil {
				yield(Result{}, err)
				return
			}
			for _, batch := range batches {
				for i := range batch.Count {
					if !yield(Result{batch.First + i, batch.Failure, batch}, nil) {
						return
					}
				}
			}
		}
	}
}
