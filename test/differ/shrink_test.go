package differ

import (
	"maps"
	"regexp"
	"slices"
	"time"
)

// shrink makes a case smaller, one edit at a time, for as long as it still differs in the same way.
func shrink(c *testCase, found *difference, deadline time.Time, differs func(*testCase) *difference) (*testCase, *difference) {
	for smaller := true; smaller; {
		smaller = false
		for nth := 0; time.Now().Before(deadline); {
			candidate := c.clone()
			edits := candidate.edits()
			if nth >= len(edits) {
				break
			}
			edits[nth]()
			if !candidate.isWellFormed() {
				nth++
			} else if d := differs(candidate); d != nil && d.kind == found.kind {
				c, found, smaller = candidate, d, true
			} else {
				nth++
			}
		}
	}
	return c, found
}

func copyOf[T any](original *T) *T { return new(*original) }

func (c *testCase) clone() *testCase {
	c = copyOf(c)
	c.needs, c.params, c.requires = slices.Clone(c.needs), slices.Clone(c.params), slices.Clone(c.requires)
	c.inputs, c.buffers = slices.Clone(c.inputs), slices.Clone(c.buffers)
	c.steps = cloneSteps(c.steps)
	c.outputs = mapped(c.outputs, func(o *output) *output { return &output{o.name, o.format, mapped(o.contents, copyOf)} })
	c.columns = mapped(c.columns, func(col *column) *column {
		col = copyOf(col)
		col.values, col.hasFloat = slices.Clone(col.values), nil
		return col
	})
	return c
}

func cloneSteps(steps []*step) []*step {
	return mapped(steps, func(s *step) *step {
		s = copyOf(s)
		s.body = cloneSteps(s.body)
		return s
	})
}

// generatedName matches every name that the generator declares.
var generatedName = regexp.MustCompile(`\b((b|x|k|v|i|pass)\d+|[apnmhw]|gain|wide|derived|salt|main|length|rows|size)\b`)

// isWellFormed reports whether every name that the job file uses is still declared.
func (c *testCase) isWellFormed() bool {
	declared := map[string]bool{}
	for _, p := range c.params {
		declared[p.name] = true
	}
	for _, d := range c.arrays() {
		declared[d.name] = true
	}
	for _, d := range c.inputs {
		for _, size := range d.shape {
			declared[size.text] = true
		}
	}
	for _, s := range flatten(c.steps) {
		declared[s.variable] = true
		if s.kind == forStep && len(s.body) == 0 || s.kind == kernelStep && c.program == nil {
			return false
		}
	}
	bare := c.jobFile
	bare.program = nil
	used := generatedName.FindAllString(bare.yaml(), -1)
	if c.program != nil && c.program.define != "" {
		used = append(used, c.program.define)
	}
	isOrphan := func(own *content) bool { return own.alias != "" && !c.returns(own.alias) }
	isCarried := func(col *column) bool { return col.spelling == asCarried }
	return !slices.ContainsFunc(used, func(name string) bool { return !declared[name] }) &&
		!slices.ContainsFunc(c.contents(), isOrphan) && len(c.outputs) > 0 &&
		(len(c.inMode(rowsMode)) != 1 || !slices.ContainsFunc(c.columns, isCarried))
}

// removals returns an edit for each half of a long list, and for each item from the last.
func removals[T any](list *[]T) (edits []func()) {
	if half := len(*list) / 2; half > 1 {
		edits = append(edits, func() { *list = (*list)[:half] }, func() { *list = (*list)[half:] })
	}
	for i := range slices.Backward(*list) {
		edits = append(edits, func() { *list = slices.Delete(*list, i, i+1) })
	}
	return edits
}

// edits lists the ways to make c smaller, those that gain most first. Only one may be made.
func (c *testCase) edits() []func() {
	edits := slices.Concat(removals(&c.outputs), removals(&c.steps), c.fewerJobs())
	for _, s := range flatten(c.steps) {
		edits = append(edits, removals(&s.body)...)
	}
	for _, o := range c.outputs {
		if len(o.contents) > 1 {
			edits = append(edits, removals(&o.contents)...)
		}
	}
	edits = slices.Concat(edits, removals(&c.requires), removals(&c.needs), removals(&c.buffers), c.fewerNames(), c.lowerSizes())
	if c.alone || c.name != "" {
		edits = append(edits, func() { c.alone, c.name = false, "" })
	}
	if c.program != nil {
		edits = append(edits, func() { c.program = nil })
	}
	// A kernel's arguments stay, since they keep it within its arrays.
	for _, s := range flatten(c.steps) {
		for _, e := range []**expr{&s.value, &s.until, &s.condition, &s.target.from, &s.target.to, &s.target.at, &s.source.from, &s.source.to} {
			for _, simple := range simpler(*e) {
				edits = append(edits, func() { *e = simple })
			}
		}
	}
	return edits
}

func (c *testCase) fewerJobs() (edits []func()) {
	for _, axis := range c.axes() {
		n := len(axis[0].values)
		for _, kept := range [][2]int{{0, n / 2}, {n / 2, n}, {0, n - max(1, n/16)}, {max(1, n/16), n}} {
			if n > 1 {
				edits = append(edits, func() {
					for _, col := range axis {
						col.values = col.values[min(kept[0], len(col.values)-1):min(kept[1], len(col.values))]
					}
				})
			}
		}
	}
	return edits
}

func (c *testCase) fewerNames() (edits []func()) {
	for _, p := range c.params {
		edits = append(edits, func() {
			c.columns, c.params = c.without(p.name).columns, filtered(c.params, func(other param) bool { return other != p })
		})
	}
	for _, d := range c.inputs {
		edits = append(edits, func() {
			c.columns, c.inputs = c.without(d.name).columns, filtered(c.inputs, func(other *declaration) bool { return other != d })
		})
	}
	for _, col := range c.columns {
		if !col.isInput() {
			edits = append(edits, func() { c.columns = c.without(col.name).columns })
		}
	}
	return edits
}

// lower returns some numbers below a size.
func lower(size int) []int {
	return filtered(slices.Compact([]int{size / 2, size - size/8, size - size/64, size - 1}), func(n int) bool { return n > 0 && n < size })
}

func (c *testCase) lowerSizes() (edits []func()) {
	for i, p := range c.params {
		if p.fallback != nil && p.fallback.op == literalOp && !p.fallback.value.isFloat() && p.name != "wide" && c.column(p.name) == nil {
			for _, size := range lower(int(p.fallback.value.integer.Int64())) {
				edits = append(edits, func() { c.params[i].fallback = whole(size) })
			}
		}
	}
	largest := map[string]int{}
	for _, col := range c.columns {
		for _, v := range col.values {
			for dimension, size := range v.sizes {
				largest[dimension] = max(largest[dimension], size)
			}
		}
	}
	for _, dimension := range slices.Sorted(maps.Keys(largest)) {
		for _, size := range lower(largest[dimension]) {
			edits = append(edits, func() { c.limitDimension(dimension, size) })
		}
	}
	return edits
}

func (c *testCase) limitDimension(dimension string, size int) {
	for _, col := range c.columns {
		for i, v := range col.values {
			if v.sizes[dimension] > size {
				col.values[i].sizes = maps.Clone(v.sizes)
				col.values[i].sizes[dimension] = size
			}
		}
	}
}

// simpler returns the trees that e, which may be nil, becomes when a part of it gives way to an operand or to 1.
func simpler(e *expr) []*expr {
	if e == nil || len(e.args) == 0 {
		return nil
	}
	options := slices.Concat([]*expr{whole(1)}, e.args)
	for i, arg := range e.args {
		for _, simple := range simpler(arg) {
			option := copyOf(e)
			option.args = slices.Clone(e.args)
			option.args[i] = simple
			options = append(options, option)
		}
	}
	return options
}
