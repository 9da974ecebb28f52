package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/jobs/internal/store"
)

// Failure says why a job has no result.
type Failure = executor.Failure //nolint:errname // it is a job's outcome first, and an error second

func faultOf(f *Failure) *fault {
	if f == nil {
		return nil
	}
	return &fault{string(f.Code), f.Message}
}

func (f *fault) failure() *Failure {
	if f == nil {
		return nil
	}
	return &Failure{Code: executor.Code(f.Code), Message: f.Message}
}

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

	body         store.Body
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

// idleCheck is how long a reader waits for an outcome before it looks whether one can still come.
const idleCheck = time.Second

// Outcomes yields each job's outcome exactly once, in the order they were
// stored, and ends when the run is complete. It waits through restarts of the broker.
func (r *Run) Outcomes(ctx context.Context) iter.Seq2[*Outcome, error] {
	return func(yield func(*Outcome, error) bool) {
		err := r.follow(ctx, false, func(record *store.Record, jobs store.Range) (bool, error) {
			outcomes, err := r.decodeOutcome(ctx, record, jobs)
			for _, o := range outcomes {
				if !yield(o, nil) {
					return false, nil
				}
			}
			return true, err
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// follow visits the records that settle jobs, until the run is complete or visit returns false.
func (r *Run) follow(ctx context.Context, headersOnly bool, visit func(*store.Record, store.Range) (bool, error)) error {
	cursor := r.client.store.Follow(store.Query{Filter: r.root.Key.Outcomes(), HeadersOnly: headersOnly})
	defer cursor.Close()
	var t tally
	defer func() { r.remember(t) }()
	for !r.covers(&t) {
		record, err := cursor.Next(ctx, idleCheck)
		if errors.Is(err, store.ErrIdle) {
			err = r.nudge(ctx)
		}
		if errors.Is(err, ErrUnavailable) && !r.client.conn.NATS.IsClosed() {
			continue
		}
		if err != nil {
			return err
		}
		if record == nil {
			continue
		}
		if jobs, settles := r.countOutcome(&t, record); settles {
			if more, err := visit(record, jobs); err != nil || !more {
				return err
			}
		}
	}
	return nil
}

// nudge does for a quiet run whatever a process that died left undone, so
// that waiting for it ends even when no worker is up.
func (r *Run) nudge(ctx context.Context) error {
	if _, _, err := r.count(ctx); err != nil {
		return err
	}
	halt, err := r.halted(ctx)
	if err != nil {
		return err
	}
	if halt != nil {
		err = r.settle(ctx, halt)
	} else {
		err = r.client.Tidy(ctx)
	}
	if errors.Is(err, ErrFull) {
		return nil
	}
	return err
}

func (r *Run) decodeOutcome(ctx context.Context, record *store.Record, jobs store.Range) ([]*Outcome, error) {
	stored, body, err := store.Decode[outcome](ctx, record)
	if err != nil {
		return nil, fmt.Errorf("the outcome of jobs %d to %d: %w", jobs.First, jobs.Last, err)
	}
	malformed := func() error {
		return fmt.Errorf("%w: the outcome of jobs %d to %d does not fit the run", store.ErrMalformed, jobs.First, jobs.Last)
	}
	declared := r.plan.Outputs()
	outcomes := make([]*Outcome, len(stored.Parts))
	next, offset := jobs.First, int64(0)
	for i, p := range stored.Parts {
		if p.Count < 1 || p.Count > jobs.Last-next+1 || p.Failure == nil && len(p.Outputs) != len(declared) {
			return nil, malformed()
		}
		o := &Outcome{First: next, Count: p.Count, Failure: p.Failure.failure(), Worker: stored.Worker, Device: stored.Device}
		for j := 0; p.Failure == nil && j < len(declared); j++ {
			like := p.Outputs[j]
			if like.Type.Stored() != declared[j].Type.Stored() || like.Size() < 0 || like.Size() > (body.Size()-offset)/p.Count {
				return nil, malformed()
			}
			o.Outputs = append(o.Outputs, Output{declared[j].Name, like, body, offset, like.Size() * p.Count})
			offset += like.Size() * p.Count
		}
		outcomes[i], next = o, next+p.Count
	}
	if next != jobs.Last+1 {
		return nil, malformed()
	}
	outcomes[0].Printf, outcomes[0].Notes, outcomes[0].Profile = stored.Printf, stored.Notes, stored.Profile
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
