package jobs

import (
	"context"
	"fmt"
	"iter"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Given is what one job was given for a param, a dimension or an input.
type Given struct {
	Name  string
	Swept bool        // jobs have it each for themselves
	Value graph.Value // not Valid for an input
	Array graph.Array // an input's type and shape, without Data
	Item  int64       // which of the name's values or arrays the job takes
	// Origin is what an input's Source called its arrays, if that was the same for all.
	Origin string
}

// Given returns what each of count jobs from first on was given. Defaults are left out.
func (r *Run) Given(ctx context.Context, first int64, count int) ([][]Given, error) {
	want := records.Range{First: first, Last: first + int64(count) - 1}
	if err := r.has(ctx, want); err != nil {
		return nil, err
	}
	all := make([][]Given, 0, count)
	err := r.stored.EachSegment(ctx, want, func(s *runstore.Segment) error {
		batches, err := s.Table.Describe(ctx, s.Jobs.Overlap(want))
		for _, b := range batches {
			for i := range b.Count {
				job, given := first+int64(len(all)), make([]Given, len(s.Table))
				for nth, c := range s.Table {
					given[nth] = Given{Name: c.Name, Swept: c.Swept, Array: b.Inputs[c.Name], Item: s.Table.Item(nth, job), Origin: r.stored.Root.Origins[c.Name]}
					if values := b.Params[c.Name]; values != nil {
						given[nth].Value = values[min(i, len(values)-1)]
					}
				}
				all = append(all, given)
			}
		}
		return err
	})
	return all, err
}

// Inputs returns one job's inputs, with their data.
func (r *Run) Inputs(ctx context.Context, job int64) (inputs map[string]graph.Array, err error) {
	want := records.Range{First: job, Last: job}
	if err := r.has(ctx, want); err != nil {
		return nil, err
	}
	err = r.stored.EachSegment(ctx, want, func(s *runstore.Segment) error {
		batches, err := s.Table.Load(ctx, want, plainMemory{})
		if err == nil {
			inputs = batches[0].Inputs
		}
		return err
	})
	return inputs, err
}

// plainMemory takes a job's inputs from the heap.
type plainMemory struct{}

func (plainMemory) Alloc(size int64) ([]byte, error) { return make([]byte, size), nil }

func (plainMemory) Shared(_ string, size int64, fill func([]byte) error) ([]byte, error) {
	data := make([]byte, size)
	return data, fill(data)
}

func (r *Run) has(ctx context.Context, jobs records.Range) (err error) {
	n, sealed := r.Jobs()
	if !sealed && jobs.Last >= n {
		n, _, err = r.stored.Count(ctx)
	}
	if err == nil && (jobs.First < 0 || jobs.Last < jobs.First || jobs.Last >= n) {
		err = &InvalidError{fmt.Errorf("run %s has no job %d: its jobs are 0 to %d", r.ID(), jobs.Last, n-1)}
	}
	return err
}

// Outcome returns the Outcome that holds a job, or nil if the job has none yet.
func (r *Run) Outcome(ctx context.Context, job int64) (*Outcome, error) {
	want := records.Range{First: job, Last: job}
	if err := r.has(ctx, want); err != nil {
		return nil, err
	}
	for o, err := range r.outcomesSoFar(ctx, want) {
		if err != nil || o.First <= job && job < o.First+o.Count {
			return o, err
		}
	}
	return nil, nil
}

// OutcomesSoFar is Outcomes without the wait: it ends with the last one that is stored now.
func (r *Run) OutcomesSoFar(ctx context.Context) iter.Seq2[*Outcome, error] {
	return r.outcomesSoFar(ctx, records.Range{Last: MaxJobs - 1})
}

// outcomesSoFar reads the batches that have some of these jobs.
func (r *Run) outcomesSoFar(ctx context.Context, jobs records.Range) iter.Seq2[*Outcome, error] {
	return func(yield func(*Outcome, error) bool) {
		settlements, err := r.stored.Settled(ctx, jobs)
		for i := 0; err == nil && i < len(settlements); i++ {
			var outcomes []*Outcome
			outcomes, err = r.read(ctx, settlements[i])
			for _, o := range outcomes {
				if !yield(o, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
