package reduce

import "github.com/clfleet/clfleet/gpu/graph"

// CanRenumber reports whether a Partial of some jobs serves a run with other axes, in which
// they have other numbers. numbers has the new number of each, and -1 for a job that it lacks.
func CanRenumber(plan *graph.Plan, from, to Axes, numbers []int64) bool {
	for _, info := range plan.Reductions() {
		if _, ok := moveRows(from[info.Over], to[info.Over], numbers, seeksJob(info.Op)); !ok {
			return false
		}
	}
	return true
}

// moveRows returns the new row of each earlier one. Rows must stay whole and apart and, if ordered, keep the order of their jobs, which breaks ties.
func moveRows(from, to Axis, numbers []int64, ordered bool) (rows map[int64]int64, ok bool) {
	rows = map[int64]int64{}
	lastJob := map[int64]int64{} // by new row
	for old, job := range numbers {
		if job < 0 {
			continue
		}
		oldRow, row := from.Row(int64(old)), to.Row(job)
		moved, seen := rows[oldRow]
		last, taken := lastJob[row]
		if seen != taken || seen && (moved != row || ordered && job < last) {
			return nil, false
		}
		rows[oldRow], lastJob[row] = row, job
	}
	return rows, true
}

// AbsorbRenumbered is Absorb for a Partial that CanRenumber.
func (p *Partial) AbsorbRenumbered(other *Partial, numbers []int64) {
	moved := p.Empty()
	for i := range moved.totals {
		to, from := &moved.totals[i], &other.totals[i]
		to.mixed, to.jobs, to.uncarried = from.mixed, from.jobs, from.uncarried
		if from.jobs == 0 || !to.admit(from.shape) {
			continue
		}
		rows, _ := moveRows(from.axis, to.axis, numbers, false)
		for oldRow, row := range rows {
			for kind := range accumulatorKinds {
				to.copyRow(kind, row, from, oldRow, numbers)
			}
		}
	}
	p.Absorb(moved)
}

func (t *total) copyRow(kind accumulatorKind, row int64, from *total, oldRow int64, numbers []int64) {
	length := t.rowLength
	if kind == counts {
		length = 1
	}
	_, perBlock := t.blockLayout(kind)
	for done := int64(0); done < length; {
		old, at := oldRow*length+done, row*length+done
		n := min(length-done, perBlock-old%perBlock, perBlock-at%perBlock)
		done += n
		source := from.accumulators[kind][old/perBlock]
		if source == nil {
			continue
		}
		target := t.block(kind, at/perBlock)
		if kind == extremes {
			target.cover(0, 1)
		}
		for d := source.lowest; d < source.lowest+source.digits; d++ {
			digits := target.digit(d)[at%perBlock:][:n]
			copy(digits, source.digit(d)[old%perBlock:])
			if kind == extremes && d == 1 {
				renumberJobs(digits, numbers)
			}
		}
	}
}

// renumberJobs changes the jobs that have extremes, which are kept as their complements.
func renumberJobs(words, numbers []int64) {
	for i, word := range words {
		if job := ^word; job >= 0 && job < int64(len(numbers)) {
			words[i] = ^numbers[job]
		}
	}
}
