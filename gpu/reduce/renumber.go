package reduce

import "github.com/clfleet/clfleet/gpu/graph"

// CanRenumber reports whether a Partial of some jobs serves a run with other axes, in which
// they have other numbers. numbers has the new number of each, and -1 for a job that it lacks.
func CanRenumber(plan *graph.Plan, from, to Axes, numbers []int64) bool {
	for _, info := range plan.Reductions() {
		if _, ok := moveRows(from[info.Key()], to[info.Key()], numbers, kindsFor(info)[0].SeeksJob()); !ok {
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

// AbsorbRenumbered is Absorb for a Partial that CanRenumber. The numbers may leave out whole rows.
func (p *Partial) AbsorbRenumbered(other *Partial, numbers []int64) error {
	var jobs int64
	for _, job := range numbers {
		if job >= 0 {
			jobs++
		}
	}
	for i, from := range other.totals {
		to := newTotal(from.kinds, p.totals[i].axis)
		to.mixed, to.jobs = from.mixed, min(from.jobs, jobs)
		if to.jobs > 0 && to.admit(from.shape) {
			if err := to.copyRows(from, numbers); err != nil {
				return err
			}
		}
		p.totals[i].absorb(to)
	}
	return nil
}

func (t *total) copyRows(from *total, numbers []int64) error {
	rows, _ := moveRows(from.axis, t.axis, numbers, false)
	from.packOpen()
	e := editor{total: t}
	for _, key := range from.keys() {
		if from.rows() == 1 && t.rows() == 1 && !key.kind.SeeksJob() { // it can stay where it is
			t.pieces[key] = from.pieces[key]
			continue
		}
		p, err := from.read(key)
		if err != nil {
			return err
		}
		length := t.elements(key.kind) / t.rows()
		for i := range p {
			b, start := &p[i], key.index*pageElements+int64(i)*blockElements
			if key.kind.SeeksJob() && b.digits > 0 {
				renumberJobs(b.digit(1), numbers)
			}
			digits := b.asDigits(key.kind)
			for old, n := range cutAt(length, start, int64(b.elements)) {
				if row, kept := rows[old/length]; kept {
					e.addDigits(row*length+old%length, digits, old-start, n)
				}
			}
		}
		p.release()
	}
	return e.close()
}

// renumberJobs changes the jobs that have extremes, which are kept as their complements.
func renumberJobs(words, numbers []int64) {
	for i, word := range words {
		if job := ^word; job >= 0 && job < int64(len(numbers)) {
			words[i] = ^numbers[job]
		}
	}
}
