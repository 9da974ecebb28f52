package differ

import (
	"math"
	"slices"
)

// This file makes what an aim's rule asks for. The rest of the case is left to chance.

// The names that give the main array its shape, and a launch or a loop its size.
const mainLength, mainRows, aimedSize = "length", "rows", "size"

// sharingJobs is how many jobs share a run's bytes.
const sharingJobs = 16

func (g *generator) aimedCommand() {
	a := g.aim
	if a.threshold == "" {
		return
	}
	t, size := g.mainType(), a.size+a.side
	count, elements := max(2, g.jobCount()), g.between(1, 12)
	switch {
	case a.counts == runJobs:
		count = size
	case a.counts == arrayBytes:
		elements = a.size/t.size + a.side
	case a.counts == arrayElements:
		elements = size
	case a.counts == arraySide:
		elements = size * size
	case a.counts == runBytes && a.uses(listed):
		count, elements = a.size/8+a.side, 1
	case a.counts == runBytes:
		count, elements = sharingJobs, a.size/sharingJobs/t.size+a.side
	case a.counts == workItems || a.counts == workRows || a.counts == workLayers:
		elements = min(size, 1<<17)/t.size + 3
		fallthrough
	default:
		g.params = append(g.params, param{aimedSize, whole(size)})
	}
	if a.size >= 1<<30 {
		count = 1
	}
	if a.counts == runJobs && a.isHeavy() {
		elements = g.between(1, 2)
	}
	g.sweepA(count)
	g.addMain(t, elements, count)
}

func (g *generator) mainType() *element {
	switch a := g.aim; {
	case a.uses(picture):
		return pick(g, []*element{ucharType, ushortType})
	case a.uses(moments):
		return floatType
	case a.uses(summed):
		return pick(g, []*element{intType, uintType})
	case a.uses(strays | lateFault):
		return intType
	case a.uses(indexedFills), a.uses(tabled) && a.counts != runJobs: // the reference is slow for each element
		return pick(g, []*element{longType, ulongType, doubleType})
	case a.uses(converted):
		return pick(g, []*element{intType, ulongType, floatType, doubleType})
	default:
		return pick(g, numberTypes)
	}
}

// sweepA gives each of so many jobs its own value of the param a.
func (g *generator) sweepA(count int) {
	c := &column{name: "a", mode: eachMode, spelling: asRange, values: make([]value, count)}
	for i := range c.values {
		c.values[i].number = integer(i)
	}
	if g.aim.uses(listed) {
		c.spelling = pick(g, []spelling{asLines, asStack})
		g.Shuffle(count, func(i, j int) { c.values[i], c.values[j] = c.values[j], c.values[i] })
	}
	g.columns = slices.Concat(g.without(c.name).columns, []*column{c})
	if g.aim.uses(lateFault) && g.aim.counts == runJobs {
		g.requires = append(g.requires, op("<", name("a"), whole(checkedJobs)))
	}
}

func (g *generator) addMain(t *element, elements, count int) {
	a := g.aim
	g.main = &declaration{name: "main", typ: t, shape: []*expr{name(mainLength)}}
	sizes := map[string]int{mainLength: elements}
	if a.uses(picture | fortranOrder) {
		rows := int(math.Sqrt(float64(elements)))
		for elements%rows != 0 {
			rows--
		}
		g.main.shape = []*expr{name(mainRows), name(mainLength)}
		sizes = map[string]int{mainRows: rows, mainLength: elements / rows}
	}
	if !a.uses(sweptInput | sharedInput) {
		for _, axis := range g.main.shape {
			g.params = append(g.params, param{axis.text, whole(sizes[axis.text])})
		}
		if a.uses(unevenJobs) && a.counts == arrayBytes {
			g.main.shape = []*expr{op(">>", name(mainLength), op("%", name("a"), whole(3)))}
		}
		g.buffers = append(g.buffers, g.main)
		return
	}
	c := &column{name: g.main.name, mode: eachMode, spelling: pick(g, []spelling{asStack, asStack, asPattern}), values: make([]value, count)}
	if a.uses(throughPython) {
		c.spelling = asStack
	}
	if a.uses(inFiles) {
		c.spelling = asPattern
	}
	if a.uses(sharedInput) {
		c.mode, c.values = setMode, c.values[:1]
	}
	g.fillInput(g.main, c, sizes)
	for i := range c.values {
		c.values[i].flavor = anyBits
	}
	if a.uses(converted) {
		c.stored = pick(g, filtered(numberTypes, func(own *element) bool { return own != t && own.size == t.size }))
		for i := range c.values {
			c.values[i].flavor = smallNumbers
		}
	}
	if a.uses(chunked) {
		c.format = zarrFile
	}
	if a.uses(fortranOrder) {
		c.format = fortranFile
	}
}

func (g *generator) aimedSteps() (steps []*step) {
	a, main := g.aim, g.main
	if main == nil {
		return nil
	}
	all := region{array: main.name}
	switch {
	case a.uses(strays):
		// The first job succeeds, since a run whose first hundred jobs all do this is cancelled.
		return []*step{g.pokeAt(main, op("-", main.length(), op("==", name("a"), whole(0))))}
	case a.uses(lateFault) && a.counts == arrayElements:
		// The checks try the last element early, so the first job divides by zero just before it.
		at := op("+", op("-", main.length(), whole(2)), op("*", name("a"), whole(9)))
		return []*step{{kind: fillStep, target: all, variable: "i", value: op("/", whole(1000), op("-", at, name("i")))}}
	case a.uses(noKernels | plainFills):
		steps = append(steps, &step{kind: fillStep, target: all, value: g.valueFor(main.typ, name("a"))})
	case a.uses(images):
		steps = append(steps, g.paint(), g.look())
	default:
		steps = append(steps, g.stirMain())
	}
	if a.uses(indexedFills) {
		steps = append(steps, g.mainCopy(), g.indexedFill(g.buffers[len(g.buffers)-1]), g.indexedFill(main))
	}
	if a.uses(copies) {
		steps = append(steps, g.mainCopy())
	}
	if a.uses(peeks) {
		steps = append(steps, g.storeAndReturn(doubleType, g.elementIn(main)))
	}
	switch a.counts {
	case loopPasses:
		steps = []*step{g.loopOver(a.size, []*expr{name(aimedSize)}, func(s *step) { s.body = slices.Concat(steps, []*step{g.stirMain()}) })}
	case branches:
		steps = append(steps, g.branches(a.size+a.side)...)
	case elementReads:
		sum := whole(0)
		for range a.size + a.side {
			sum = op("max", sum, g.elementIn(main))
		}
		steps = append(steps, g.storeAndReturn(doubleType, sum))
	}
	return steps
}

// stirMain writes all of the main array or, if it is an input, reads it.
func (g *generator) stirMain() *step {
	a, target, source := g.aim, g.main, g.anyArray(g.main)
	if a.uses(sweptInput | sharedInput) {
		target, source = g.newBuffer(ucharType, whole(g.between(300, 3000))), g.main
		g.addOutput("npy", &content{region: region{array: target.name}})
	}
	to, each := g.bytes(target), 16
	s := call("stir", op("ceildiv", to[1].values[0], whole(each)), to)
	size := name(aimedSize)
	if a.uses(unevenJobs) {
		size = op(">>", size, op("%", name("a"), whole(3)))
	}
	switch {
	case a.uses(oneItem):
		s.global, each = []*expr{whole(1)}, 1<<20
	case a.counts == workItems:
		s.global, each = []*expr{size}, 1
	case a.counts == workRows:
		s.global, each = []*expr{whole(1), size}, 1
	case a.counts == workLayers:
		s.global, each = []*expr{whole(1), whole(1), size}, 1
	case a.uses(unevenJobs) && a.counts == runJobs:
		s.global, each = []*expr{op("+", op("%", name("a"), whole(150)), whole(1))}, 1
	}
	return g.finishStir(s, each, source)
}

func (g *generator) mainCopy() *step {
	twin := g.addBuffer(*g.main)
	g.addOutput("npy", &content{region: region{array: twin.name}})
	return &step{kind: copyStep, target: region{array: twin.name}, source: region{array: g.main.name}}
}

func (g *generator) storeAndReturn(t *element, value *expr) *step {
	d := g.newBuffer(t, whole(1))
	g.addOutput("npy", &content{region: region{array: d.name}})
	return &step{kind: fillStep, target: region{array: d.name}, value: value}
}

// branches writes so many buffers that are declared alike, and then stirs each into the main array, which frees its storage.
func (g *generator) branches(count int) []*step {
	var writes, reads []*step
	for range count {
		d := g.newBuffer(ucharType, whole(5))
		writes = append(writes, g.finishStir(call("stir", whole(g.between(2, 5)), g.bytes(d)), 1, g.buffers[1]))
		reads = append(reads, g.finishStir(call("stir", whole(8), g.bytes(g.main)), 1, d))
	}
	late := g.newBuffer(ucharType, whole(5))
	return slices.Concat(writes, reads, []*step{g.finishStir(call("stir", whole(3), g.bytes(late)), 1, g.main)})
}

func (g *generator) aimedOutputs() {
	a := g.aim
	if g.main == nil {
		return
	}
	c := &content{region: region{array: g.main.name}}
	switch {
	case a.uses(summed):
		c.reduction = "sum"
	case a.uses(moments):
		c.reduction = pick(g, []string{"mean", "var", "std"})
	case a.uses(anyReduction):
		c.reduction = pick(g, reductions)
		g.addOutput("npy", &content{region: c.region, reduction: pick(g, reductions), grouping: g.grouping()})
	}
	switch {
	case a.uses(tabled):
		g.addOutput("csv", c)
	case a.uses(picture):
		g.addOutput("png", c)
		g.addOutput("zarr", &content{region: c.region})
	case a.uses(filePerJob):
		g.addOutput(pick(g, []string{"bin", "tif"}), c)
		g.addOutput(pick(g, formatsOfAnyShape(g.main.typ)), &content{region: c.region})
	default:
		g.addOutput("npy", c)
	}
}
