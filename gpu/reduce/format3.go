package reduce

import "math"

// Formats 1 to 3 store a Partial as signed varints. For each reduction there are its flag for mixed
// shapes, its jobs, those of them that are uncarried, its rank and its shape. Then, for each
// kind up to NonFinites and for its extremes, there is the number of its blocks, and for each
// of those its index, its lowest digit, the number of its digits, and their values.

const format3Block = 500

// readFormat3 fills an empty Partial.
func (p *Partial) readFormat3(data []byte) error {
	d := decoder{data: data}
	have := map[[2]int]bool{} // by total and kind; reductions stored a copy each of what they share
	for i, info := range p.plan.Reductions() {
		t := p.totals[p.totalOf(i)]
		mixed := d.number(0, 1) == 1
		t.jobs = d.number(0, maxJobs)
		d.number(0, maxJobs)
		t.mixed = !t.admit(d.shape()) || mixed
		e := editor{total: t}
		for stored := range Least + 1 {
			kind := stored
			if stored == Least {
				kind = kindsFor(info)[0]
			}
			key := [2]int{p.totalOf(i), int(kind)}
			blocks := d.number(0, int64(len(data)))
			for left := blocks; left > 0 && !d.failed; left-- {
				first, b := d.format3Block(t, kind)
				if !have[key] && !t.mixed {
					e.addDigits(first, b.asDigits(kind), 0, int64(b.elements))
				}
			}
			have[key] = have[key] || blocks > 0
		}
		if err := e.close(); err != nil {
			return err
		}
		t.packOpen()
		if t.jobs == 0 {
			t.shape = nil
		}
	}
	if d.failed || len(d.data) > 0 {
		return ErrMalformed
	}
	return nil
}

// format3Block returns a block and its first element. No block cut a short row.
func (d *decoder) format3Block(t *total, kind Kind) (first int64, b block) {
	perBlock := int64(format3Block)
	if kind != counts && t.rowLength <= perBlock {
		perBlock -= perBlock % max(t.rowLength, 1)
	}
	least, most := int64(-maxDigit), int64(maxDigit)
	if kind.IsExtreme() {
		least, most = 0, 2
	}
	elements := min(t.elements(kind), MaxElements)
	if d.failed = d.failed || elements < 1 || t.rowLength < 0; d.failed {
		return 0, b
	}
	first = d.number(0, (elements-1)/perBlock) * perBlock
	b = block{elements: int(min(perBlock, elements-first)), lowest: int(d.number(least, most))}
	b.digits = int(d.number(0, min(most-int64(b.lowest), int64(len(d.data)/b.elements))))
	b.values = make([]int64, b.digits*b.elements)
	for i := range b.values {
		b.values[i] = d.number(math.MinInt64, math.MaxInt64)
	}
	return first, b
}
