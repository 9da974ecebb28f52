package jobs

import (
	"context"
	"iter"
	"math"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// Inputs returns one job's inputs, with their data.
func (r *Run) Inputs(ctx context.Context, job int64) (inputs map[string]graph.Array, _ error) {
	want, err := r.locate(ctx, job)
	if err != nil {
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

// locate returns a job as tickets and stored outcomes count it.
func (r *Run) locate(ctx context.Context, job int64) (records.Range, error) {
	s, err := r.Space(ctx)
	if err != nil {
		return records.Range{}, err
	}
	nth := s.Only.Below(job)
	return records.Range{First: nth, Last: nth}, s.checkRuns(job)
}

// Outcome returns the Outcome that holds a job, or nil if the job has none yet.
func (r *Run) Outcome(ctx context.Context, job int64) (*Outcome, error) {
	want, err := r.locate(ctx, job)
	if err != nil {
		return nil, err
	}
	hasJob := func(s runstore.Settlement) bool { return s.Jobs.Contains(want) }
	for o, err := range r.outcomesSoFar(ctx, 1, hasJob, nil) {
		if err != nil || o.First <= job && job < o.First+o.Count {
			return o, err
		}
	}
	return nil, nil
}

// OutcomesSoFar is Outcomes without the wait: it ends with the last one that is stored now.
func (r *Run) OutcomesSoFar(ctx context.Context) iter.Seq2[*Outcome, error] {
	return r.outcomesSoFar(ctx, math.MaxInt, anyBatch, nil)
}

func anyBatch(runstore.Settlement) bool { return true }

// outcomesSoFar reads up to limit of the batches that are wanted, and yields the outcomes of those that keep, if set, keeps.
func (r *Run) outcomesSoFar(ctx context.Context, limit int, wanted func(runstore.Settlement) bool, keep func(first *Outcome) bool) iter.Seq2[*Outcome, error] {
	return func(yield func(*Outcome, error) bool) {
		settlements, err := r.stored.Settled(ctx, limit, wanted)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, s := range settlements {
			outcomes, err := r.read(ctx, s)
			if err != nil {
				yield(nil, err)
				return
			}
			if keep != nil && !keep(outcomes[0]) {
				continue
			}
			for _, o := range outcomes {
				if !yield(o, nil) {
					return
				}
			}
		}
	}
}
