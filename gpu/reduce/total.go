package reduce

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A total is one reduction of some jobs. The elements of all its rows, in order,
// are kept in blocks, made when a job first reaches them.
type total struct {
	info graph.ReductionInfo
	axis Axis

	shape     []int // of one job's array; nil until there is one
	rowLength int64
	mixed     bool // a job's array did not fit in

	accumulators [accumulatorKinds]map[int64]*block // by the block's index
	jobs         int64
	uncarried    int64 // jobs whose carries the digits still hold
}

// An accumulatorKind is one of the things that a total knows of each element. The numbers are a stored format.
type accumulatorKind int

const (
	counts     accumulatorKind = iota // jobs; it has an element for each row
	sums                              // digits
	squares                           // digits
	nonFinites                        // how many values were each of these, in a digit each
	extremes                          // a key as digit 0 and, for argmin and argmax, a job as digit 1
	accumulatorKinds
)

func (t *total) rows() int64 { return max(t.axis.Rows, 1) }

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

// blockLayout returns how many elements an accumulator has, and how many are in a full block. A
// short row is never cut.
func (t *total) blockLayout(kind accumulatorKind) (elements, perBlock int64) {
	switch {
	case kind == counts:
		return t.rows(), threshold.ReduceBlockElements
	case t.rowLength > threshold.ReduceBlockElements:
		return t.rows() * t.rowLength, threshold.ReduceBlockElements
	default:
		return t.rows() * t.rowLength, threshold.ReduceBlockElements - threshold.ReduceBlockElements%max(t.rowLength, 1)
	}
}

// width returns how many elements a block has, which is not positive if there is no such block.
func (t *total) width(kind accumulatorKind, index int64) int {
	elements, perBlock := t.blockLayout(kind)
	return int(min(perBlock, elements-index*perBlock))
}

func (t *total) block(kind accumulatorKind, index int64) *block {
	found := t.accumulators[kind][index]
	if found == nil {
		found = &block{elements: t.width(kind, index)}
		t.mergeBlock(kind, index, found)
	}
	return found
}

// mergeBlock adds a block, and may keep it.
func (t *total) mergeBlock(kind accumulatorKind, index int64, from *block) {
	switch to := t.accumulators[kind][index]; {
	case t.accumulators[kind] == nil:
		t.accumulators[kind] = map[int64]*block{index: from}
	case to == nil:
		t.accumulators[kind][index] = from
	case kind == extremes:
		to.keepExtremes(from)
	default:
		to.addBlock(from)
	}
}

// A portion is the same elements of consecutive jobs, which go to the same elements of one block.
type portion struct {
	total          *total
	index          int64 // of the block
	element, width int
	job, jobs      int64
	from           int64 // the first element's place among those that are being added
}

func (p portion) block(kind accumulatorKind) *block { return p.total.block(kind, p.index) }

// addToRow cuts the elements of jobs that share a row into portions, and adds each.
func (t *total) addToRow(add func(portion), p portion) {
	_, perBlock := t.blockLayout(sums)
	element := t.axis.Row(p.job) * t.rowLength
	for end := element + t.rowLength; element < end; {
		p.index, p.element = element/perBlock, int(element%perBlock)
		p.width = int(min(end-element, perBlock-int64(p.element)))
		add(p)
		element += int64(p.width)
		p.from += int64(p.width)
	}
}

func (t *total) count(job, jobs int64) {
	row := t.axis.Row(job)
	t.block(counts, row/threshold.ReduceBlockElements).digit(0)[row%threshold.ReduceBlockElements] += jobs
	t.jobs += jobs
	t.noteUncarried(jobs)
}

// noteUncarried counts more jobs that the digits have taken, and carries before they could overflow.
func (t *total) noteUncarried(jobs int64) {
	t.uncarried += jobs
	if t.uncarried < threshold.ReduceCarryJobs {
		return
	}
	for _, kind := range []accumulatorKind{sums, squares} {
		for _, block := range t.accumulators[kind] {
			block.carry()
		}
	}
	t.uncarried = 1
}

func (t *total) rowJobs() []int64 {
	jobs := make([]int64, t.rows())
	for index, block := range t.accumulators[counts] {
		copy(jobs[index*threshold.ReduceBlockElements:], block.digit(0))
	}
	return jobs
}
