package differ

import (
	"math/rand/v2"
	"slices"
	"strconv"
)

// A generator makes one case. It chooses the jobs first, so that it can keep sizes and ranges valid for all of them.
type generator struct {
	*rand.Rand
	*testCase
	aim aim
	// careless lets it slip now and then, which makes jobs that fail and commands that must be refused.
	careless bool

	samples  []*scope // the params and dimensions of some jobs
	integers []*expr  // the names in scope
	floats   []*expr
	types    []*element // few, and so are the shapes, so that arrays can be copied and swapped
	shapes   [][]*expr
	main     *declaration // the array whose size is aimed at
	inSteps  bool         // expressions may read arrays
	passes   int          // about how often the step that is being made runs in a job
	names    int
}

// generate returns a seed's case with the reference's answer.
func generate(d *device, seed int, aims *aims) *answer {
	for attempt := uint64(0); ; attempt++ {
		g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), attempt)), testCase: &testCase{}, aim: aims.of(seed), passes: 1}
		g.careless = g.aim.threshold == "" && g.oneIn(6)
		if catch[*fault](g.makeCase) != nil {
			continue
		}
		// A refusal tests little else, so most of those that come by chance are passed over.
		keepsRefusal := g.aim.threshold == "" && (g.careless || g.oneIn(3))
		a := solve(d, g.testCase)
		switch {
		case a == nil:
		case a.refusal != "" && !keepsRefusal:
		case g.aim.threshold != "" && len(a.succeeded()) == 0:
		default:
			return a
		}
	}
}

func (g *generator) makeCase() {
	g.chooseRoute()
	g.chooseProgram()
	g.types = []*element{pick(g, numberTypes), pick(g, numberTypes), pick(g, integerTypes)}
	g.makeCommand()
	for job := range min(g.jobCount(), 48) {
		g.samples = append(g.samples, g.scalarsOf(job))
	}
	g.samples = append(g.samples, g.scalarsOf(g.jobCount()-1))

	g.name = pick(g, []string{"", "", "generated", "no"})
	if g.oneIn(8) {
		g.needs = []string{"cl_khr_fp64"}
	}
	if condition := g.condition(1); g.oneIn(4) && (g.holds(condition) || g.slips()) {
		g.requires = append(g.requires, condition)
	}
	g.makeBuffers()

	g.inSteps = true
	g.steps = g.aimedSteps()
	more := g.block(g.IntN(g.aim.mostSteps() + 1))
	g.steps = append(g.steps, more...)
	g.aimedOutputs()
	if g.aim.threshold == "" && g.oneIn(7) || g.aim.counts == runJobs && !g.aim.isHeavy() && g.oneIn(4) {
		g.addFailingJobs()
	}
	if len(g.steps) == 0 && len(g.inputs) > 0 && !g.slips() {
		g.program, g.buffers = nil, nil
	} else if len(g.steps) == 0 && !g.slips() {
		g.steps = g.block(1)
	}
	g.makeOutputs()
	if g.careless {
		g.spoilCommand()
	}
}

func (g *generator) chooseRoute() {
	suitable := filtered(routes, g.aim.suits)
	g.route = pick(g, suitable)
	g.alone = g.aim.threshold == "" && g.oneIn(12)
}

func pick[T any](g *generator, options []T) T { return options[g.IntN(len(options))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// between includes both ends.
func (g *generator) between(low, high int) int { return low + g.IntN(high-low+1) }

func (g *generator) slips() bool { return g.careless && g.oneIn(6) }

func (g *generator) newName(prefix string) string {
	g.names++
	return prefix + strconv.Itoa(g.names)
}

// holds reports whether a condition is true in the sampled jobs. It is not if it needs anything but their values.
func (g *generator) holds(condition *expr) bool {
	always := false
	catch[*fault](func() {
		always = !slices.ContainsFunc(g.samples, func(s *scope) bool { return !s.eval(condition).isTrue() })
	})
	return always
}

// isFixed reports whether an array has one shape in all jobs.
func (g *generator) isFixed(d *declaration) bool {
	first := g.samples[0].sizes(d.shape)
	return !slices.ContainsFunc(g.samples, func(s *scope) bool { return !slices.Equal(s.sizes(d.shape), first) })
}

// affords reports whether the run may handle each of an array's elements, given a limit for them all.
func (g *generator) affords(d *declaration, elements int) bool {
	return g.holds(op("<=", d.length(), whole(elements/g.jobCount()/g.passes)))
}

func (d *declaration) length() *expr {
	if len(d.shape) == 0 {
		return whole(1)
	}
	length := d.shape[0]
	for _, size := range d.shape[1:] {
		length = op("*", length, size)
	}
	return length
}

func (g *generator) makeBuffers() {
	n := name("n")
	shapes := [][]*expr{
		{n},
		{n},
		{op("+", n, whole(1))},
		{op("*", whole(2), n)},
		{op("ceildiv", n, whole(4))},
		{n, whole(g.between(1, 4))},
		{whole(1)},
		{whole(g.between(2, 40))},
		{whole(g.between(2, 40))},
		{whole(g.between(1, 9)), whole(g.between(1, 9))},
		{whole(g.between(1, 3)), whole(g.between(1, 5)), whole(g.between(1, 4))},
		{op("max", n, whole(1)), whole(3), whole(2)},
	}
	for _, d := range g.inputs {
		if d != g.main && len(d.shape) > 0 {
			shapes = append(shapes, d.shape, d.shape)
		}
	}
	g.shapes = [][]*expr{pick(g, shapes), pick(g, shapes), pick(g, shapes)}
	for range g.between(1, 3) {
		g.newBuffer(pick(g, g.types), pick(g, g.shapes)...)
	}
}

func (g *generator) newBuffer(t *element, shape ...*expr) *declaration {
	return g.addBuffer(declaration{typ: t, shape: shape})
}

func (g *generator) addBuffer(like declaration) *declaration {
	like.name = g.newName("b")
	g.buffers = append(g.buffers, &like)
	return &like
}

// usable lists the arrays that pass a test, less one that is too large for steps by chance.
func (g *generator) usable(test func(*declaration) bool) []*declaration {
	return filtered(g.arrays(), func(d *declaration) bool { return (d != g.main || !g.aim.isHeavy()) && test(d) })
}

func (d *declaration) isPlain() bool   { return d.image == 0 }
func (d *declaration) isNumeric() bool { return d.image == 0 && d.typ != recordType }

// arrayOf returns an array of a type, which is sometimes new, and is none of those to avoid.
func (g *generator) arrayOf(t *element, avoid ...*declaration) *declaration {
	found := g.usable(func(d *declaration) bool { return d.isPlain() && d.typ == t && !slices.Contains(avoid, d) })
	if len(found) == 0 || g.oneIn(6) {
		return g.newBuffer(t, pick(g, g.shapes)...)
	}
	return pick(g, found)
}

// anyArray returns an array that is no image, and is none of those to avoid.
func (g *generator) anyArray(avoid ...*declaration) *declaration {
	found := g.usable(func(d *declaration) bool { return d.isPlain() && !slices.Contains(avoid, d) })
	if len(found) == 0 || g.oneIn(8) {
		return g.newBuffer(pick(g, g.types), pick(g, g.shapes)...)
	}
	return pick(g, found)
}
