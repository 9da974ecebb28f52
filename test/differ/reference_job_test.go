package differ

import (
	"bytes"
	"math"
	"slices"
)

// A job runs its steps from top to bottom, on arrays in the host's memory.
type job struct {
	scope
	answer *answer
	device *device
	number int

	failure string
	rest    []*step // the top-level steps, from the one that is running
	// unchecked is set in the later passes of a loop and the later elements of a fill, which a check may not reach.
	unchecked bool
	// storedNaN is set once the host has put a NaN in an array. Its payload is the product's choice.
	storedNaN bool
}

func (j *job) run(contents []*content) jobResult {
	if f := catch[*fault](j.begin); f != nil {
		refuseUnless(j.number >= checkedJobs, f.reason)
		return jobResult{failure: f.code}
	}
	for i, s := range j.answer.steps {
		j.rest = j.answer.steps[i:]
		j.block([]*step{s})
	}
	kept := make([]array, len(contents))
	for i, c := range contents {
		j.try(true, func() { kept[i] = j.keep(c) })
	}
	for _, o := range j.answer.outputs {
		j.try(true, func() { j.checkOutput(o) })
	}
	return jobResult{j.failure, kept}
}

func (j *job) begin() {
	c := j.answer.testCase
	j.scope = *c.scalarsOf(j.number)
	j.arrays, j.measured = map[string]array{}, map[string]bool{}
	for _, condition := range c.requires {
		require(j.eval(condition).isTrue(), "a requirement is broken")
	}
	for _, d := range c.inputs {
		col := c.column(d.name)
		stored := col.array(d, c.position(col, j.number))
		j.arrays[d.name] = zeros(d.typ, stored.shape...)
		j.try(true, func() {
			j.unchecked = true // a worker may be the one to convert it
			j.arrays[d.name] = j.convert(stored, d.typ)
		})
	}
	for _, d := range c.buffers {
		j.arrays[d.name] = zeros(d.typ, j.sizes(d.shape)...)
	}
	for _, d := range c.arrays() {
		require(d.image == 0 || j.arrays[d.name].len() > 0, "an image is empty")
	}
}

func (j *job) convert(from array, t *element) array {
	if from.typ.descr == t.descr {
		return array{t, from.shape, from.data}
	}
	to := zeros(t, from.shape...)
	for i := range from.len() {
		v := from.get(i)
		if v.isFloat() && t.kind != floating && v.float == math.Trunc(v.float) {
			v = truncated(v.float) // a file's whole numbers may pass 2^53
		}
		j.store(to, i, v)
	}
	return to
}

func (j *job) store(a array, i int, v number) {
	j.storedNaN = j.storedNaN || v.isFloat() && math.IsNaN(v.float)
	a.set(i, v)
}

// try does one thing, and decides what a fault in it means. The job goes on after one,
// since a later step may have the command refused. If the planner may drop the thing,
// so that it is not sure to run, its fault may never show.
func (j *job) try(sureToRun bool, do func()) {
	measuring, unchecked := j.measuring, j.unchecked
	f := catch[*fault](do)
	if f != nil {
		refuseUnless(j.measuring || j.unchecked, f.reason)
		if j.failure != f.code && (j.failure != "" || !sureToRun) {
			panic(undecided("a fault that may or may not be the job's"))
		}
		j.failure = f.code
		j.answer.mayRefuse = j.answer.mayRefuse || !j.measuring
	}
	j.measuring, j.unchecked = measuring, unchecked
}

// reachesOutput reports whether a step plainly writes an output.
func (j *job) reachesOutput(s *step) bool {
	replaces := func(later *step) bool {
		if later.kind == swapStep {
			return later.target.array == s.target.array || later.source.array == s.target.array
		}
		return later != s && later.kind != kernelStep && later.target.array == s.target.array && later.target.isWhole()
	}
	isOutput := slices.ContainsFunc(j.answer.contents(), func(c *content) bool { return c.array == s.target.array })
	return isOutput && !slices.ContainsFunc(flatten(j.rest), replaces)
}

func (j *job) block(steps []*step) {
	for _, s := range steps {
		j.try(j.reachesOutput(s), func() { j.step(s) })
	}
}

func (j *job) step(s *step) {
	if s.condition != nil && s.kind != letStep && !j.eval(s.condition).isTrue() {
		return
	}
	switch s.kind {
	case kernelStep:
		j.launch(s)
	case fillStep:
		j.fill(s)
	case copyStep:
		j.copy(s)
	case swapStep:
		a, b := j.arrays[s.target.array], j.arrays[s.source.array]
		require(slices.Equal(a.shape, b.shape), "swapped arrays differ in shape")
		j.arrays[s.target.array], j.arrays[s.source.array] = b, a
	case letStep:
		value := s.value
		if s.condition != nil {
			value = op("where", s.condition, value, whole(0))
		}
		j.scalars[s.variable] = j.eval(value)
		j.measured[s.variable] = j.measuring
	case forStep:
		j.loop(s)
	}
}

// span evaluates a region of something that has a length.
func (j *job) span(r region, length int) (from, to int) {
	to = length
	if r.at != nil {
		from = j.int(r.at)
		to = from + 1
	}
	if r.from != nil {
		from = j.int(r.from)
	}
	if r.to != nil {
		to = j.int(r.to)
	}
	require(0 <= from && from <= to && to <= length, "a range is outside its array")
	return from, to
}

// fill computes all elements before it stores any, so that it reads the array as it was.
func (j *job) fill(s *step) {
	a := j.arrays[s.target.array]
	from, to := j.span(s.target, a.len())
	count, repeats := to-from, 1
	if s.variable == "" {
		count, repeats = min(1, count), count
	}
	filled := zeros(a.typ, count)
	for i := range count {
		j.unchecked = j.unchecked || i > 0
		j.scalars[s.variable] = integer(i)
		v := j.eval(s.value)
		if a.typ.kind == normalized {
			require(v.real() >= 0 && v.real() <= 1, "a level is not from 0 to 1")
			v = float(math.RoundToEven(v.real() * float64(int(1)<<(8*a.typ.size)-1)))
		}
		j.store(filled, i, v)
	}
	copy(a.data[from*a.typ.size:], bytes.Repeat(filled.data, repeats))
}

func (j *job) copy(s *step) {
	target, source := j.arrays[s.target.array], j.arrays[s.source.array]
	to, toEnd := j.span(s.target, target.len())
	from, fromEnd := j.span(s.source, source.len())
	require(toEnd-to == fromEnd-from, "a copy's ranges differ in length")
	require(s.target.array != s.source.array || toEnd <= from || fromEnd <= to, "a copy's ranges overlap")
	size := target.typ.size
	copy(target.data[to*size:], source.data[from*size:fromEnd*size])
}

func (j *job) loop(s *step) {
	bounds := mapped(s.bounds, j.int)
	if len(bounds) == 1 {
		bounds = []int{0, bounds[0]}
	}
	start, stop, stride := bounds[0], bounds[1], append(bounds, 1)[2]
	require(stride != 0, "a loop's step is 0")
	for i, done := start, false; !done && (stride > 0 && i < stop || stride < 0 && i > stop); i += stride {
		j.scalars[s.variable] = integer(i)
		j.block(s.body)
		if s.until != nil {
			j.try(true, func() { done = j.eval(s.until).isTrue() })
		}
		j.unchecked = true
	}
}

func (j *job) keep(c *content) array {
	a := j.arrays[c.array]
	if c.isWhole() {
		return a
	}
	j.measuring = true // it is worked out after the last step, whatever it reads
	return a.rows(j.span(c.region, a.shape[0]))
}

func (j *job) checkOutput(o *output) {
	if o.format == "png" || o.format == "tif" {
		require(j.arrays[o.contents[0].array].len() > 0, "a picture is empty")
	}
	ranges := filtered(o.contents, func(c *content) bool { return !c.isWhole() })
	for _, c := range ranges {
		ends := j.arrays[c.array].shape[0] == j.arrays[ranges[0].array].shape[0]
		require(c.to != nil || ends, "a table's ranges have different ends")
	}
}
