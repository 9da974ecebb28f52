package differ

import (
	"math"
	"math/big"
	"slices"
)

// makeCommand declares the params and inputs, and gives them their values.
func (g *generator) makeCommand() {
	sweeps := g.planSweeps()
	g.addParam("a", sweeps, func() number { return integer(g.between(-9, 50)) })
	g.addParam("p", sweeps, func() number { return integer(g.between(0, 12)) })
	largest := pick(g, []int{6, 12, 24, 24, 70, 300})
	if g.aim.counts == runJobs {
		largest = 6
	}
	g.addParam("n", sweeps, func() number { return integer(g.between(min(1, g.IntN(20)), largest)) })
	if g.oneIn(2) {
		g.addFloatParam(sweeps)
	}
	if g.oneIn(5) {
		g.addWideParam(sweeps)
	}
	if g.program != nil && g.program.define != "" {
		g.addParam(g.program.define, sweeps, func() number { return integer(g.between(1, 2)) })
	}
	g.addInputs(sweeps)
	if g.oneIn(3) {
		g.params = append(g.params, param{"derived", g.integer(1)})
		g.integers = append(g.integers, name("derived"))
	}
	g.aimedCommand()
	if table := g.inMode(rowsMode); len(table) > 0 && !g.oneIn(3) {
		g.addCarried(len(table[0].values))
	}
	slices.SortStableFunc(g.columns, func(a, b *column) int { return slices.Index(modes, a.mode) - slices.Index(modes, b.mode) })
}

// sweeps says how the names that are swept get their values.
type sweeps struct {
	modes []mode // that a name may have
	rows  int    // of --rows and --each
}

func (g *generator) planSweeps() sweeps {
	s := sweeps{rows: pick(g, []int{1, 2, 3, 4, 5, 7, 11, 20})}
	s.modes = pick(g, [][]mode{
		nil,
		{eachMode},
		{eachMode},
		{eachMode},
		{gridMode},
		{eachMode, gridMode},
		{eachMode, gridMode},
		{rowsMode},
		{rowsMode, gridMode},
		{rowsMode, eachMode, gridMode},
	})
	switch {
	case g.aim.counts == runJobs || g.aim.counts == runBytes || g.aim.isHeavy():
		s.modes = nil
	case g.aim.threshold != "":
		s.modes, s.rows = []mode{eachMode}, g.between(2, 3)
	case g.route.placement == direct:
		s.modes = pick(g, [][]mode{nil, {eachMode}, {eachMode}})
	case g.route.language == python && len(s.modes) == 3:
		s.modes = s.modes[1:] // Python takes one table
	}
	return s
}

// newColumn chooses whether a name is swept, and makes room for its values.
func (g *generator) newColumn(name string, s sweeps) *column {
	c := &column{name: name, mode: setMode, values: make([]value, 1)}
	if len(s.modes) > 0 && g.oneIn(2) {
		c.mode, c.values = pick(g, s.modes), make([]value, s.rows)
	}
	if c.mode == gridMode {
		c.values = make([]value, g.between(1, max(1, min(4, 24/g.jobCount()))))
	}
	return c
}

func (g *generator) addParam(own string, s sweeps, draw func() number) {
	g.integers = append(g.integers, name(own))
	g.declareParam(own, s, draw)
}

func (g *generator) declareParam(own string, s sweeps, draw func() number) *column {
	p, c := param{own, literal(draw())}, g.newColumn(own, s)
	c.spelling = pick(g, []spelling{asList, asList, asRange, asLines, asStack})
	for i := range c.values {
		c.values[i].number = draw()
		if first := c.values[0].number; c.spelling == asRange && i > 0 && (own == "a" || own == "p" || own == "n") {
			c.values[i].number = applyBinary("+", first, integer(i))
		}
	}
	if c.mode != setMode || g.oneIn(2) {
		g.columns = append(g.columns, c)
		if g.oneIn(4) {
			p.fallback = nil
		}
	}
	g.params = append(g.params, p)
	return c
}

// addFloatParam mixes integers among floats, in the default and in the values.
func (g *generator) addFloatParam(s sweeps) {
	g.floats = append(g.floats, name("gain"))
	c := g.declareParam("gain", s, func() number {
		return pick(g, []number{integer(g.between(-3, 9)), float(g.NormFloat64()), float(float64(g.between(-20, 20)) / 4), float(1e-7)})
	})
	if c.spelling == asRange {
		first := float64(g.between(-8, 8)) / 4 // every point is exact, however the product spaces them
		for i := range c.values {
			c.values[i].number = float(first + float64(i)/4)
		}
	}
}

// addWideParam adds integers that a double cannot hold. No one type holds both signs of them.
func (g *generator) addWideParam(s sweeps) {
	isSigned := g.oneIn(2)
	g.declareParam("wide", s, func() number {
		bits := pick(g, []uint64{g.Uint64(), math.MaxUint64, 1 << 63, 1<<63 - 1, 1<<53 + 1, 5})
		if isSigned {
			return number{integer: big.NewInt(int64(bits))}
		}
		return number{integer: new(big.Int).SetUint64(bits)}
	})
}

func (g *generator) addCarried(rows int) {
	c := &column{name: "sample", mode: rowsMode, spelling: asCarried, values: make([]value, rows)}
	cells := pick(g, [][]string{{"control", "a, b", `say "x"`, "=A1", "µm"}, {"007", "12", "left"}, {"3", "-14", "250"}})
	for i := range c.values {
		c.values[i].text = pick(g, cells)
	}
	g.columns = append(g.columns, c)
}

func (g *generator) addInputs(s sweeps) {
	count := pick(g, []int{0, 0, 1, 1, 2, 3})
	if g.aim.isHeavy() {
		count = 0
	}
	sizes := map[string]int{"m": g.between(min(1, g.IntN(15)), 30), "h": g.between(1, 7), "w": g.between(1, 9)}
	m, h, w := name("m"), name("h"), name("w")
	for range count {
		shapes := [][]*expr{{m}, {m}, {h, w}, {h, w}, {h, w, whole(3)}, {whole(g.between(1, 5))}, {name(g.newName("k"))}, {name(g.newName("k")), whole(2)}}
		if slices.ContainsFunc(g.integers, func(e *expr) bool { return e.text == "m" }) {
			shapes = append(shapes, []*expr{op("+", m, whole(1))})
		}
		g.addInput(&declaration{typ: pick(g, g.types), shape: pick(g, shapes)}, s, sizes)
	}
	switch {
	case g.aim.isHeavy():
	case g.program == basicProgram && g.oneIn(5):
		g.addInput(&declaration{typ: recordType, shape: []*expr{name(g.newName("k"))}}, s, sizes)
		g.addInput(&declaration{typ: recordType}, s, sizes)
	case g.program == imageProgram && !g.oneIn(4):
		image := g.image(g.between(2, 3), h, w)
		g.addInput(&image, s, sizes)
	}
}

// addInput draws any dimension that sizes lacks, for each file anew.
func (g *generator) addInput(d *declaration, s sweeps, sizes map[string]int) {
	d.name = g.newName("x")
	c := g.newColumn(d.name, s)
	c.spelling = pick(g, []spelling{asStack, asStack, asPattern, asPattern, asLines, asFolders})
	if c.mode == rowsMode {
		c.spelling = pick(g, []spelling{asPattern, asFolders})
	}
	if g.route.placement == direct {
		c.spelling = asStack
	}
	g.fillInput(d, c, sizes)
	if d.isNumeric() && g.oneIn(4) {
		g.convertInput(d, c)
	}
	g.chooseFormat(d, c)
}

func (g *generator) fillInput(d *declaration, c *column, sizes map[string]int) {
	g.inputs, g.columns = append(g.inputs, d), append(g.columns, c)
	c.stored, c.format = d.typ, npyFile
	flavor := pick(g, []flavor{smallNumbers, anyBits, anyBits, edgeNumbers, closeNumbers})
	for i := range c.values {
		v := value{sizes: map[string]int{}, seed: g.Uint64(), flavor: flavor}
		for _, axis := range d.shape {
			axis.has(func(e *expr) bool {
				if size, shared := sizes[e.text]; shared {
					v.sizes[e.text] = size
				} else if e.op == nameOp {
					v.sizes[e.text] = g.between(0, 20)
				}
				return false
			})
		}
		if c.spelling == asStack && i > 0 {
			v.sizes = c.values[0].sizes
		}
		c.values[i] = v
	}
	for _, axis := range d.shape {
		if axis.op == nameOp && axis.text != mainLength {
			g.integers = append(g.integers, axis)
		}
	}
}

// convertInput stores an input in another type. Its numbers mostly fit.
func (g *generator) convertInput(d *declaration, c *column) {
	c.stored = pick(g, numberTypes)
	flavor := smallNumbers
	switch {
	case d.typ == doubleType || d.typ == floatType && c.stored != doubleType || g.slips():
		flavor = c.values[0].flavor
	case d.typ.kind == floating:
		flavor = closeNumbers
	}
	for i := range c.values {
		c.values[i].flavor = flavor
	}
}

func (g *generator) chooseFormat(d *declaration, c *column) {
	formats := []fileFormat{npyFile, npyFile, npyFile, npzFile}
	if d.typ != recordType {
		formats = append(formats, fortranFile, bigEndianFile)
	}
	if hasAxes := d.typ != recordType && len(d.shape) > 0; hasAxes && c.mode == setMode {
		formats = append(formats, zarrFile, indexedNPY, indexedZarr, joinedFiles)
	} else if hasAxes && c.spelling == asStack {
		formats = append(formats, zarrFile, zarrFile, indexedNPY, indexedZarr, indexedZarr)
	} else if hasAxes {
		formats = append(formats, zarrFile)
	}
	isOneArray := c.mode == setMode || c.spelling != asStack
	if isOneArray && d.isNumeric() && c.stored == d.typ && len(d.shape) == 1 && d.shape[0].op == nameOp {
		formats = append(formats, binFile, binFile)
	}
	isPixels := c.stored.descr == ucharType.descr || c.stored.descr == ushortType.descr
	if isOneArray && isPixels && len(d.shape) == 2 && d.shape[0].text == "h" {
		formats = append(formats, pngFile, pngFile, pngFile, pngFile, pngFile, pngFile)
	}
	c.format = pick(g, formats)
	mayChain(d, c)
}

// image returns an image of a type that the kernels of images.cl take.
func (g *generator) image(dimensions int, h, w *expr) declaration {
	d := declaration{image: dimensions, typ: pick(g, []*element{unorm8Type, unorm16Type, halfType, floatType}), shape: []*expr{h, w}}
	if dimensions == 3 {
		d.typ, d.shape = pick(g, []*element{ucharType, ushortType, uintType}), []*expr{whole(g.between(2, 3)), h, w}
	}
	if g.oneIn(2) {
		d.shape = append(d.shape, whole(pick(g, []int{1, 4}))) // PoCL has no images of two channels
	}
	return d
}

// spoilCommand sometimes makes a mistake in the command.
func (g *generator) spoilCommand() {
	each := g.inMode(eachMode)
	switch choice := g.IntN(16); {
	case choice == 0:
		g.columns = slices.Insert(g.columns, 0, &column{name: "unheard", mode: setMode, values: []value{{number: integer(1)}}})
	case choice == 1:
		g.params = append(g.params, param{name: "forgotten"})
	case choice == 2 && len(each) > 1 && len(each[0].values) > 2:
		each[0].values = each[0].values[1:]
	case choice == 3 && len(g.inputs) > 0:
		g.command = *g.without(pick(g, g.inputs).name)
	case choice == 4 && len(g.inputs) > 0:
		if c := g.column(pick(g, g.inputs).name); c.mode == setMode && c.values[0].sizes["w"] > 0 {
			c.values[0].sizes["w"]++
		}
	}
}
