package differ

import "slices"

// An answer is what the reference makes of a case.
type answer struct {
	*testCase
	// refusal says why the command must be refused. Nothing else counts then.
	refusal string
	// mayRefuse is set where a job fails for something that a check before the run may or may not reach.
	mayRefuse bool
	jobs      []jobResult
	reduced   map[*content]reduced
}

type jobResult struct {
	failure string  // its code
	kept    []array // for each of the job file's contents
}

// refusal is raised for a command that must be refused.
type refusal string

func refuseUnless(condition bool, reason string) {
	if !condition {
		panic(refusal(reason))
	}
}

// checkedJobs is how many jobs the docs promise to check before a run is stored.
const checkedJobs = 1_000_000

// solve runs a case's jobs, one after another. It returns nil if the docs allow several answers.
func solve(d *device, c *testCase) *answer {
	a := &answer{testCase: c, reduced: map[*content]reduced{}}
	if catch[undecided](func() { a.refusal = string(catch[refusal](func() { a.runJobs(d) })) }) != "" {
		return nil
	}
	return a
}

func (a *answer) runJobs(d *device) {
	a.checkCommand()
	contents := a.contents()
	shapes := map[*content][]int{}
	for nth := range a.jobCount() {
		j := &job{answer: a, device: d, number: nth}
		a.jobs = append(a.jobs, j.run(contents))
		for _, c := range contents {
			if shape, bound := j.arrays[c.array].shape, j.arrays[c.array].typ != nil; c.reduction != "" && bound {
				refuseUnless(shapes[c] == nil || slices.Equal(shapes[c], shape), "a reduction's arrays differ in shape")
				shapes[c] = shape
			}
		}
	}
	for _, c := range contents {
		if c.reduction != "" && len(a.succeeded()) > 0 {
			a.reduced[c] = a.reduce(c)
		}
	}
}

func (a *answer) checkCommand() {
	refuseUnless(len(a.steps) > 0 || a.program == nil && len(a.buffers) == 0, "a file with a source or buffers has no steps")
	for _, axis := range a.axes() {
		for _, c := range axis {
			if len(c.values) != len(axis[0].values) && a.route.placement == watched {
				panic(undecided("a watch runs the rows that are whole, and waits for the others"))
			}
			refuseUnless(len(c.values) == len(axis[0].values), "lists that go together differ in length")
		}
	}
	for _, s := range flatten(a.steps) {
		if s.kind == swapStep { // whether or not a job reaches it
			refuseUnless(len(a.declaration(s.target.array).shape) == len(a.declaration(s.source.array).shape), "swapped arrays differ in rank")
		}
	}
	for _, c := range a.columns {
		isParam := slices.ContainsFunc(a.params, func(p param) bool { return p.name == c.name })
		refuseUnless(isParam || !c.isParam(), "a value is for an unknown name")
	}
	for _, p := range a.params {
		refuseUnless(p.fallback != nil || a.column(p.name) != nil, "a param has no value")
	}
	for _, d := range a.inputs {
		refuseUnless(a.column(d.name) != nil, "an input has no file")
	}
	for _, c := range a.contents() {
		if col := a.column(c.over); col != nil && col.mode != setMode && col.mode != gridMode && len(col.values) == 1 && len(a.axes()[0]) > 1 {
			panic(undecided("a lone value that goes with others may count as swept by itself"))
		}
		for _, name := range c.by {
			refuseUnless(a.column(name) != nil, "a reduction is by a name that has no values")
		}
		isAxis := func(axis []*column) bool {
			giving := filtered(axis, (*column).givesValues)
			return len(giving) == 1 && giving[0].name == c.over
		}
		refuseUnless(c.over == "" || slices.ContainsFunc(a.axes(), isAxis), "a reduction is over a name that is not swept by itself")
	}
}

// axes returns the columns that vary together, from the slowest to the fastest.
func (c *command) axes() (axes [][]*column) {
	if together := slices.Concat(c.inMode(rowsMode), c.inMode(eachMode)); len(together) > 0 {
		axes = append(axes, together)
	}
	for _, grid := range c.inMode(gridMode) {
		axes = append(axes, []*column{grid})
	}
	return axes
}

func (c *command) jobCount() int {
	return product(mapped(c.axes(), func(axis []*column) int { return len(axis[0].values) }))
}

// position returns which of a column's values a job has.
func (c *command) position(col *column, job int) int {
	if col.mode == setMode {
		return 0
	}
	for _, faster := range slices.Backward(c.columns) {
		if faster == col || faster.mode != gridMode {
			break
		}
		job /= len(faster.values)
	}
	return job % len(col.values)
}

// without returns the same command without a name's values. A table goes with the last of its values.
func (c *command) without(name string) *command {
	rest := &command{columns: filtered(c.columns, func(col *column) bool { return col.name != name })}
	if axes := rest.axes(); len(axes) > 0 && !slices.ContainsFunc(axes[0], (*column).givesValues) {
		rest.columns = filtered(rest.columns, (*column).givesValues)
	}
	return rest
}

// given returns a param's nth value. One float makes them all floats.
func (c *column) given(nth int) number {
	if c.hasFloat == nil {
		c.hasFloat = new(slices.ContainsFunc(c.numbers(), number.isFloat))
	}
	if *c.hasFloat {
		return float(c.values[nth].number.real())
	}
	return c.values[nth].number
}

// arriving returns a param's value as a job gets it: a float if its default is one.
func (c *testCase) arriving(col *column, job int) number {
	v := col.given(c.position(col, job))
	for _, p := range c.params {
		if p.name == col.name && p.fallback != nil && p.fallback.op == literalOp && p.fallback.value.isFloat() {
			return float(v.real())
		}
	}
	return v
}

// scalarsOf returns a job's dimensions and params.
func (c *testCase) scalarsOf(job int) *scope {
	s := &scope{scalars: map[string]number{}}
	for _, col := range c.columns {
		if col.isParam() {
			s.scalars[col.name] = c.arriving(col, job)
		}
		for name, size := range col.values[c.position(col, job)].sizes {
			_, bound := s.scalars[name]
			require(!bound || s.scalars[name].real() == float64(size), "inputs disagree about a dimension")
			s.scalars[name] = integer(size)
		}
	}
	for _, p := range c.params {
		if c.column(p.name) == nil && p.fallback != nil {
			s.scalars[p.name] = s.eval(p.fallback)
		}
	}
	return s
}

func (a *answer) succeeded() (numbers []int) {
	for nth, result := range a.jobs {
		if result.failure == "" {
			numbers = append(numbers, nth)
		}
	}
	return numbers
}

func (a *answer) failures() map[int]string {
	codes := map[int]string{}
	for nth, result := range a.jobs {
		if result.failure != "" {
			codes[nth] = result.failure
		}
	}
	return codes
}

// arraysOf returns what each job has for a content. A job that failed has the zero array.
func (a *answer) arraysOf(c *content) []array {
	nth := slices.Index(a.contents(), c)
	return mapped(a.jobs, func(result jobResult) array {
		if result.failure != "" {
			return array{}
		}
		return result.kept[nth]
	})
}
