package reduce

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// MaxElements is the most elements that the result of a reduction can have.
const MaxElements = 1 << 30

// A Partial is the reductions of some jobs. It is for one goroutine.
type Partial struct {
	plan   *graph.Plan
	totals []*total // as in Plan.Reduced
}

// New returns the Partial of no jobs.
func New(plan *graph.Plan, axes Axes) (*Partial, error) {
	for _, info := range plan.Reductions() {
		switch {
		case !info.HasRows() || axes[info.Key()].Rows > 0:
		case info.By != nil:
			return nil, info.Pos.Errorf("%s is grouped %s, so the run must sweep those", info.Name, info.Key())
		default:
			return nil, info.Pos.Errorf("%s reduces over %s, so the run must sweep %[2]s as a grid", info.Name, info.Over)
		}
	}
	p := &Partial{plan: plan}
	for i, r := range plan.Reduced() {
		p.totals = append(p.totals, newTotal(KindsOf(plan, i), axes[r.Key()]))
	}
	return p, nil
}

// Empty returns another Partial of the same reductions, of no jobs.
func (p *Partial) Empty() *Partial {
	empty := &Partial{plan: p.plan}
	for _, t := range p.totals {
		empty.totals = append(empty.totals, newTotal(t.kinds, t.axis))
	}
	return empty
}

func (p *Partial) totalOf(reduction int) int {
	return slices.IndexFunc(p.plan.Reduced(), func(r graph.Reduced) bool { return slices.Contains(r.Reductions, reduction) })
}

// Add adds consecutive jobs to one of Plan.Reduced. The array has one job's shape, and the Data of all, or once for all.
func (p *Partial) Add(reduced int, first, count int64, a graph.Array) error {
	t := p.totals[reduced]
	if !t.admit(a.Shape) {
		return nil
	}
	add, step := adderFor(t.kinds, a), t.rowLength
	if int64(len(a.Data)) == a.Size() {
		step = 0
	}
	for job, jobs := range cutAt(threshold.ReduceCarryJobs, first, count) {
		if err := t.add(add, job, jobs, (job-first)*step, step); err != nil {
			return err
		}
		if err := t.count(job, jobs); err != nil {
			return err
		}
	}
	return nil
}

// Count is Add for jobs whose arrays a device has added up. What it has made of them comes through AddDigits.
func (p *Partial) Count(reduced int, first, count int64, shape []int) error {
	if t := p.totals[reduced]; t.admit(shape) {
		return t.count(first, count)
	}
	return nil
}

// Digits are one Kind of what is kept of consecutive elements. In a sum, digit d is worth 2^(32d).
type Digits struct {
	Kind   Kind
	Lowest int
	Values [][]int64 // by digit and element
}

func (d *Digits) word(digit, element int) uint64 {
	if digit < d.Lowest || digit >= d.Lowest+len(d.Values) {
		return 0
	}
	return uint64(d.Values[digit-d.Lowest][element])
}

// AddDigits adds to the elements from one on, which are counted through all rows.
// All digits together may hold up to [threshold.ReduceCarryJobs] jobs.
func (p *Partial) AddDigits(reduced int, first int64, d Digits) error {
	t := p.totals[reduced]
	if t.mixed || len(d.Values) == 0 {
		return nil
	}
	count := int64(len(d.Values[0]))
	if first < 0 || count > t.elements(d.Kind)-first || d.Lowest < -maxDigit || d.Lowest+len(d.Values) > maxDigit {
		return ErrMalformed
	}
	return t.editPages(first, count, func(e *editor, at, n int64) { e.addDigits(at, d, at-first, n) })
}

// Absorb adds the jobs of another Partial. The two then share memory, so neither may be given to Add or AddDigits.
func (p *Partial) Absorb(other *Partial) {
	for i, t := range p.totals {
		t.absorb(other.totals[i])
	}
}

// A Result is what a reduction comes to.
type Result struct {
	Name string
	// Array has no Data if no job has succeeded.
	graph.Array
	// Jobs counts those that it holds, and RowJobs those in each row of one that has rows.
	Jobs    int64
	RowJobs []int64
	Axis    Axis
}

var errMixed = fmt.Errorf("the jobs' arrays differ in shape, or the result has more than %d elements", MaxElements)

// Impossible reports whether an error says that the jobs have no such reduction, and not that reading has failed.
func Impossible(err error) bool { return errors.Is(err, errMixed) || errors.Is(err, ErrOverflow) }

// Result rounds one reduction of the jobs so far. It fails if their arrays differ
// in shape, or an integer sum does not fit in 64 bits.
func (p *Partial) Result(reduction int) (Result, error) {
	r, write, err := p.Stream(reduction)
	if write == nil {
		return r, err
	}
	data := bytes.NewBuffer(make([]byte, 0, r.Size()))
	err = write(data)
	r.Data = data.Bytes()
	return r, err
}

// Stream is Result without the Data, which write makes a few pages at a time. That is nil if there is none.
func (p *Partial) Stream(reduction int) (r Result, write func(io.Writer) error, err error) {
	info, t := p.plan.Reductions()[reduction], p.totals[p.totalOf(reduction)]
	r = Result{Name: info.Name, Array: graph.Array{Type: info.Type()}, Jobs: t.jobs, Axis: t.axis}
	if t.mixed {
		return r, nil, fmt.Errorf("%s: %w", r.Name, errMixed)
	}
	if t.jobs == 0 {
		return r, nil, nil
	}
	t.packOpen()
	rowJobs, err := t.rowJobs()
	if err != nil {
		return r, nil, err
	}
	r.Shape = slices.Clone(t.shape)
	if info.HasRows() {
		r.Shape = slices.Insert(r.Shape, 0, len(rowJobs))
		r.RowJobs = rowJobs
	}
	return r, func(w io.Writer) error { return t.writeRounded(w, info, rowJobs) }, nil
}
