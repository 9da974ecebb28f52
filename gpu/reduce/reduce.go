// Package reduce computes a plan's reductions, whose bits do not depend on the
// order in which jobs arrive or on how they are grouped.
//
// Nothing is rounded until the end. Sums of values and of their squares are kept
// as fixed-point numbers with as many digits as they need, and extremes are
// compared by a total order. So a [Partial] of some jobs can be merged with any other.
package reduce

import (
	"fmt"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// MaxElements is the most elements that the result of a reduction can have.
const MaxElements = 1 << 30

// An Axis is the swept name that a reduction runs over. The zero Axis stands for all jobs.
type Axis struct {
	Len    int64 // how many values it has
	Repeat int64 // how many consecutive jobs have the same
	Rows   int64 // the run's jobs, divided by Len
}

// Row returns the row of the result that a job adds to.
func (a Axis) Row(job int64) int64 {
	if a.Len == 0 {
		return 0
	}
	return job/(a.Repeat*a.Len)*a.Repeat + job%a.Repeat
}

// FirstJob returns the lowest job that adds to a row.
func (a Axis) FirstJob(row int64) int64 {
	if a.Len == 0 {
		return 0
	}
	return row/a.Repeat*a.Repeat*a.Len + row%a.Repeat
}

// Together returns how many jobs, from one on and up to most, add to the same row.
func (a Axis) Together(job, most int64) int64 {
	switch {
	case a.Len == 0:
		return most
	case a.Repeat == 1:
		return min(most, a.Len-job%a.Len)
	default:
		return 1
	}
}

// Axes has the Axis of each name that a plan's reductions run over.
type Axes map[string]Axis

// A Partial is the reductions of some jobs. It is for one goroutine.
type Partial struct {
	totals []total // by reduction
}

// New returns the Partial of no jobs.
func New(plan *graph.Plan, axes Axes) (*Partial, error) {
	p := &Partial{}
	for _, info := range plan.Reductions() {
		axis := axes[info.Over]
		if info.Over != "" && min(axis.Len, axis.Repeat, axis.Rows) < 1 {
			return nil, info.Pos.Errorf("%s reduces over %s, so the run must sweep %[2]s as a grid", info.Name, info.Over)
		}
		p.totals = append(p.totals, total{info: info, axis: axis})
	}
	return p, nil
}

// Empty returns another Partial of the same reductions, of no jobs.
func (p *Partial) Empty() *Partial {
	empty := &Partial{totals: make([]total, len(p.totals))}
	for i := range p.totals {
		empty.totals[i] = total{info: p.totals[i].info, axis: p.totals[i].axis}
	}
	return empty
}

// Add adds consecutive jobs to one reduction. The array has one job's shape, and the Data of all.
func (p *Partial) Add(reduction int, first, count int64, a graph.Array) {
	t := &p.totals[reduction]
	if !t.admit(a.Shape) {
		return
	}
	add := adderFor(t.info.Op, a)
	for done := int64(0); done < count; {
		job := first + done
		jobs := t.axis.Together(job, min(count-done, threshold.ReduceCarryJobs))
		t.addToRow(add, portion{total: t, job: job, jobs: jobs, from: done * t.rowLength})
		t.count(job, jobs)
		done += jobs
	}
}

// AddSums is Add for jobs whose arrays a device has summed. See [graph.Reduced.Summed].
func (p *Partial) AddSums(reduction int, first, count int64, shape []int, summed []int64) {
	t := &p.totals[reduction]
	if !t.admit(shape) {
		return
	}
	add := func(part portion) { addSmall(part, summed) }
	t.addToRow(add, portion{total: t, job: first, jobs: 1})
	t.count(first, count)
}

// Absorb adds the jobs of another Partial, which must not be used afterwards.
func (p *Partial) Absorb(other *Partial) {
	for i := range p.totals {
		t, from := &p.totals[i], &other.totals[i]
		t.mixed = t.mixed || from.mixed
		if from.jobs == 0 || !t.admit(from.shape) {
			continue
		}
		for kind, accumulator := range from.accumulators {
			for index, block := range accumulator {
				t.mergeBlock(accumulatorKind(kind), index, block)
			}
		}
		t.jobs += from.jobs
		t.noteUncarried(from.uncarried)
	}
}

// A Result is what a reduction comes to.
type Result struct {
	Name string
	// Array has no Data if no job has succeeded.
	graph.Array
	// Jobs counts those that it holds, and RowJobs those in each row of a reduction over a name.
	Jobs    int64
	RowJobs []int64
	Axis    Axis
}

// Result rounds one reduction of the jobs so far. It fails if their arrays differ
// in shape, or an integer sum does not fit in 64 bits.
func (p *Partial) Result(reduction int) (Result, error) {
	t := &p.totals[reduction]
	r := Result{Name: t.info.Name, Array: graph.Array{Type: t.info.Type()}, Jobs: t.jobs, Axis: t.axis}
	if t.mixed {
		return r, fmt.Errorf("%s: the jobs' arrays differ in shape, or the result has more than %d elements", r.Name, MaxElements)
	}
	if t.jobs == 0 {
		return r, nil
	}
	r.Shape = slices.Clone(t.shape)
	rowJobs := t.rowJobs()
	if t.info.Over != "" {
		r.Shape = slices.Insert(r.Shape, 0, len(rowJobs))
		r.RowJobs = rowJobs
	}
	r.Data = make([]byte, r.Size())
	return r, t.finish(r.Data, rowJobs)
}
