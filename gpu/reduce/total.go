package reduce

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A total is one reduction of some jobs. The elements of all its rows, in order,
// are its cells. Those are kept in tiles, made when a job first reaches them.
type total struct {
	info graph.ReductionInfo
	axis Axis

	shape    []int // of one job's array; nil until there is one
	elements int64
	mixed    bool // a job's array did not fit in

	sheets    [sheetKinds]map[int64]*tile // by the tile's index
	jobs      int64
	uncarried int64 // jobs whose carries the digits still hold
}

// A sheetKind is one of the things that a total knows of each cell. The numbers are a stored format.
type sheetKind int

const (
	counts     sheetKind = iota // jobs; it has a cell for each row
	sums                        // digits
	squares                     // digits
	nonFinites                  // how many values were each of these, in a plane each
	extremes                    // a plane of keys and, for argmin and argmax, one of jobs
	sheetKinds
)

func (t *total) rows() int64 { return max(t.axis.Rows, 1) }

// admit reports whether arrays of a shape can be added.
func (t *total) admit(shape []int) bool {
	if t.shape == nil {
		t.shape = append([]int{}, shape...)
		t.elements = graph.Array{Shape: shape}.Len()
	}
	fits := t.elements >= 0 && max(t.elements, 1) <= MaxCells/t.rows()
	t.mixed = t.mixed || !fits || !slices.Equal(shape, t.shape)
	return !t.mixed
}

// tiling returns how many cells a sheet has, and how many are in a full tile. A
// short row is never cut.
func (t *total) tiling(kind sheetKind) (cells, perTile int64) {
	switch {
	case kind == counts:
		return t.rows(), threshold.ReduceBlockElements
	case t.elements > threshold.ReduceBlockElements:
		return t.rows() * t.elements, threshold.ReduceBlockElements
	default:
		return t.rows() * t.elements, threshold.ReduceBlockElements - threshold.ReduceBlockElements%max(t.elements, 1)
	}
}

// width returns how many cells a tile has, which is not positive if there is no such tile.
func (t *total) width(kind sheetKind, index int64) int {
	cells, perTile := t.tiling(kind)
	return int(min(perTile, cells-index*perTile))
}

func (t *total) tile(kind sheetKind, index int64) *tile {
	found := t.sheets[kind][index]
	if found == nil {
		found = &tile{cells: t.width(kind, index)}
		t.mergeTile(kind, index, found)
	}
	return found
}

// mergeTile adds a tile, and may keep it.
func (t *total) mergeTile(kind sheetKind, index int64, from *tile) {
	switch to := t.sheets[kind][index]; {
	case t.sheets[kind] == nil:
		t.sheets[kind] = map[int64]*tile{index: from}
	case to == nil:
		t.sheets[kind][index] = from
	case kind == extremes:
		to.keepExtremes(from)
	default:
		to.addTile(from)
	}
}

// A portion is the same elements of consecutive jobs, which go to the same cells of one tile.
type portion struct {
	total       *total
	index       int64 // of the tile
	cell, width int
	job, jobs   int64
	from        int64 // the first element's place among those that are being added
}

func (p portion) tile(kind sheetKind) *tile { return p.total.tile(kind, p.index) }

// addToRow cuts the elements of jobs that share a row into portions, and adds each.
func (t *total) addToRow(add func(portion), p portion) {
	_, perTile := t.tiling(sums)
	cell := t.axis.Row(p.job) * t.elements
	for end := cell + t.elements; cell < end; {
		p.index, p.cell = cell/perTile, int(cell%perTile)
		p.width = int(min(end-cell, perTile-int64(p.cell)))
		add(p)
		cell += int64(p.width)
		p.from += int64(p.width)
	}
}

func (t *total) count(job, jobs int64) {
	row := t.axis.Row(job)
	t.tile(counts, row/threshold.ReduceBlockElements).plane(0)[row%threshold.ReduceBlockElements] += jobs
	t.jobs += jobs
	t.noteUncarried(jobs)
}

// noteUncarried counts more jobs that the digits have taken, and carries before they could overflow.
func (t *total) noteUncarried(jobs int64) {
	t.uncarried += jobs
	if t.uncarried < threshold.ReduceCarryJobs {
		return
	}
	for _, kind := range []sheetKind{sums, squares} {
		for _, tile := range t.sheets[kind] {
			tile.carry()
		}
	}
	t.uncarried = 1
}

func (t *total) rowJobs() []int64 {
	jobs := make([]int64, t.rows())
	for index, tile := range t.sheets[counts] {
		copy(jobs[index*threshold.ReduceBlockElements:], tile.plane(0))
	}
	return jobs
}
