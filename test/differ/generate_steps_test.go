package differ

import "slices"

// block makes some steps. The names that they declare end with it.
func (g *generator) block(count int) []*step {
	integers, floats := g.integers, g.floats
	defer func() { g.integers, g.floats = integers, floats }()
	return g.someSteps(count)
}

func (g *generator) someSteps(count int) (steps []*step) {
	for range count {
		var condition *expr // is made first, as it cannot use a let's own name
		if g.oneIn(5) {
			condition = g.condition(1)
		}
		made := g.nextSteps()
		pick(g, made).condition = condition
		if g.oneIn(12) {
			made[0].id = g.newName("step")
		}
		steps = append(steps, made...)
	}
	return steps
}

func (g *generator) nextSteps() []*step {
	if g.program != nil && g.IntN(5) < 2 {
		return []*step{pick(g, g.program.kernels)(g)}
	}
	switch choice := g.IntN(15); {
	case choice < 3:
		return []*step{g.fill(g.numericArray())}
	case choice < 6:
		if d := g.numericArray(); g.affords(d, 20_000) {
			return []*step{g.indexedFill(d)}
		}
	case choice < 8:
		return []*step{g.copyStep()}
	case choice < 10:
		return g.neighbours()
	case choice == 10:
		return []*step{g.swap()}
	case choice == 11:
		return []*step{g.let()}
	case choice < 14 && g.passes < 10 && g.jobCount() < 100:
		return []*step{g.loop()}
	case g.program == imageProgram:
		d := g.imageArray(g.between(2, 3))
		return []*step{{kind: fillStep, target: region{array: d.name}, value: g.valueFor(d.typ)}}
	}
	return []*step{g.fill(g.numericArray())}
}

func (g *generator) numericArray() *declaration { return pick(g, g.usable((*declaration).isNumeric)) }

// part makes a range of something that has a length. It may leave out an end.
func (g *generator) part(array string, length *expr) region {
	r := region{array: array, from: g.within(whole(0), length)}
	switch g.IntN(4) {
	case 0:
		r.from, r.to = nil, r.from
	case 1:
	default:
		r.to = g.within(r.from, length)
	}
	return r
}

func (g *generator) fill(d *declaration) *step {
	s := &step{kind: fillStep, target: region{array: d.name}, value: g.valueFor(d.typ)}
	switch choice := g.IntN(4); {
	case choice == 0 && g.hasElements(d):
		s.target.at = g.elementIn(d).args[0]
	case choice < 3:
		s.target = g.part(d.name, d.length())
	}
	return s
}

// indexedFill computes each element from its index. Often one rule holds up to some index, and another from there on.
func (g *generator) indexedFill(d *declaration) *step {
	s := &step{kind: fillStep, target: region{array: d.name}, variable: g.newName("i")}
	i, length, integers := name(s.variable), d.length(), g.integers
	g.integers = slices.Concat(integers, []*expr{i})
	s.value = g.elementRule(d, i)
	if g.oneIn(2) {
		cut := pick(g, []*expr{whole(1), op("/", length, whole(2)), op("-", length, whole(1))})
		s.value = op("where", op(pick(g, []string{"<", ">="}), i, cut), g.valueFor(d.typ, i), s.value)
	}
	g.integers = integers
	return s
}

// elementRule makes the value of d[i], often from an array, which may be d itself.
func (g *generator) elementRule(d *declaration, i *expr) *expr {
	source := pick(g, []*declaration{d, d, g.numericArray()})
	if !g.hasElements(source) || g.oneIn(4) {
		return g.valueFor(d.typ, i)
	}
	last := op("-", source.length(), whole(1))
	element := elementOf(source.name, pick(g, []*expr{
		op("min", i, last),
		op("max", op("-", last, i), whole(0)),
		op("min", op("/", i, whole(2)), last),
		op("%", op("+", op("*", i, whole(g.between(1, 3))), whole(g.IntN(5))), source.length()),
	}))
	switch {
	case source.typ == d.typ && g.oneIn(2), source.typ.kind == floating && d.typ == doubleType:
		return element
	case source.typ.kind == floating:
		return g.valueFor(d.typ, i)
	default:
		return g.valueFor(d.typ, op("%", element, whole(1000)))
	}
}

// twin returns another array that is declared as d is.
func (g *generator) twin(d *declaration) *declaration {
	found := g.usable(func(other *declaration) bool { return other != d && other.typeText() == d.typeText() })
	if len(found) == 0 {
		return g.addBuffer(*d)
	}
	return pick(g, found)
}

func (g *generator) copyable() *declaration {
	return pick(g, g.usable(func(d *declaration) bool { return d.typ != recordType }))
}

func (g *generator) copyStep() *step {
	source := g.copyable()
	s := &step{kind: copyStep, source: region{array: source.name}}
	switch choice := g.IntN(4); {
	case choice == 0 || source.image > 0:
		s.target.array = g.twin(source).name
	case choice == 1:
		half := g.within(whole(0), op("/", source.length(), whole(2)))
		s.source.to = half
		s.target = region{array: source.name, from: op("-", source.length(), half)}
		if g.oneIn(2) {
			s.source, s.target = s.target, s.source
		}
	default:
		target := g.arrayOf(source.typ, source)
		count := g.within(whole(0), op("min", source.length(), target.length()))
		s.source, s.target = g.stretch(source, count), g.stretch(target, count)
	}
	return s
}

func (g *generator) stretch(d *declaration, count *expr) region {
	from := g.within(whole(0), op("-", d.length(), count))
	return region{array: d.name, from: from, to: op("+", from, count)}
}

// neighbours makes fills or copies whose ranges meet, which the planner may join.
func (g *generator) neighbours() (steps []*step) {
	target := g.numericArray()
	like := step{kind: fillStep, value: g.valueFor(target.typ)}
	length := target.length()
	if g.oneIn(2) {
		source := g.arrayOf(target.typ, target)
		like = step{kind: copyStep, source: region{array: source.name}}
		length = op("min", length, source.length())
	}
	// A cut is the same in all jobs, or each job's own, or anything.
	cutAfter := func(from *expr) *expr {
		clamped := func(e *expr) *expr { return op("min", op("max", e, from), length) }
		return pick(g, []*expr{clamped(whole(g.between(1, 3))), clamped(g.sweptName()), g.within(from, length)})
	}
	from := pick(g, []*expr{whole(0), whole(0), cutAfter(whole(0))})
	for range g.between(2, 3) {
		s := like
		s.target = region{array: target.name, from: from, to: cutAfter(from)}
		if s.kind == copyStep {
			s.source.from, s.source.to = from, s.target.to
		} else if g.oneIn(6) {
			s.value = g.valueFor(target.typ)
		}
		steps, from = append(steps, &s), s.target.to
	}
	return steps
}

func (g *generator) swap() *step {
	d := g.copyable()
	other := g.twin(d)
	if d.isPlain() && g.slips() {
		other = g.arrayOf(d.typ, d)
	}
	return &step{kind: swapStep, target: region{array: d.name}, source: region{array: other.name}}
}

func (g *generator) let() *step {
	s := &step{kind: letStep, variable: g.newName("v")}
	if g.oneIn(4) {
		s.value = g.real(1)
		g.floats = slices.Concat(g.floats, []*expr{name(s.variable)})
	} else {
		s.value = g.integer(g.IntN(3))
		g.integers = slices.Concat(g.integers, []*expr{name(s.variable)})
	}
	return s
}

func (g *generator) loop() *step {
	passes := g.within(whole(0), whole(5))
	start := g.integerLeaf()
	return g.loopOver(4, pick(g, [][]*expr{
		{passes},
		{whole(g.between(2, 4))},
		{start, op("+", start, passes)},
		{whole(1), op("*", passes, whole(2)), whole(g.between(2, 3))},
		{passes, whole(0), whole(-g.between(1, 2))},
	}), func(s *step) {
		s.body = g.someSteps(g.between(1, 3))
		if g.oneIn(3) {
			s.until = g.condition(1)
		}
	})
}

// loopOver makes a loop of about so many passes, and has its body made while its variable is in scope.
func (g *generator) loopOver(passes int, bounds []*expr, makeBody func(*step)) *step {
	s := &step{kind: forStep, variable: g.newName("pass"), bounds: bounds}
	integers, floats, outer := g.integers, g.floats, g.passes
	g.integers, g.passes = slices.Concat(integers, []*expr{name(s.variable)}), outer*passes
	makeBody(s)
	g.integers, g.floats, g.passes = integers, floats, outer
	return s
}

// addFailingJobs ends the steps with one that is at fault where a condition holds, and returns what it writes.
// The condition goes through an array, unless a slip lets the checks see it.
func (g *generator) addFailingJobs() {
	bad := op("==", op("%", op("+", op("+", name("a"), name("p")), name("n")), whole(g.between(2, 3))), whole(0))
	if !g.slips() {
		flag := g.newBuffer(intType, whole(1))
		g.steps = append(g.steps, &step{kind: fillStep, target: region{array: flag.name}, value: bad})
		bad = elementOf(flag.name, whole(0))
	}
	length := g.between(1, 9)
	d := g.newBuffer(intType, whole(length))
	beyond := op("+", whole(length), bad)
	s, kept := &step{kind: fillStep, target: region{array: d.name}, value: name("a")}, &content{region: region{array: d.name}}
	switch choice := g.IntN(8); {
	case choice < 4 && g.program == basicProgram:
		s = g.pokeAt(d, op("-", beyond, whole(1)))
	case choice < 2:
		kept.to = beyond
	case choice < 5:
		s.target.to = beyond
	default:
		s.value = pick(g, []*expr{
			op(pick(g, []string{"/", "%", "ceildiv"}), whole(7), op("-", whole(1), bad)),
			op("+", constant("INT_MAX"), bad),
			op(">>", op("<<", op("+", bad, whole(1)), whole(63)), whole(60)),
			op("int", op("sqrt", op("-", bad))),
			op("/", bad, literal(float(2))),
			elementOf(d.name, op("-", beyond, whole(1))),
		})
	}
	g.steps = append(g.steps, s)
	g.addOutput("npy", kept)
}
