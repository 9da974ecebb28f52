package reduce

import (
	"math"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Kind is one of the things that are kept of each element. The numbers are a stored format.
type Kind int

// The kinds. The last four have a key as digit 0, and those that seek a job have that as digit 1.
const (
	counts     Kind = iota // jobs; it has an element for each row
	Sums                   // digits
	Squares                // digits
	NonFinites             // how many values were NaN, +Inf and -Inf, in a digit each
	Least
	Greatest
	FirstLeast
	FirstGreatest
	kinds
)

// IsExtreme reports whether the greatest key is kept, and not a sum.
func (k Kind) IsExtreme() bool { return k >= Least }

// SeeksJob reports whether the job that has that key is kept too.
func (k Kind) SeeksJob() bool { return k >= FirstLeast }

// Flip is the bits of a key that are inverted, so that the extreme that is sought has the greatest.
func (k Kind) Flip() uint64 {
	if k == Least || k == FirstLeast {
		return math.MaxUint64
	}
	return 0
}

// Power is that to which values are raised before they are summed, or 0.
func (k Kind) Power() int { return map[Kind]int{Sums: 1, Squares: 2}[k] }

// kindsFor lists what a reduction is made of.
func kindsFor(r graph.ReductionInfo) []Kind {
	needed := []Kind{Sums}
	switch r.Op {
	case graph.Min:
		return []Kind{Least}
	case graph.Max:
		return []Kind{Greatest}
	case graph.Argmin:
		return []Kind{FirstLeast}
	case graph.Argmax:
		return []Kind{FirstGreatest}
	case graph.Var, graph.Std:
		needed = append(needed, Squares)
	case graph.Sum, graph.Mean:
	}
	if r.Of.IsFloat() {
		needed = append(needed, NonFinites)
	}
	return needed
}

// KindsOf lists what is kept of one of a plan's Reduced. Its reductions share that.
func KindsOf(plan *graph.Plan, reduced int) (all []Kind) {
	for _, i := range plan.Reduced()[reduced].Reductions {
		all = append(all, kindsFor(plan.Reductions()[i])...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// A total is what is kept of one array of some jobs. The elements of all its rows, in order, are cut into pages.
type total struct {
	kinds []Kind
	axis  Axis

	shape     []int // of one job's array; nil until there is one
	rowLength int64
	mixed     bool // a job's array did not fit in
	jobs      int64
	uncarried int64 // jobs since the open pages were last packed

	// A page's value is that of the open one and of all its pieces together.
	mu     sync.Mutex // guards these two, while several pages are worked on
	open   map[pageKey]*page
	pieces map[pageKey][]piece
}

func newTotal(kinds []Kind, axis Axis) *total {
	return &total{kinds: kinds, axis: axis, open: map[pageKey]*page{}, pieces: map[pageKey][]piece{}}
}

func (t *total) rows() int64 { return max(t.axis.Rows, 1) }

func (t *total) elements(kind Kind) int64 {
	if kind == counts {
		return t.rows()
	}
	return t.rows() * t.rowLength
}

// admit reports whether arrays of a shape can be added.
func (t *total) admit(shape []int) bool {
	if t.shape == nil {
		t.shape = append([]int{}, shape...)
		t.rowLength = graph.Array{Shape: shape}.Len()
	}
	fits := t.rowLength >= 0 && max(t.rowLength, 1) <= MaxElements/t.rows()
	t.mixed = t.mixed || !fits || !slices.Equal(shape, t.shape)
	return !t.mixed
}

// count notes consecutive jobs, and packs the pages before their digits could overflow.
func (t *total) count(first, jobs int64) error {
	e := editor{total: t}
	for job, together := range t.axis.Runs(first, jobs) {
		row := t.axis.Row(job)
		e.block(counts, row).digit(0)[row%blockElements] += together
	}
	if err := e.close(); err != nil {
		return err
	}
	t.jobs += jobs
	t.uncarried += jobs
	if t.uncarried >= threshold.ReduceCarryJobs {
		t.packOpen()
	}
	return nil
}

// rowJobs returns how many jobs each row has. No page may be open.
func (t *total) rowJobs() ([]int64, error) {
	jobs := make([]int64, t.rows())
	for first := int64(0); first < t.rows(); first += pageElements {
		p, err := t.read(pageKey{counts, first / pageElements})
		if err != nil {
			return nil, err
		}
		for row := first; row < min(first+pageElements, t.rows()); row++ {
			jobs[row] = p.blockOf(row).at(0, int(row%blockElements))
		}
		p.release()
	}
	return jobs, nil
}

// absorb adds the jobs of another total, which is not added to afterwards.
func (t *total) absorb(from *total) {
	t.mixed = t.mixed || from.mixed
	if from.jobs == 0 || !t.admit(from.shape) {
		return
	}
	from.packOpen()
	for key, pieces := range from.pieces {
		t.pieces[key] = append(t.pieces[key], pieces...)
	}
	t.jobs += from.jobs
}
